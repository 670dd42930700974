"""Send a response as plain audio, as OpenAI's server-sent events, or as an error in OpenAI's format."""

import asyncio
import base64
import json
import uuid
import warnings
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from dstts.errors import UserError
from dstts.tools.serve.turns import STALLED_SECONDS, Chunks, Turns

# An event is one line, and line readers have small buffers. Also, a slow reader then never seems to have stalled.
_BYTES_PER_MESSAGE = 24_000
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}  # The event requires it, and we bill nothing.
_EXPECTED = (HTTPException, UserError, ClientDisconnect)


class AudioAnswer(Response):
    """Stream audio as it is generated. The status is sent with the first bytes, so an early error can still set it."""

    def __init__(self, turns: Turns, chunks: Chunks, media_type: str) -> None:
        self._turns = turns
        self._chunks = chunks
        self._has_started = False
        self.media_type = media_type
        # Without these, nginx would hold the stream back, and LiveKit would log a warning for each sentence.
        self.init_headers({"X-Accel-Buffering": "no", "X-Request-Id": uuid.uuid4().hex})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._turns.place_for(self._chunks):
            try:
                await self._turns.until_stopped(self._send_all(send), _wait_for_disconnect(receive))
            except Exception as error:
                if not self._has_started:
                    raise
                # The answer stays incomplete, so uvicorn drops the connection and no client takes it for whole.
                await self._report(error, send)
                if not isinstance(error, _EXPECTED):
                    raise
                warnings.warn(f"an answer was broken off: {_as_http(error).detail}", stacklevel=1)

    async def _send_all(self, send: Send) -> None:
        is_last = False
        while not is_last:
            audio, is_last = await self._turns.next_chunk(self._chunks)
            for start in range(0, len(audio), _BYTES_PER_MESSAGE):
                await self._send(send, self._framed(audio[start : start + _BYTES_PER_MESSAGE]))
        await self._send(send, self._ending(), is_last=True)

    async def _send(self, send: Send, body: bytes, is_last: bool = False) -> None:
        if not self._has_started:
            self._has_started = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            async with asyncio.timeout(STALLED_SECONDS):
                await send(_body(body, is_last))
        except TimeoutError as error:
            raise HTTPException(408, f"the client read nothing for {STALLED_SECONDS} s.") from error

    def _framed(self, audio: bytes) -> bytes:
        return audio

    def _ending(self) -> bytes:
        return b""

    async def _report(self, error: Exception, send: Send) -> None:
        """Tell the client why its response ends early. This does nothing for plain audio, which cannot carry errors."""


class EventAnswer(AudioAnswer):
    """Stream the audio as `speech.audio.delta` server-sent events, followed by one `speech.audio.done` event."""

    def _framed(self, audio: bytes) -> bytes:
        return _event("speech.audio.delta", audio=base64.b64encode(audio).decode())

    def _ending(self) -> bytes:
        return _event("speech.audio.done", usage=_NO_USAGE)

    async def _report(self, error: Exception, send: Send) -> None:
        with suppress(TimeoutError):  # A client that has stopped reading gets no explanation.
            async with asyncio.timeout(1):
                await send(_body(_event("error", error=_error_object(_as_http(error))), is_last=False))


async def error_answer(request: Request, error: Exception) -> Response:
    refusal = _as_http(error)
    return JSONResponse({"error": _error_object(refusal)}, refusal.status_code, refusal.headers)


def _as_http(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, _EXPECTED):
        return HTTPException(400, str(error))
    return HTTPException(500, "the server failed. Its log has the cause.")


def _error_object(error: HTTPException) -> dict[str, str | None]:
    kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}
    kind = kinds.get(error.status_code, "invalid_request_error")
    return {"message": error.detail, "type": kind, "param": None, "code": None}


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _body(content: bytes, is_last: bool) -> Message:
    return {"type": "http.response.body", "body": content, "more_body": not is_last}


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
