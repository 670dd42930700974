"""Open the server's socket, and start and stop serving on it."""

import asyncio
import ipaddress
import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import uvicorn

from dstts.errors import UserError
from dstts.tools.serve.app import Service

KEY_VARIABLE = "DSTTS_API_KEY"
GRACE_SECONDS = 5.0  # for answers that are under way. Docker kills a container 10 s after it sends SIGTERM.
_FLUSH_SECONDS = 2  # for clients to read their error after that


class Server(uvicorn.Server):
    """Run uvicorn, but end open requests cleanly at shutdown, where uvicorn would cancel them with a traceback."""

    def __init__(self, service: Service, grace_seconds: float = GRACE_SECONDS) -> None:
        timeout = round(grace_seconds) + _FLUSH_SECONDS
        super().__init__(uvicorn.Config(service.app, log_level="warning", timeout_graceful_shutdown=timeout))
        self._turns = service.turns
        self._grace_seconds = grace_seconds
        logging.getLogger("uvicorn.error").addFilter(_is_unexpected)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(self._grace_seconds, self._turns.stop)
        await super().shutdown(sockets)


def _is_unexpected(record: logging.LogRecord) -> bool:
    """Filter out uvicorn's log message about a response that dstts aborted on purpose and has already reported."""
    return "without completing response" not in record.getMessage()


@contextmanager
def bind(host: str, port: int, key: str | None) -> Iterator[socket.socket]:
    """Bind the port without listening on it, so that connections are refused while the model loads."""
    with ExitStack() as stack:
        with _explaining_failure(host, port):
            candidates = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
            family, kind, protocol, _, address = candidates[0]
            if key is None and not ipaddress.ip_address(address[0]).is_loopback:
                raise UserError(f"other machines could reach '{host}', so it needs a key. Set {KEY_VARIABLE}.")
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            listener.bind(address)
        yield listener


@contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    """Let SIGINT end the process as SIGTERM does, since a KeyboardInterrupt would wait for the model's thread.

    While uvicorn serves, it catches both signals, and raises them again after its shutdown.
    """
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def run(service: Service, listener: socket.socket) -> None:
    """Listen, print the URL, and serve until SIGINT or SIGTERM."""
    host, port = listener.getsockname()[:2]
    with _explaining_failure(host, port):  # Another server may have started on the port while the model loaded.
        listener.listen()
    if listener.family == socket.AF_INET6:
        host = f"[{host}]"
    print(f"serving {service.name} at http://{host}:{port}/v1", flush=True)
    Server(service).run([listener])


@contextmanager
def _explaining_failure(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from error
