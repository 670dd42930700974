"""Implement `dstts serve`, which puts a model behind OpenAI's speech API."""

import warnings
from collections.abc import Callable, Sequence

from dstts.errors import UserError, first_line
from dstts.synthesis import Synthesizer
from dstts.text.lexicon import Lexicon


def serve(
    load: Callable[[], Synthesizer],
    name: str,
    *,
    host: str,
    port: int,
    key: str | None,
    origins: Sequence[str],
    added_voices: Sequence[str],
    lexicon: Lexicon,
    longest_text: int,
    queue: int,
) -> None:
    """Serve a model over HTTP until a signal arrives. Options that need no model are checked before `load` runs."""
    try:
        from dstts.tools.serve import access, app, listening, speaking, voices
    except ImportError as error:
        raise UserError(f"dstts serve needs the extra 'serve' ({first_line(error)}). Install dstts[serve].") from error
    guard = access.Access(key, origins)
    sources = voices.parse_sources(added_voices)
    with listening.bind(host, port, key) as listener:
        synthesizer = load()
        model = speaking.ServedModel(synthesizer, voices.VoiceTable(synthesizer, sources), lexicon, longest_text)
        service = app.Service(model, name, guard, queue)
        warnings.simplefilter("always", UserWarning)  # Or Python would remember each one, with the text that it quotes.
        with listening.ending_on_ctrl_c():
            service.turns.run(model.warm_up)
            listening.run(service, listener)
