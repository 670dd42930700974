"""Parse the body of a speech request, with the fields of OpenAI, of dstts and of similar servers."""

import asyncio
import warnings
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from starlette.exceptions import HTTPException
from starlette.requests import Request

from dstts.errors import UserError, dotted, short_list, suggest
from dstts.families.kokoro.stock import LANGUAGE_BY_LETTER
from dstts.tools.serve.encoding import FORMATS, HIGHEST_RATE, LOWEST_RATE
from dstts.tools.serve.turns import STALLED_SECONDS

# Other servers' switches. If we ignored one that is on, the client would get other words or another voice.
_UNSUPPORTED = ("allow_voice_tags", "ref_audio", "return_download_link", "ssml", "voice_aliases")


class VoiceId(BaseModel):
    id: str


class SpeechRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    input: str
    voice: str | VoiceId = ""
    response_format: str = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    speed: float = 1.0
    sample_rate: int | None = Field(None, ge=LOWEST_RATE, le=HIGHEST_RATE)
    language: str = ""
    temperature: float | None = None
    seed: int = 0
    # Kokoro-FastAPI's fields
    lang_code: str = ""  # a language, or the first letter of a stock voice's name
    volume_multiplier: float = Field(1.0, ge=0, le=10)
    stream: bool = True
    # Accepted and not used: there is one model, and it follows no instructions.
    model: Any = None
    instructions: Any = None

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, body: Any) -> Any:
        """Read `null` as the default, since many clients send it for a field that is not set."""
        if not isinstance(body, dict):
            return body
        return {name: value for name, value in body.items() if value is not None}

    @property
    def voice_name(self) -> str:
        return self.voice.id if isinstance(self.voice, VoiceId) else self.voice

    @property
    def chosen_language(self) -> str:
        """Return the language that the request names, or an empty string for the voice's own."""
        return self.language or LANGUAGE_BY_LETTER.get(self.lang_code.lower(), self.lang_code)


async def read_request(request: Request) -> SpeechRequest:
    """Receive a request's JSON body, and validate everything that does not depend on the model."""
    # A web page may send any other type without the browser asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send JSON, with `Content-Type: application/json`.")
    try:
        async with asyncio.timeout(STALLED_SECONDS):
            body = SpeechRequest.model_validate_json(await request.body())
    except TimeoutError as error:
        raise HTTPException(408, f"the request did not arrive within {STALLED_SECONDS} s.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{dotted(problem['loc'][:1]) or 'the body'}: {problem['msg']}.") from error
    if body.response_format not in FORMATS:
        raise UserError(f"unknown response_format. {suggest(body.response_format, FORMATS)}")
    unknown = [name for name, value in (body.model_extra or {}).items() if value]
    if unsupported := [name for name in unknown if name in _UNSUPPORTED]:
        raise UserError(f"this server does not support {short_list(unsupported)}. Leave that out.")
    if unknown:
        _warn_once(short_list([f"{name!r:.40}" for name in unknown]))
    return body


@lru_cache(maxsize=64)
def _warn_once(fields: str) -> None:
    warnings.warn(f"a client sends {fields}, which this server ignores.", stacklevel=1)
