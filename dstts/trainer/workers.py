"""Processes that load ahead of a rank, so that neither their work nor Python's lock holds up its kernels.

They are forked, since a recipe is made of closures, and never touch the GPU or the other ranks. Torch's DataLoader
does not fit: its workers die of a SIGTERM that the rank must outlive to save, they keep a killed rank's lock and
connections open for seconds, and they need more of /dev/shm than a container has.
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
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dstts.errors import UserError, first_line
from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.cluster.stopping import SIGNALS
from dstts.trainer.cluster.watchdog import RESUMING
from dstts.trainer.packing import put_together, staging_buffer, take_apart
from dstts.trainer.perf.memory import tune_allocator

MOST_BY_DEFAULT = 8
_SIZES = struct.Struct("<QQ")  # of a message's pickle, and of its tensors
_SOCKET_BYTES = 4 << 20


def default_workers(ranks: Ranks) -> int:
    """One core stays with the rank. On a CPU it needs them all."""
    if ranks.device.type == "cpu":
        return 0
    share = (os.cpu_count() or 1) // ranks.nodes.count(ranks.nodes[ranks.rank])
    # A scheduler may have bound this rank to fewer. Too many do little harm, since a worker that is ahead sleeps.
    return max(1, min(share - 1, len(os.sched_getaffinity(0)) - 1, MOST_BY_DEFAULT))


@contextmanager
def in_workers(work: Callable[[int], Iterable[Any]], count: int, device: torch.device) -> Iterator[Iterator[Any]]:
    """The items of `work(0)` to `work(count - 1)` in turn, without end, and with their tensors on the device.

    The caller must not ask for more than there are. Each worker holds one item at most, and the rank one more.
    """
    with ExitStack() as stack:
        connections = stack.enter_context(ExitStack())
        held, watched = map(connections.enter_context, socket.socketpair())
        # The thread starts after the forks, and is awaited after the kills, which end its reading.
        own_gpu = partial(torch.cuda.set_device, device) if device.type == "cuda" else None
        thread = stack.enter_context(ThreadPoolExecutor(1, "loader", own_gpu))
        workers = []
        for number in range(count):
            ours, theirs = socket.socketpair()
            connections.enter_context(ours)
            with theirs:
                process = _fork(partial(_serve, partial(work, number), theirs, held, watched))
            stack.callback(process.join)
            stack.callback(process.kill)
            workers.append(_Worker(process, ours))
        yield _in_turn(workers, thread, device)


class _Message(NamedTuple):
    outline: Any  # or the exception that the worker met
    buffer: Tensor


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    connection: socket.socket

    def receive(self, device: torch.device) -> _Message:
        pickled, tensors = _SIZES.unpack(self._read(bytearray(_SIZES.size)))
        outline = pickle.loads(self._read(bytearray(pickled)))
        buffer = staging_buffer(tensors, device)
        self._read(buffer.numpy())
        return _Message(outline, buffer)

    def _read(self, target: Any) -> Any:
        rest = memoryview(target)
        while rest:  # One call as a rule, and Python's lock is free meanwhile.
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


def _in_turn(workers: list[_Worker], thread: ThreadPoolExecutor, device: torch.device) -> Iterator[Any]:
    upcoming = thread.submit(workers[0].receive, device)
    for worker, following in cycle(zip(workers, workers[1:] + workers[:1], strict=True)):
        try:
            outline, buffer = upcoming.result()
        except EOFError:
            raise UserError(worker.cause_of_death()) from None
        if isinstance(outline, Exception):
            raise outline
        upcoming = thread.submit(following.receive, device)
        yield put_together(outline, buffer, device)  # Only now, so that the device holds no step but its own.


def _fork(target: Callable[[], None]) -> BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=target)
    # The worker inherits this mask, and so hears no signal to its group: the rank decides when to stop.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    collecting = gc.isenabled()
    gc.disable()  # It must not collect the rank's garbage either, since freeing a GPU's tensor would abort it.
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
            del item  # before the next one is made
    except Exception as error:  # noqa: BLE001 (the rank raises it, when it comes to that item)
        failure = RuntimeError(f"a worker that loads batches met {type(error).__name__}: {first_line(error)}")
        failure.add_note(traceback.format_exc())
        _send(connection, failure)


def _send(connection: socket.socket, item: Any) -> None:
    outline, pieces = take_apart(item)
    pickled = pickle.dumps(outline)
    connection.sendall(_SIZES.pack(len(pickled), sum(map(len, pieces))) + pickled)
    for piece in filter(len, pieces):
        connection.sendall(piece.numpy().data)


def _end_with_the_rank(watched: socket.socket) -> None:
    """At once, also if it is killed: this process shares its lock, and the connections whose end tells the others."""
    watched.recv(1)
    os._exit(0)
