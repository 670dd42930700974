"""Define the HTTP routes of the speech server."""

from functools import partial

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
        voices = [{"id": voice, "name": voice, "language": code} for voice, code in model.voices.languages.items()]
        lists = {
            "/v1/audio/voices": {"voices": voices, "languages": model.languages},
            "/v1/audio/models": {"models": [{"id": name, "name": name}]},  # Open WebUI looks for speech models here.
            "/v1/models": {
                "object": "list",
                "data": [{"id": name, "object": "model", "created": 0, "owned_by": "dstts"}],
            },
        }
        routes = [
            Route("/health", _health),
            Route("/v1/audio/speech", self._speech, methods=["POST"]),
            *(Route(path, partial(self._list, content)) for path, content in lists.items()),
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
            return EventAnswer(self.turns, chunks, "text/event-stream")
        return AudioAnswer(self.turns, chunks, FORMATS[speech_request.response_format].media_type)

    async def _list(self, content: object, request: Request) -> Response:
        self._access.require(request)
        return JSONResponse(content)


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok"})
