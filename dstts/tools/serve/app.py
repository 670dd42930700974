"""Define the HTTP routes of the speech server."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from dstts.errors import UserError
from dstts.tools.serve.access import Access
from dstts.tools.serve.answers import AudioAnswer, EventAnswer, error_answer
from dstts.tools.serve.encoding import FORMATS
from dstts.tools.serve.request import read_request
from dstts.tools.serve.speaking import ServedModel
from dstts.tools.serve.turns import Turns

_BYTES_PER_CHARACTER = 12  # JSON may write an emoji as two escapes.
_SPARE_BYTES = 20_000  # for the other fields, of which `instructions` can be long


class Service:
    """Serve one model through OpenAI's speech API, as a Starlette application."""

    def __init__(self, model: ServedModel, name: str, access: Access, queue: int) -> None:
        self.name = name
        self.turns = Turns(queue)
        self._model = model
        self._access = access
        routes = [
            Route("/health", _health),
            Route("/v1/audio/speech", self._speech, methods=["POST"]),
            Route("/v1/audio/voices", self._list_voices),
            Route("/v1/audio/models", self._list_audio_models),
            Route("/v1/models", self._list_models),
        ]
        app = Starlette(
            routes=routes,
            exception_handlers=dict.fromkeys([HTTPException, UserError, ClientDisconnect, Exception], error_answer),
            max_body_size=_BYTES_PER_CHARACTER * model.longest_text + _SPARE_BYTES,
        )
        self.app = access.with_cors(app)

    async def _speech(self, request: Request) -> Response:
        self._access.require(request)
        speech_request = await self.turns.until_stopped(read_request(request))
        chunks = self._model.answer(speech_request)
        if speech_request.stream_format == "sse":
            return EventAnswer(self.turns, chunks)
        return AudioAnswer(self.turns, chunks, FORMATS[speech_request.response_format].media_type)

    async def _list_voices(self, request: Request) -> Response:
        self._access.require(request)
        languages = self._model.voices.languages
        voices = [{"id": name, "name": name, "language": language} for name, language in languages.items()]
        return JSONResponse({"voices": voices, "languages": self._model.languages})

    async def _list_audio_models(self, request: Request) -> Response:
        """List the served model at the URL where Open WebUI looks for speech models."""
        self._access.require(request)
        return JSONResponse({"models": [{"id": self.name, "name": self.name}]})

    async def _list_models(self, request: Request) -> Response:
        self._access.require(request)
        model = {"id": self.name, "object": "model", "created": 0, "owned_by": "dstts"}
        return JSONResponse({"object": "list", "data": [model]})


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok"})
