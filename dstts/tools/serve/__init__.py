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
    """Serve until a signal arrives. Everything that can be checked without the model is checked before `load`."""
    try:
        from dstts.tools.serve import listening
        from dstts.tools.serve.access import Access
        from dstts.tools.serve.app import Service
        from dstts.tools.serve.speaking import ServedModel
        from dstts.tools.serve.voices import VoiceTable, parse_sources
    except ImportError as error:
        raise UserError(f"dstts serve needs the extra 'serve' ({first_line(error)}). Install dstts[serve].") from error
    access = Access(key, origins)
    sources = parse_sources(added_voices)
    with listening.bind(host, port, key) as listener:
        synthesizer = load()
        model = ServedModel(synthesizer, VoiceTable(synthesizer, sources), lexicon, longest_text)
        service = Service(model, name, access, queue)
        warnings.simplefilter("always", UserWarning)  # Or Python would remember each one, with the text that it quotes.
        with listening.ending_on_ctrl_c():
            service.turns.run(model.warm_up)
            listening.run(service, listener)
