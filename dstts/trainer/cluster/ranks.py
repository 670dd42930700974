"""Provide the collective operations through which the processes of a run exchange tensors, objects and errors."""

import os
import pickle
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from dstts.api.spec import POOL
from dstts.errors import UserError
from dstts.files import writing
from dstts.trainer.cluster import gloo
from dstts.trainer.cluster.placement import Placement, own_device
from dstts.trainer.cluster.rendezvous import Rendezvous
from dstts.trainer.perf.stopwatch import Stopwatch

T = TypeVar("T")

# The watchdog ends a job that is stuck. It can say which rank is at fault, which a time-out here could not.
_NO_TIMEOUT = timedelta(days=7)
_CHUNK_BYTES = 1 << 22


class SharedError(UserError):
    """Report a user error that all ranks raise at the same time, so that only one of them needs to print it."""


@dataclass(frozen=True)
class Ranks:
    """Represent this process's place in the process group, and run collective operations on that group."""

    rank: int
    nodes: tuple[str, ...]  # This names the node of each rank.
    device: torch.device
    waiting: Stopwatch = field(default_factory=Stopwatch)  # This times a step's collectives.

    @classmethod
    def connect(cls, place: Placement, rendezvous: Rendezvous) -> "Ranks":
        device = own_device(place)
        if device.type == "cpu" and hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER:
            # Gloo's polling thread would otherwise pre-empt the thread that it waits for, and slow every collective.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        # DeepSpeed reads these, whichever launcher there was.
        os.environ.update(RANK=str(place.rank), WORLD_SIZE=str(place.size), LOCAL_SIZE=str(place.local_size))
        os.environ["LOCAL_RANK"] = str(place.local_rank if device.type == "cpu" else device.index)
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=rendezvous.store,
            rank=place.rank,
            world_size=place.size,
            timeout=_NO_TIMEOUT,
            device_id=device if device.type == "cuda" else None,
        )
        ranks = cls(place.rank, rendezvous.nodes, device)
        _share_cores(ranks)
        return ranks

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def node(self) -> str:
        return self.nodes[self.rank]

    @property
    def leads_node(self) -> bool:
        """Return whether this process has the lowest rank on its node."""
        return self.nodes.index(self.node) == self.rank

    def barrier(self) -> None:
        dist.barrier()

    def disconnect(self) -> None:
        dist.barrier()
        dist.destroy_process_group()

    def sum_in_place(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            with self.waiting.running():
                dist.all_reduce(tensor)
        return tensor

    def start_sum(self, tensor: Tensor, owner: int | None = None) -> Callable[[], None]:
        """Start summing a flat tensor over the ranks in place, and return a function that waits for the result.

        If an `owner` is given, only that rank receives the sum.
        """
        if self.size == 1:
            return lambda: None
        work: Any
        if owner is None:
            work = dist.all_reduce(tensor, async_op=True)
        elif self.device.type == "cpu":
            work = gloo.start_reduce(tensor, owner)
        else:
            work = dist.reduce(tensor, owner, async_op=True)
        return self.waiting.running()(work.wait)

    def all_reduce_max(self, *values: int) -> list[int]:
        """Return the maximum of each integer over all ranks."""
        if self.size == 1:
            return list(values)
        tensor = self._on_device(torch.tensor(values, dtype=torch.int32))
        with self.waiting.running():
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def gather_rows(self, local: Sequence[float]) -> Tensor:
        """Gather every rank's numbers into a CPU tensor with one row per rank. This is faster than `gather`."""
        return self.sum_in_place(self.local_row(local)).cpu()

    def local_row(self, local: Sequence[float]) -> Tensor:
        """Return a matrix that has the numbers in this rank's row and zeros elsewhere, for an all-reduce to fill."""
        rows = torch.zeros(self.size, len(local), dtype=torch.float64)
        rows[self.rank] = torch.tensor(local, dtype=torch.float64)
        return self._on_device(rows)

    def _on_device(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to this rank's device through pinned memory, so that the copy does not wait for the GPU."""
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)

    def gather(self, value: T) -> list[T]:
        """Collect a picklable value from every rank, and return the list of them on every rank."""
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T | None, source: int) -> T:
        """Send a picklable value from the `source` rank to all ranks."""
        sends = self.rank == source
        # Arrays are sent in chunks outside the pickle, which would hold a dataset in memory three times.
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value if sends else None, 5, buffer_callback=arrays.append)
        box: list[Any] = [pickled, [len(array.raw()) for array in arrays]]
        dist.broadcast_object_list(box, source)
        views = [array.raw() for array in arrays] if sends else [memoryview(bytearray(size)) for size in box[1]]
        for part in (view[at : at + _CHUNK_BYTES] for view in views for at in range(0, len(view), _CHUNK_BYTES)):
            piece = torch.frombuffer(bytearray(part), dtype=torch.uint8).to(self.device)
            dist.broadcast(piece, source)
            if not sends:
                part[:] = piece.cpu().numpy().data
        return value if sends and value is not None else pickle.loads(box[0], buffers=views)

    def run_on_all_ranks(self, work: Callable[[], T]) -> T:
        """Run a function on every rank, and wait for all. If it raises a `UserError` on any rank, raise it on all."""
        try:
            result = work()
        except UserError as error:
            raise SharedError(self.first_problem(str(error))) from error
        if problem := self.first_problem(None):
            raise SharedError(problem)
        return result

    def run_where(self, condition: object, work: Callable[[], object]) -> None:
        """Run a function only on the ranks where a condition holds. If it raises a `UserError`, raise it on all."""
        self.run_on_all_ranks(work if condition else lambda: None)

    def first_problem(self, local: str | None) -> str | None:
        """Collect each rank's error message or None, and return the first message on every rank.

        The message names its node, unless every node has reported it.
        """
        found = [(node, problem) for node, problem in zip(self.nodes, self.gather(local), strict=True) if problem]
        if not found:
            return None
        node, first = found[0]
        everywhere = {node for node, problem in found if problem == first} == set(self.nodes)
        return first if everywhere else f"on {node}: {first}"

    def run_once(self, work: Callable[[], T], per: Hashable = None) -> T:
        """Run a function once for each group of ranks, on the group's lowest rank, and send the result to that group.

        Ranks that pass the same `per` value form a group. A `UserError` is raised on every rank.
        """
        keys = self.gather(per)
        leader = keys.index(per)
        result = self.run_on_all_ranks(lambda: work() if self.rank == leader else None)
        for source in sorted(set(map(keys.index, keys))):
            received = self.broadcast(result if self.rank == source else None, source)
            if source == leader:
                result = received
        return result  # type: ignore[return-value]

    def elect_writer(self, folder: Path) -> bool:
        """Create a folder, and return whether this rank writes there, as the lowest rank on each disk does."""
        token = self.run_once(lambda: uuid.uuid4().hex)
        marker = folder / f".{token}-{self.rank}"

        def mark() -> None:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                marker.touch()

        self.run_on_all_ranks(mark)
        first = self.run_on_all_ranks(
            lambda: not any((folder / f".{token}-{other}").exists() for other in range(self.rank))
        )
        marker.unlink()
        return first


def _share_cores(ranks: Ranks) -> None:
    """Divide the CPU threads among the ranks that run on the same cores. A launcher may bind each to its own."""
    cores = os.sched_getaffinity(0)
    bindings = zip(ranks.nodes, ranks.gather(cores), strict=True)
    sharing = sum(node == ranks.node and bool(other_cores & cores) for node, other_cores in bindings)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, min(torch.get_num_threads(), len(cores)) // sharing))


class _SumOverRanks(torch.autograd.Function):
    """All-reduce a tensor differentiably. Every rank's loss depends on the sum, so the gradients are summed too."""

    @staticmethod
    def forward(context: Any, local: Tensor, ranks: Ranks) -> Tensor:
        context.ranks = ranks
        return ranks.sum_in_place(local.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.ranks.sum_in_place(gradient.clone(memory_format=torch.contiguous_format)), None


@contextmanager
def pooling(ranks: Ranks, weight: float) -> Iterator[None]:
    """Make `api.pooled` sum tensors over all ranks inside this block, with this rank's multiplied by a weight.

    A dummy micro-batch, which only keeps a rank in step with the others, has the weight 0. It takes part in the
    collective and adds nothing.
    """
    token = POOL.set(lambda local: _SumOverRanks.apply(local * weight, ranks))
    try:
        yield
    finally:
        POOL.reset(token)
