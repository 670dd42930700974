"""One thread runs the model, and the requests take turns on it."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, TypeVar

from starlette.exceptions import HTTPException

from dstts.trainer.perf.memory import release_freed_memory

STALLED_SECONDS = 60  # A client that sends or reads nothing for so long loses its place.

T = TypeVar("T")


class Chunk(NamedTuple):
    """The result of one turn. The last one says so, or its client would wait another round just for the end."""

    audio: bytes
    is_last: bool


Chunks = Generator[Chunk, None, None]


class Turns:
    def __init__(self, places: int) -> None:
        self._free_places = places
        self._thread = ThreadPoolExecutor(1, "speech")
        self._stopped = asyncio.Event()

    def run(self, work: Callable[[], None]) -> None:
        """Run `work` on the model's thread and wait for it. Some of torch's caches belong to a thread."""
        self._thread.submit(work).result()

    @contextmanager
    def place_for(self, chunks: Chunks) -> Iterator[None]:
        """Hold a place in the queue, and free it and the request's memory however the request ends."""
        if not self._free_places:
            raise HTTPException(429, "the server's queue is full. Try again soon.", {"Retry-After": "1"})
        self._free_places -= 1
        try:
            yield
        finally:
            self._free_places += 1
            self._thread.submit(chunks.close)
            self._thread.submit(release_freed_memory)

    async def next_chunk(self, chunks: Chunks) -> Chunk:
        """Wait for a turn. If this is cancelled before the turn begins, the model does not run."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, next, chunks)

    def stop(self) -> None:
        """End everything that waits in `until_stopped`."""
        self._stopped.set()

    async def until_stopped(self, *rivals: Coroutine[Any, Any, T]) -> T:
        """Return the result of the coroutine that ends first, and cancel the others. Raise a 503 on `stop`."""
        tasks = [asyncio.create_task(each) for each in (*rivals, self._fail_on_stop())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return next(task for task in tasks if task.done()).result()
        finally:
            for task in tasks:
                task.cancel()

    async def _fail_on_stop(self) -> NoReturn:
        await self._stopped.wait()
        raise HTTPException(503, "the server is shutting down.")
