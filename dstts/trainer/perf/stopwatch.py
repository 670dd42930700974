"""Time collective operations without making the host wait for a GPU."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Stopwatch:
    """Accumulate the time spent in timed blocks, using CUDA events on a GPU and the wall clock on a CPU.

    On a GPU it times the current stream, so it also counts the collectives on ZeRO-3's side streams.
    """

    def __init__(self) -> None:
        self._on_gpu = torch.cuda.is_available()
        self._seconds = 0.0
        self._events: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._on_gpu:
            start = torch.cuda.Event(enable_timing=True)
            end = torch.cuda.Event(enable_timing=True)
            start.record()
            yield
            end.record()
            self._events.append((start, end))
        else:
            started = time.perf_counter()
            yield
            self._seconds += time.perf_counter() - started

    def take(self, wait: bool = True) -> float:
        """Return the seconds accumulated since the last call, and reset the count.

        Unless `wait` is set, blocks that the GPU has not finished yet are left for the next call.
        """
        seconds = self._seconds
        self._seconds = 0.0
        while self._events and (wait or self._events[0][1].query()):
            start, end = self._events.popleft()
            end.synchronize()
            seconds += start.elapsed_time(end) / 1000
        return seconds

    def timing(self, collective: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a collective operation so that both the call and any later wait on its handle are timed."""

        def timed(*args: Any, **kwargs: Any) -> Any:
            with self.running():
                handle = collective(*args, **kwargs)
            return handle if handle is None else _TimedHandle(handle, self)

        return timed


class _TimedHandle:
    """Wrap the handle of an asynchronous collective so that waiting on it is timed."""

    def __init__(self, handle: Any, stopwatch: Stopwatch) -> None:
        self._handle = handle
        self._stopwatch = stopwatch

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        with self._stopwatch.running():
            return self._handle.wait(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handle, name)
