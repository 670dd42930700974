"""Control access to the server with an API key, a check of the host name, and allowed CORS origins."""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp

from dstts.errors import UserError

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^\s/?#*,@]+")


class Access:
    """Decide which HTTP requests the server answers, by their API key, their host name and their CORS origin."""

    def __init__(self, key: str | None, origins: Sequence[str] = ()) -> None:
        if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
            raise UserError("the key must be printable ASCII, with no space at either end, and not empty.")
        self._key = key
        self._origins = list(map(_as_browsers_send, origins))

    def require(self, request: Request) -> None:
        """Reject a request that lacks the API key or, if there is no key, is not addressed to localhost."""
        if self._key:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), self._key.encode()):
                raise HTTPException(401, "give the server's key, as `Authorization: Bearer KEY`.")
        elif not _is_loopback(request.url.hostname):  # A web page can have its own name resolve to this machine.
            raise HTTPException(403, "without a key, the server answers only as localhost or a loopback address.")

    def with_cors(self, app: ASGIApp) -> ASGIApp:
        """Wrap the whole app in CORS middleware, so that allowed web pages can also read its error responses."""
        if not self._origins:
            return app
        return CORSMiddleware(
            app,
            allow_origins=self._origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],  # OpenAI's JavaScript client adds several of its own.
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )


def _as_browsers_send(given: str) -> str:
    origin = given.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise UserError(f"--allow-origin takes one scheme and host, such as http://localhost:3000, not '{given}'.")
    default_port = ":443" if origin.startswith("https:") else ":80"
    return origin.removesuffix(default_port)


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"
