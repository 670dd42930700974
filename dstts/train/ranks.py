"""The processes of a run, and the few things that they do together."""

import os
import pickle
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from dstts.errors import UserError
from dstts.files import writing

T = TypeVar("T")

# Long enough for the others to wait while one rank reads a large dataset or writes a checkpoint.
TIMEOUT = timedelta(minutes=30)
_PIECE = 1 << 22  # bytes


class SharedError(UserError):
    """A user error that all ranks raise together, so that only one needs to show it."""


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int
    device: torch.device

    @classmethod
    def connect(cls) -> "Ranks":
        """Join the launcher's other processes. Without a launcher, be the only rank."""
        if "RANK" not in os.environ:
            os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1")
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        device = _own_device(int(os.environ["LOCAL_RANK"]))
        _share_cores(int(os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or 1), device)
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=_store(rank, size),
            rank=rank,
            world_size=size,
            timeout=TIMEOUT,
            device_id=device if device.type == "cuda" else None,
        )
        return cls(rank, size, device)

    def disconnect(self) -> None:
        dist.barrier()
        dist.destroy_process_group()

    def sum_in_place(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def together(self, work: Callable[[], T]) -> T:
        """Do local work on every rank, and wait for all. A user error on any of them is raised on all."""
        try:
            result = work()
        except UserError as error:
            raise SharedError(next(filter(None, self.gather(str(error))))) from error
        if problem := next(filter(None, self.gather("")), None):
            raise SharedError(problem)
        return result

    def once(self, work: Callable[[], T]) -> T:
        """Do work on the first rank, and give its result or its user error to all."""
        result: Any = self.together(lambda: work() if self.rank == 0 else None)
        # Arrays travel beside the pickle, in pieces. Inside it, a dataset would be in memory three times.
        arrays: list[pickle.PickleBuffer] = []
        box: list[Any] = [pickle.dumps(result, 5, buffer_callback=arrays.append), [len(a.raw()) for a in arrays]]
        dist.broadcast_object_list(box)
        views = [array.raw() for array in arrays] or [memoryview(bytearray(size)) for size in box[1]]
        for part in (view[start : start + _PIECE] for view in views for start in range(0, len(view), _PIECE)):
            piece = torch.frombuffer(bytearray(part), dtype=torch.uint8).to(self.device)
            dist.broadcast(piece, 0)
            if self.rank:
                part[:] = piece.cpu().numpy().data
        return pickle.loads(box[0], buffers=views) if self.rank else result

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


def _own_device(local_rank: int) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if local_rank >= (count := torch.cuda.device_count()):
        raise UserError(f"rank {local_rank} of this machine has no GPU: {count} are visible. Start at most {count}.")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def _share_cores(local_ranks: int, device: torch.device) -> None:
    if device.type == "cpu" and hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER:
        # Gloo's polling thread would otherwise pre-empt the very thread that it waits for, and slow every collective.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // local_ranks))


def _store(rank: int, size: int) -> dist.Store | None:
    """Where the ranks meet; None is torch's default. A run on one machine listens on loopback only."""
    address = "127.0.0.1" if os.environ["MASTER_ADDR"] == "localhost" else os.environ["MASTER_ADDR"]
    if not address.startswith("127."):
        return None
    os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    if size == 1:
        return dist.HashStore()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # torchrun already serves one
        return None
    port = int(os.environ["MASTER_PORT"])
    try:
        listener = socket.create_server((address, port), backlog=size).detach() if rank == 0 else None
    except OSError as error:
        raise UserError(
            f"cannot listen on port {port}: it is in use. Give the launcher another --master_port."
        ) from error
    return dist.TCPStore(address, port, size, is_master=rank == 0, timeout=TIMEOUT, master_listen_fd=listener)
