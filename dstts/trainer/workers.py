"""Prefetch batches in worker processes, so that neither data loading nor Python's GIL delays a rank's kernels.

The workers are forked, since a recipe is made of closures, and they never touch the GPU or the other ranks. Torch's
DataLoader does not fit: its workers die of a SIGTERM that the rank must survive in order to save, they keep a killed
rank's lock and connections open for seconds, and they need more of /dev/shm than a container has.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import socket
import struct
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from multiprocessing.process import BaseProcess
from typing import Any, Literal

import torch
from torch import Tensor

from dstts.errors import UserError, first_line
from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.cluster.stopping import SIGNALS
from dstts.trainer.cluster.watchdog import RESUMING
from dstts.trainer.packing import flatten_batch, staging_buffer, unflatten_batch
from dstts.trainer.perf.memory import tune_allocator

MAX_DEFAULT_WORKERS = 8
_SIZES = struct.Struct("<QQ")  # A message starts with the sizes of its pickle and of its tensors.
_SOCKET_BYTES = 4 << 20


def default_workers(ranks: Ranks) -> int:
    """Choose the number of loader processes: one per spare core of a GPU rank, up to a limit, and none on a CPU."""
    if ranks.device.type == "cpu":
        return 0
    cores = (os.cpu_count() or 1) // ranks.nodes.count(ranks.node)
    # A scheduler may have bound this rank to fewer. Too many do little harm, since a worker that is ahead sleeps.
    return max(1, min(cores - 1, len(os.sched_getaffinity(0)) - 1, MAX_DEFAULT_WORKERS))


def worker_count(wanted: int | Literal["auto"], ranks: Ranks) -> int:
    """Return the number of loader processes for a value of the config's `data.workers`."""
    return default_workers(ranks) if wanted == "auto" else wanted


@contextmanager
def in_workers(work: Callable[[int], Iterable[Any]], count: int, device: torch.device) -> Iterator[Iterator[Any]]:
    """Fork worker processes that each produce batches, and yield an iterator that reads them in round-robin order.

    Each worker calls `work` with its own index. Tensors arrive on the device. The caller must not ask for more items
    than there are. Each worker holds at most one item, and the rank holds one more.
    """
    with ExitStack() as stack:
        connections = stack.enter_context(ExitStack())
        held, watched = map(connections.enter_context, socket.socketpair())
        # The reader thread starts after the forks. It is joined after the workers are killed, which ends its reads.
        select_gpu = partial(torch.cuda.set_device, device) if device.type == "cuda" else None
        thread = stack.enter_context(ThreadPoolExecutor(1, "loader", select_gpu))
        workers = []
        for number in range(count):
            rank_end, worker_end = socket.socketpair()
            connections.enter_context(rank_end)
            with worker_end:
                process = _fork(partial(_serve, partial(work, number), worker_end, held, watched))
            stack.callback(process.join)
            stack.callback(process.kill)
            workers.append(_Worker(process, rank_end))
        yield _round_robin(workers, thread, device)


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    connection: socket.socket

    def receive(self, device: torch.device) -> tuple[Any, Tensor]:
        """Receive a worker's next batch, as its structure without tensor data and a buffer with the tensors' bytes.

        If the worker has failed, its exception takes the place of the structure.
        """
        pickled, tensors = _SIZES.unpack(self._read(bytearray(_SIZES.size)))
        outline = pickle.loads(self._read(bytearray(pickled)))
        buffer = staging_buffer(tensors, device)
        self._read(buffer.numpy())
        return outline, buffer

    def _read(self, target: Any) -> Any:
        rest = memoryview(target)
        while rest:  # One call is usually enough, and it releases the GIL.
            count = self.connection.recv_into(rest, min(len(rest), 1 << 30), socket.MSG_WAITALL)
            if not count:
                raise EOFError
            rest = rest[count:]
        return target

    def cause_of_death(self) -> str:
        self.process.join()
        status = self.process.exitcode or 0
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        return (
            f"a worker that loads batches has died on {socket.gethostname()} ({cause}). If memory is short there, "
            f"lower data.workers. {RESUMING}"
        )


def _round_robin(workers: list[_Worker], thread: ThreadPoolExecutor, device: torch.device) -> Iterator[Any]:
    upcoming = thread.submit(workers[0].receive, device)
    for worker, following in cycle(zip(workers, workers[1:] + workers[:1], strict=True)):
        try:
            outline, buffer = upcoming.result()
        except EOFError:
            raise UserError(worker.cause_of_death()) from None
        if isinstance(outline, Exception):
            raise outline
        upcoming = thread.submit(following.receive, device)
        yield unflatten_batch(outline, buffer, device)  # Copying only now keeps later batches off the device.


def _fork(target: Callable[[], None]) -> BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=target)
    # The worker inherits this mask, and so ignores signals to its group: the rank decides when to stop.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    collecting = gc.isenabled()
    gc.disable()  # The worker must not collect the rank's garbage either, since freeing a GPU's tensor would abort it.
    try:
        process.start()
    except OSError as error:
        raise UserError(f"cannot start a worker to load batches: {error.strerror}. Lower data.workers.") from error
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if collecting:
            gc.enable()
    return process


def _serve(
    work: Callable[[], Iterable[Any]], connection: socket.socket, held: socket.socket, watched: socket.socket
) -> None:
    """Run a loader worker's main loop, which sends each batch, or the error in loading it, to the training process."""
    gc.freeze()
    gc.enable()
    held.close()  # Now only the rank holds that end.
    threading.Thread(target=_end_with_the_rank, args=(watched,), daemon=True).start()
    torch.set_num_threads(1)  # OpenMP's threads are not forked, and it would wait for them.
    tune_allocator(torch.device("cpu"), frugal=False)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
    try:
        for item in work():
            _send(connection, item)
            del item  # Free it before the next one is loaded.
    except Exception as error:  # noqa: BLE001 (the rank raises it, when it comes to that item)
        failure = RuntimeError(f"a worker that loads batches met {type(error).__name__}: {first_line(error)}")
        failure.add_note(traceback.format_exc())
        _send(connection, failure)


def _send(connection: socket.socket, item: Any) -> None:
    outline, pieces = flatten_batch(item)
    pickled = pickle.dumps(outline)
    connection.sendall(_SIZES.pack(len(pickled), sum(map(len, pieces))) + pickled)
    for piece in filter(len, pieces):
        connection.sendall(piece.numpy().data)


def _end_with_the_rank(watched: socket.socket) -> None:
    """Exit this worker as soon as its rank ends, even if the rank is killed.

    The worker shares the rank's file lock, and the connections whose closing tells the other ranks of its death.
    """
    watched.recv(1)
    os._exit(0)
