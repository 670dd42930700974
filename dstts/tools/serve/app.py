"""The routes. One thread runs the model, and the requests take turns on it, a sentence each."""

import asyncio
import ipaddress
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from dstts.errors import UserError, dotted, suggest
from dstts.synthesis import Synthesizer
from dstts.synthesis.voices import Voice
from dstts.tools.serve.encoding import FORMATS, Encoder
from dstts.trainer.perf.memory import release_freed_memory

STALLED_SECONDS = 60  # A client that sends or reads nothing for so long loses its place.
_BYTES_A_CHARACTER, _SPARE_BYTES = 12, 10_000  # JSON may write an emoji as two escapes.


class VoiceId(BaseModel):
    id: str


class SpeechRequest(BaseModel):
    """`model` is not read, since there is only one."""

    input: str
    voice: str | VoiceId | None = None
    response_format: str = "mp3"
    speed: float = 1.0
    instructions: str | None = None
    stream_format: Literal["audio"] | None = None
    language: str | None = None
    temperature: float | None = None
    seed: int = 0


class Service:
    def __init__(
        self,
        synthesizer: Synthesizer,
        name: str,
        voices: Mapping[str, str | Voice],
        key: str | None,
        longest_text: int,
        queue: int,
    ) -> None:
        self._synthesizer, self._name, self._voices, self._key = synthesizer, name, voices, key
        self._longest_text, self._places = longest_text, asyncio.Semaphore(queue)
        self._model_thread = ThreadPoolExecutor(1, "speech")
        routes = [
            Route("/v1/audio/speech", self._speech, methods=["POST"]),
            Route("/v1/audio/voices", self._list_voices),
            Route("/v1/models", self._list_models),
        ]
        self.app = Starlette(
            routes=routes,
            exception_handlers={HTTPException: _refusal, UserError: _refusal},
            max_body_size=_BYTES_A_CHARACTER * longest_text + _SPARE_BYTES,
        )

    async def _list_voices(self, request: Request) -> Response:
        self._admit(request)
        return JSONResponse({"voices": list(self._voices), "languages": self._synthesizer.languages})

    async def _list_models(self, request: Request) -> Response:
        self._admit(request)
        model = {"id": self._name, "object": "model", "created": 0, "owned_by": "dstts"}
        return JSONResponse({"object": "list", "data": [model]})

    async def _speech(self, request: Request) -> Response:
        self._admit(request)
        wanted = await _read(request)
        voice = self._checked_voice(wanted)
        if self._places.locked():
            raise HTTPException(429, "the server's queue is full. Try again soon.", {"Retry-After": "1"})
        await self._places.acquire()
        try:
            chunks = self._encoded(wanted, voice)
            first = await self._next(chunks)  # Until then, a mistake can still get its status.
        except BaseException:
            self._leave()
            raise

        async def body() -> AsyncIterator[bytes]:
            chunk = first
            while chunk is not None:
                yield chunk
                chunk = await self._next(chunks)

        return _Answer(body(), FORMATS[wanted.response_format].media_type, self._leave)

    def _leave(self) -> None:
        self._places.release()
        self._model_thread.submit(release_freed_memory)

    def _admit(self, request: Request) -> None:
        if self._key:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), self._key.encode()):
                raise HTTPException(401, "give the server's key, as `Authorization: Bearer KEY`.")
        elif not _is_loopback(request.url.hostname):  # A web page can have its own name resolve to this machine.
            raise HTTPException(403, "without a key, the server answers only as localhost or a loopback address.")

    def _checked_voice(self, wanted: SpeechRequest) -> str | Voice:
        """Only a voice of the table reaches the model, which would take any other name for a path."""
        if len(wanted.input) > self._longest_text:
            raise UserError(f"the input has {len(wanted.input):,} characters, and may have {self._longest_text:,}.")
        if wanted.response_format not in FORMATS:
            raise UserError(f"unknown response_format. {suggest(wanted.response_format, FORMATS)}")
        if wanted.instructions:
            raise UserError("the model follows no instructions. Leave them out.")
        name = wanted.voice.id if isinstance(wanted.voice, VoiceId) else wanted.voice or next(iter(self._voices))
        if name not in self._voices:
            raise UserError(f"unknown voice {name!r:.80}. {suggest(name[:80], self._voices)}")
        return self._voices[name]

    def _encoded(self, wanted: SpeechRequest, voice: str | Voice) -> Iterator[bytes]:
        synthesizer, totals, encoder = self._synthesizer, set(), None
        options = wanted.model_dump(include={"language", "temperature", "speed", "seed"})
        for piece in synthesizer.stream(wanted.input, voice=voice, on_sentence=lambda _, n: totals.add(n), **options):
            # Few programs read a FLAC that does not state its length. One sentence gains nothing by streaming.
            whole = wanted.response_format == "flac" or totals == {1}
            encoder = encoder or Encoder(FORMATS[wanted.response_format], synthesizer.sample_rate, whole)
            yield encoder.add(piece)
        assert encoder is not None, "a text without sound is refused"
        yield encoder.finish()

    async def _next(self, chunks: Iterator[bytes]) -> bytes | None:
        return await asyncio.get_running_loop().run_in_executor(self._model_thread, next, chunks, None)


class _Answer(StreamingResponse):
    """It gives up its place in the queue however it ends."""

    def __init__(self, body: AsyncIterator[bytes], media_type: str, release: Callable[[], None]) -> None:
        super().__init__(body, media_type=media_type)
        self._release = release

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(STALLED_SECONDS):
                await send(message)

        try:
            await super().__call__(scope, receive, send_in_time)
        finally:
            self._release()


async def _read(request: Request) -> SpeechRequest:
    # A web page may send any other type without the browser asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send JSON, with `Content-Type: application/json`.")
    try:
        async with asyncio.timeout(STALLED_SECONDS):
            return SpeechRequest.model_validate_json(await request.body())
    except TimeoutError as error:
        raise HTTPException(408, f"the request did not arrive within {STALLED_SECONDS} s.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{dotted(problem['loc'][:1]) or 'the body'}: {problem['msg']}.") from error


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def _refusal(request: Request, error: Any) -> Response:
    """In the form of OpenAI's errors."""
    refusal = error if isinstance(error, HTTPException) else HTTPException(400, str(error))
    kind = {401: "authentication_error", 429: "rate_limit_error"}.get(refusal.status_code, "invalid_request_error")
    content = {"error": {"message": refusal.detail, "type": kind, "param": None, "code": None}}
    return JSONResponse(content, refusal.status_code, refusal.headers)
