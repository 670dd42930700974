"""Resolve a user's `voice` argument, which is a name, a blend of names or recordings, to the model's voice."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dstts.api.speaker import Blends, Speaker, trained_speakers
from dstts.audio.files import ENDINGS, AudioFile
from dstts.errors import UserError, require_type, short_list, suggest
from dstts.synthesis.speech import Speech
from dstts.synthesis.voices import ENDING, LONGEST_REFERENCE, Voice, from_array, is_array, loaded

_WEIGHT = r"[0-9]{1,6}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_WEIGHTED = re.compile(rf"(?P<name>.+?)(?:\((?P<enclosed>{_WEIGHT})\)|[:*](?P<appended>{_WEIGHT}))?", re.DOTALL)
Reference = str | os.PathLike[str] | Voice | Speech | tuple[Any, Any]
References = Reference | Sequence[Reference]


class VoiceChoice:
    """Look up, blend or clone the voices of one model, and cache the cloned ones."""

    def __init__(self, speaker: Speaker) -> None:
        self._speaker = speaker
        self._cloned = lru_cache(maxsize=64)(lambda voice: speaker.clone(voice.recordings))
        self._from_files = lru_cache(maxsize=8)(lambda paths, modified: self._voice_of(paths))

    def has(self, name: str) -> bool:
        """Return whether a name is one of the model's voices, or a blend of them that the model supports."""
        weights = self._weights([name])
        return bool(weights) and (len(weights) == 1 or isinstance(self._speaker, Blends))

    def language_of(self, voice: References | None) -> str:
        """Return a voice's default language. A blend takes that of the voice with the largest weight."""
        weights = self._weights(_listed(voice) or list(self._speaker.voices)[:1])
        heaviest = max(weights, key=weights.__getitem__, default=None)
        return getattr(self._speaker, "voice_languages", {}).get(heaviest, self._speaker.languages[0])

    def clone(self, references: References, transcript: str | None) -> Voice:
        recordings = tuple(map(loaded, self._voice_of(_listed(references)).recordings))
        if transcript and len(recordings) > 1:
            raise UserError("a transcript is that of one reference. Clone each with its own, then give all the voices.")
        voice = Voice((replace(recordings[0], transcript=transcript),) if transcript else recordings)
        self._cloned(voice)
        return voice

    def resolve(self, voice: References | None) -> Any:
        """Convert a voice name, a blend of names or recordings to the voice object that the model generates with."""
        known = self._speaker.voices
        given = _listed(voice)
        if not given:
            return self._default()
        weights = self._weights(given)
        if len(weights) == 1:
            return known[next(iter(weights))]
        if weights and isinstance(self._speaker, Blends):
            total = sum(weights.values())
            return self._speaker.blend([known[name] for name in weights], [each / total for each in weights.values()])
        if names := [*weights, *(each for each in given if isinstance(each, str) and each in known)]:
            remedy = "It can be blended only with the model's other voices."
            if not isinstance(self._speaker, Blends):
                remedy = "Only recordings can be given together, since this model cannot blend its voices."
            raise UserError(f"'{names[0]}' is a voice of the model. {remedy}")
        if all(isinstance(each, str | os.PathLike) for each in given):
            paths = tuple(self._file(Path(each)) for each in given)
            return self._cloned(self._from_files(paths, tuple(path.stat().st_mtime_ns for path in paths)))
        combined = self._voice_of(given)
        return self._cloned(combined) if combined is given[0] else self._speaker.clone(combined.recordings)

    def _default(self) -> Any:
        if not self._speaker.voices:
            problem = "the model comes without voices. Give one: a recording to imitate, with --voice."
            if trained := trained_speakers(self._speaker):
                problem += (
                    f" For {short_list(trained)} by name, speak from the run, or export with --include-recordings."
                )
            raise UserError(problem)
        return next(iter(self._speaker.voices.values()))

    def _weights(self, given: Sequence[Any]) -> dict[str, float]:
        """Parse a blend such as `ann(2)+bo` into weights by name. The result is empty if any name is unknown."""
        known = self._speaker.voices
        weights: dict[str, float] = {}
        for each in given:
            if not isinstance(each, str):
                return {}
            for name, weight in [(each, 1.0)] if each in known else _terms(each):
                if name not in known:
                    return {}
                weights[name] = weights.get(name, 0) + weight
        return {name: weight for name, weight in weights.items() if weight}

    def _voice_of(self, references: Sequence[Any]) -> Voice:
        def open_reference(reference: Any) -> Voice:
            if isinstance(reference, Voice) or is_array(reference):
                self._require_cloning("a recording")
                return reference if isinstance(reference, Voice) else Voice((from_array(reference),))
            require_type("voice", reference, str | os.PathLike, "a name, a path or (array, rate)")
            path = self._file(Path(reference))
            if path.suffix.lower() == ENDING:
                return Voice.open(path)
            return Voice((AudioFile.open(path, LONGEST_REFERENCE),))

        parts = list(map(open_reference, references))
        if not parts:
            raise UserError("give at least one recording to take the voice from.")
        return parts[0] if len(parts) == 1 else Voice(tuple(each for part in parts for each in part.recordings))

    def _file(self, path: Path) -> Path:
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            self._require_cloning(path)
            return path.resolve()
        if path.suffix.lower() in (*ENDINGS, ENDING):
            raise UserError(f"there is no recording at {path} to take the voice from.")
        known = list(self._speaker.voices)
        unknown = next((name for name, _ in _terms(str(path)) if name not in known), None)
        if unknown is None:
            raise UserError(f"all the weights in the blend '{path}' are 0. Give one of its voices a larger weight.")
        remedy = suggest(unknown, known) if known else "It has no voices: give a recording to imitate."
        raise UserError(f"'{unknown}' is neither a voice of the model nor an audio file. {remedy}")

    def _require_cloning(self, what: object) -> None:
        if not self._speaker.imitates:
            raise UserError(f"the model imitates nobody, so it cannot take the voice of {what}.")


def _terms(blend: str) -> list[tuple[str, float]]:
    """Split a blend of voices such as `ann(2)+bo` into pairs of a name and its weight, which defaults to 1."""
    terms = []
    for term in re.split("[+,]", blend):
        found = _WEIGHTED.fullmatch(term.strip())
        terms.append((found["name"], float(found["enclosed"] or found["appended"] or 1)) if found else ("", 1.0))
    return terms


def _listed(given: Any) -> list[Any]:
    """Return a `voice` argument as a list of its names or recordings, which is empty for None."""
    if isinstance(given, list | tuple) and not is_array(given):
        return [each for each in given if each is not None]
    return [] if given is None else [given]
