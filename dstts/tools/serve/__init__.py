"""`dstts serve`: a model behind OpenAI's speech API. docs/serving.md describes it."""

import ipaddress
import os
import socket
import warnings
from collections.abc import Callable, Sequence

from dstts.errors import UserError, first_line
from dstts.synthesis import Synthesizer
from dstts.synthesis.voices import Voice

KEY_VARIABLE = "DSTTS_API_KEY"
# oneDNN and torch would each keep a CPU's kernels for a thousand shapes, and nearly every sentence has new ones.
_NO_KERNEL_CACHE = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0", "LRU_CACHE_CAPACITY": "1"}
_GRACE_SECONDS = 10  # for the answers that are under way when it is stopped


def serve(
    load: Callable[[], Synthesizer],
    name: str,
    added_voices: Sequence[str],
    host: str,
    port: int,
    key: str | None,
    longest_text: int,
    queue: int,
) -> None:
    """All that can be checked without the model is checked before `load` is called."""
    try:
        import uvicorn

        from dstts.tools.serve.app import Service
    except ImportError as error:
        raise UserError(f"dstts serve needs the extra 'serve' ({first_line(error)}). Install dstts[serve].") from error
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise UserError("the key must be printable ASCII, with no space at either end, and not empty.")
    pairs = [given.partition("=")[::2] for given in added_voices]
    if not all(new and source for new, source in pairs):
        raise UserError("--voice takes a name and its source, such as ann=ann.wav.")
    with _listener(host, port, key) as listener:
        for variable, value in _NO_KERNEL_CACHE.items():
            os.environ.setdefault(variable, value)
        synthesizer = load()
        service = Service(synthesizer, name, _voices(synthesizer, pairs), key, longest_text, queue)
        warnings.simplefilter("always", UserWarning)  # Or Python would remember each one, with the text that it quotes.
        address, port = listener.getsockname()[:2]
        print(f"serving {name} at http://{f'[{address}]' if ':' in address else address}:{port}/v1", flush=True)
        config = uvicorn.Config(service.app, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS)
        uvicorn.Server(config).run([listener])


def _listener(host: str, port: int, key: str | None) -> socket.socket:
    try:
        candidates = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = candidates[0]
        if key is None and not ipaddress.ip_address(address[0]).is_loopback:
            raise UserError(f"other machines could reach '{host}', so it needs a key. Set {KEY_VARIABLE}.")
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from error


def _voices(synthesizer: Synthesizer, pairs: Sequence[tuple[str, str]]) -> dict[str, str | Voice]:
    """By the names that requests give. A name that is given twice has two recordings."""
    voices: dict[str, str | Voice] = {name: name for name in synthesizer.voices}
    for name in dict(pairs):
        sources = [source for own, source in pairs if own == name]
        is_alias = len(sources) == 1 and sources[0] in synthesizer.voices
        voices[name] = sources[0] if is_alias else synthesizer.clone(sources)
    if not voices:
        raise UserError("the model comes without voices. Add one, such as --voice ann=ann.wav.")
    return voices
