"""Resolve the voice names in requests to the model's voices."""

import re
from collections.abc import Mapping, Sequence

from dstts.errors import UserError, suggest
from dstts.synthesis import Synthesizer
from dstts.synthesis.voices import Voice

# Many clients offer only these voices.
_OPENAI_VOICE = re.compile("alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse")


def parse_sources(options: Sequence[str]) -> dict[str, list[str]]:
    """Group the values of `--voice NAME=SOURCE` by name, so that one voice can have several recordings."""
    sources: dict[str, list[str]] = {}
    for option in options:
        name, _, source = option.partition("=")
        if not name or not source:
            raise UserError("--voice takes a name and its source, such as ann=ann.wav.")
        sources.setdefault(name, []).append(source)
    return sources


class VoiceTable:
    """Hold the model's own voices and those added with `--voice`. The first is the default."""

    def __init__(self, synthesizer: Synthesizer, added: Mapping[str, Sequence[str]]) -> None:
        self._synthesizer = synthesizer
        self._voices: dict[str, str | Voice] = {name: name for name in synthesizer.voices}
        for name, sources in added.items():
            if len(sources) == 1 and synthesizer.has_voice(sources[0]):
                self._voices[name] = sources[0]
            else:
                self._voices[name] = synthesizer.clone(sources)
        if not self._voices:
            raise UserError("the model comes without voices. Add one, such as --voice ann=ann.wav.")
        self.languages = {name: synthesizer.language_of(voice) for name, voice in self._voices.items()}

    def find(self, name: str | None) -> str | Voice:
        """Return the voice or blend with this name. Unknown names are refused, so none is opened as a file path."""
        if not name:
            return next(iter(self._voices.values()))
        if name in self._voices:
            return self._voices[name]
        if self._synthesizer.has_voice(name):
            return name
        if _OPENAI_VOICE.fullmatch(name.lower()):
            return self._voices.get(name.lower()) or self.find(None)
        raise UserError(f"unknown voice {name!r:.80}. {suggest(name[:80], self._voices)}")
