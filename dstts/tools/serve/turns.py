"""Run the model on one thread, on which the server's requests take turns."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, TypeVar

from starlette.exceptions import HTTPException

from dstts.trainer.perf.memory import release_freed_memory

STALLED_SECONDS = 60  # A client that sends or reads nothing for so long is disconnected.

T = TypeVar("T")


class Chunk(NamedTuple):
    """Hold the encoded audio that one step of a request produces on the model's thread.

    The last chunk is marked, so that its client need not wait for another turn to learn that the response has ended.
    """

    audio: bytes
    is_last: bool


Chunks = Generator[Chunk, None, None]


class Turns:
    """Limit the number of open requests, and run their steps on the model's thread in order of arrival."""

    def __init__(self, places: int) -> None:
        self._free_places = places
        self._thread = ThreadPoolExecutor(1, "speech")
        self._stopped = asyncio.Event()

    def run(self, work: Callable[[], None]) -> None:
        """Run a function on the model's thread and wait for it, so that it warms torch's thread-local caches."""
        self._thread.submit(work).result()

    @contextmanager
    def place_for(self, chunks: Chunks) -> Iterator[None]:
        """Reserve a place in the request queue, and release the place and the request's memory when it ends."""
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
        """Generate a request's next chunk when its turn comes. If it is cancelled earlier, the model does not run."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, next, chunks)

    def stop(self) -> None:
        """Make all open requests fail with status 503, because the server is shutting down."""
        self._stopped.set()

    async def until_stopped(self, *rivals: Coroutine[Any, Any, T]) -> T:
        """Race several coroutines, return the result of the first to end, and cancel the others.

        Raise an HTTP 503 error if the server begins to shut down first.
        """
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
