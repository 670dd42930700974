"""The processes of a run, and the few things that they do together."""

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
_NEVER = timedelta(days=7)
_PIECE = 1 << 22  # bytes


class SharedError(UserError):
    """A user error that all ranks raise together, so that only one needs to show it."""


@dataclass(frozen=True)
class Ranks:
    rank: int
    nodes: tuple[str, ...]  # of each rank
    device: torch.device
    waiting: Stopwatch = field(default_factory=Stopwatch)  # runs during a step's collectives

    @classmethod
    def connect(cls, place: Placement, rendezvous: Rendezvous) -> "Ranks":
        device = own_device(place)
        _schedule_as_batch(device)
        # DeepSpeed reads these, whichever launcher there was.
        os.environ.update(RANK=str(place.rank), WORLD_SIZE=str(place.size), LOCAL_SIZE=str(place.local_size))
        os.environ["LOCAL_RANK"] = str(place.local_rank if device.type == "cpu" else device.index)
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=rendezvous.store,
            rank=place.rank,
            world_size=place.size,
            timeout=_NEVER,
            device_id=device if device.type == "cuda" else None,
        )
        ranks = cls(place.rank, rendezvous.nodes, device)
        _share_cores(ranks)
        return ranks

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def leads_node(self) -> bool:
        return self.nodes.index(self.nodes[self.rank]) == self.rank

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
        """Begin to sum a flat tensor in place, on all ranks or on its owner alone. What is returned waits for that."""
        if self.size == 1:
            return lambda: None
        work: Any
        if owner is None:
            work = dist.all_reduce(tensor, async_op=True)
        elif self.device.type == "cpu":
            work = gloo.start_reduce(tensor, owner)
        else:
            work = dist.reduce(tensor, owner, async_op=True)

        def wait() -> None:
            with self.waiting.running():
                work.wait()

        return wait

    def highest(self, *values: int) -> list[int]:
        """Of each value, over the ranks."""
        if self.size == 1:
            return list(values)
        tensor = self._on_device(torch.tensor(values, dtype=torch.int32))
        with self.waiting.running():
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def table(self, own: Sequence[float]) -> Tensor:
        """Every rank's numbers as a row, on the CPU. It is quicker than `gather`."""
        return self.sum_in_place(self.own_row(own)).cpu()

    def own_row(self, own: Sequence[float]) -> Tensor:
        """A table with a row for each rank, of which summing over the ranks fills in the others."""
        rows = torch.zeros(self.size, len(own), dtype=torch.float64)
        rows[self.rank] = torch.tensor(own, dtype=torch.float64)
        return self._on_device(rows)

    def _on_device(self, tensor: Tensor) -> Tensor:
        """A copy from memory that is not pinned would wait for all that the GPU has yet to do."""
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T | None, source: int) -> T:
        sends = self.rank == source
        # Arrays travel beside the pickle, in pieces. Inside it, a dataset would be in memory three times.
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value if sends else None, 5, buffer_callback=arrays.append)
        box: list[Any] = [pickled, [len(array.raw()) for array in arrays]]
        dist.broadcast_object_list(box, source)
        views = [array.raw() for array in arrays] if sends else [memoryview(bytearray(size)) for size in box[1]]
        for part in (view[start : start + _PIECE] for view in views for start in range(0, len(view), _PIECE)):
            piece = torch.frombuffer(bytearray(part), dtype=torch.uint8).to(self.device)
            dist.broadcast(piece, source)
            if not sends:
                part[:] = piece.cpu().numpy().data
        return value if sends and value is not None else pickle.loads(box[0], buffers=views)

    def together(self, work: Callable[[], T]) -> T:
        """Do local work on every rank, and wait for all. A user error on any of them is raised on all."""
        try:
            result = work()
        except UserError as error:
            raise SharedError(self.first_problem(str(error))) from error
        if problem := self.first_problem(None):
            raise SharedError(problem)
        return result

    def first_problem(self, own: str | None) -> str | None:
        """Of all ranks. It names its node, unless every node has it."""
        found = [(node, problem) for node, problem in zip(self.nodes, self.gather(own), strict=True) if problem]
        if not found:
            return None
        node, first = found[0]
        everywhere = {node for node, problem in found if problem == first} == set(self.nodes)
        return first if everywhere else f"on {node}: {first}"

    def once(self, work: Callable[[], T], per: Hashable = None) -> T:
        """Do work on the first of the ranks that pass the same `per`. They get its result, and all its user error."""
        keys = self.gather(per)
        leader = keys.index(per)
        result = self.together(lambda: work() if self.rank == leader else None)
        for source in sorted(set(map(keys.index, keys))):
            received = self.broadcast(result if self.rank == source else None, source)
            if source == leader:
                result = received
        return result  # type: ignore[return-value]

    def claim(self, folder: Path) -> bool:
        """Create a folder, and tell whether this rank writes there: the first of those that see the same one does."""
        token = self.once(lambda: uuid.uuid4().hex)
        marker = folder / f".{token}-{self.rank}"

        def mark() -> None:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                marker.touch()

        self.together(mark)
        first = self.together(lambda: not any((folder / f".{token}-{other}").exists() for other in range(self.rank)))
        marker.unlink()
        return first


def _schedule_as_batch(device: torch.device) -> None:
    if device.type == "cpu" and hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER:
        # Gloo's polling thread would otherwise pre-empt the very thread that it waits for, and slow every collective.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _share_cores(ranks: Ranks) -> None:
    """Divide this rank's threads among the ranks that run on the same cores. A launcher may bind each to its own."""
    cores = os.sched_getaffinity(0)
    node = ranks.nodes[ranks.rank]
    bindings = zip(ranks.nodes, ranks.gather(cores), strict=True)
    sharing = sum(other_node == node and bool(other_cores & cores) for other_node, other_cores in bindings)
    if "OMP_NUM_THREADS" not in os.environ:
        threads = min(torch.get_num_threads(), len(cores))
        torch.set_num_threads(max(1, threads // sharing))


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on every rank's share, so the gradients are summed too."""

    @staticmethod
    def forward(context: Any, own: Tensor, ranks: Ranks) -> Tensor:
        context.ranks = ranks
        return ranks.sum_in_place(own.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.ranks.sum_in_place(gradient.clone(memory_format=torch.contiguous_format)), None


@contextmanager
def pooling(ranks: Ranks, weight: float) -> Iterator[None]:
    """Makes `spec.pooled` span the ranks. A filler's weight is 0, so it takes part and adds nothing."""
    token = POOL.set(lambda own: _SumOverRanks.apply(own * weight, ranks))
    try:
        yield
    finally:
        POOL.reset(token)
