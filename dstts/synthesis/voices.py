"""Resolve a user's `voice` argument, which is a name, a blend of names or recordings, and store cloned voices."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dstts import files
from dstts.api.speaker import Blends, Speaker, trained_speakers
from dstts.audio.decoding import MAX_AMPLITUDE, RATES, mono
from dstts.audio.files import ENDINGS, AudioFile, window
from dstts.errors import UserError, first_line, require_type, some, suggest
from dstts.synthesis.speech import Speech

FORMAT = "dstts-voice"
FORMAT_VERSION = 1
ENDING = ".voice"
LONGEST_REFERENCE = 600  # seconds. No model uses more reference audio than this.
_MAX_CHANNELS = 8

_WEIGHT = r"[0-9]{1,6}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_WEIGHTED = re.compile(rf"(?P<name>.+?)(?:\((?P<enclosed>{_WEIGHT})\)|[:*](?P<appended>{_WEIGHT}))?", re.DOTALL)


@dataclass(slots=True, unsafe_hash=True)
class _InMemory(AudioFile):
    """Hold a recording's samples in memory. Its `file` is only a name for error messages."""

    sound: Tensor = field(default_factory=lambda: torch.zeros(0), compare=False)

    def _frames(self, start: int, end: int) -> Tensor:
        return window(self.sound, start, end - start)


class _Header(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    recordings: list[tuple[PositiveInt, str]]  # the sample rate and the transcript of each recording


@dataclass(frozen=True, eq=False)
class Voice:
    """Hold a cloned voice as its reference recordings, so that any model that clones can use it."""

    recordings: tuple[AudioFile, ...]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a .voice file, which `speak` takes as its `voice`. Replacing an existing file needs `overwrite`."""
        require_type("path", path, str | os.PathLike, "a path")
        require_voice_file(Path(path), overwrite)
        files.write_bytes(Path(path), self.to_bytes())

    def to_bytes(self) -> bytes:
        """Return the content of a .voice file."""
        header = _Header(recordings=[(each.rate, each.transcript) for each in self.recordings])
        sounds = {str(index): each.read(each.rate).clone() for index, each in enumerate(self.recordings)}
        return save(sounds, {FORMAT: header.model_dump_json()})

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            with files.reading(path), safe_open(path, "pt") as file:
                content = json.loads((file.metadata() or {})[FORMAT])
                if content["format_version"] > FORMAT_VERSION:
                    raise UserError(f"{path} is of a later format version. Upgrade dstts.")
                stored = enumerate(_Header.model_validate(content).recordings)
                sounds = [_in_memory(file.get_tensor(str(n)), rate, str(path), text) for n, (rate, text) in stored]
                return cls(tuple(sounds))
        except (SafetensorError, ValidationError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is no voice that dstts has saved, or is damaged ({first_line(error)}).") from error


Reference = str | os.PathLike[str] | Voice | Speech | tuple[Any, Any]
References = Reference | Sequence[Reference]


def require_voice_file(path: Path, overwrite: bool) -> None:
    """Check that a voice can be saved at this path."""
    if path.suffix.lower() != ENDING:
        raise UserError(f"cannot write {path}: a voice's name must end in {ENDING}.")
    with files.writing(path):
        if path.is_dir():
            raise UserError(f"cannot write {path}: it is a folder.")
        if path.exists() and not overwrite:
            raise UserError(f"{path} already exists. Choose another name, or replace it with --overwrite.")


def _is_array(given: object) -> bool:
    """Return whether a `voice` argument is an array of samples, with or without its sample rate."""
    if isinstance(given, tuple | list) and len(given) == 2:
        return any(isinstance(each, Integral) for each in given) and any(map(_has_samples, given))
    return isinstance(given, Speech) or _has_samples(given)


def _has_samples(given: object) -> bool:
    return isinstance(given, np.ndarray | Tensor)


def _from_array(given: Any) -> AudioFile:
    """Make a reference recording from a `Speech`, or from a pair of samples and sample rate in either order."""
    if _has_samples(given):
        raise UserError("an array does not tell its sample rate. Give the voice as (array, rate).")
    pair: Any = (given.audio, given.sample_rate) if isinstance(given, Speech) else given
    samples, rate = pair if _has_samples(pair[0]) else reversed(pair)
    if isinstance(samples, Tensor):
        samples = (samples.float() if samples.is_floating_point() else samples).detach().cpu().numpy()
    if rate not in RATES:
        raise UserError(f"the voice's sample rate must be {RATES[0]:,} to {RATES[-1]:,} Hz, not {rate}.")
    channels = np.atleast_2d(samples)
    channels = channels.T if len(channels) < channels.shape[1] else channels
    is_samples = samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)
    if channels.ndim > 2 or not 0 < channels.shape[1] <= _MAX_CHANNELS or not is_samples:
        raise UserError(
            f"a voice is floats or 16- or 32-bit integers in up to {_MAX_CHANNELS} channels, and this array is "
            f"{samples.dtype} of the shape {samples.shape}."
        )
    full_scale = 1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min
    channels = channels[: LONGEST_REFERENCE * rate].astype(np.float32) / np.float32(full_scale)
    if not np.abs(channels).max() <= MAX_AMPLITUDE:
        raise UserError("the voice's samples must be numbers between -1 and 1. Divide 16-bit values by 32768.")
    return _in_memory(torch.from_numpy(np.ascontiguousarray(mono(channels))), int(rate), "the voice's array", "")


def _loaded(recording: AudioFile) -> AudioFile:
    """Load a recording and its transcript into memory, so that their files are no longer needed."""
    if isinstance(recording, _InMemory):
        return recording
    return _in_memory(recording.read(recording.rate), recording.rate, str(recording.path), recording.known_transcript())


def _in_memory(sound: Tensor, rate: int, name: str, transcript: str) -> AudioFile:
    return _InMemory(name, len(sound), rate, transcript=transcript, sound=sound.float())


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
        recordings = tuple(map(_loaded, self._voice_of(_listed(references)).recordings))
        if transcript and len(recordings) > 1:
            raise UserError("a transcript is that of one reference. Clone each with its own, then give all the voices.")
        voice = Voice((replace(recordings[0], transcript=transcript),) if transcript else recordings)
        self._cloned(voice)
        return voice

    def resolve(self, voice: References | None) -> Any:
        """Return the voice in the form that the model's `say` takes."""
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
                problem += f" For {some(trained)} by name, speak from the run, or export with --include-recordings."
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
            if isinstance(reference, Voice) or _is_array(reference):
                self._require_cloning("a recording")
                return reference if isinstance(reference, Voice) else Voice((_from_array(reference),))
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
    if isinstance(given, list | tuple) and not _is_array(given):
        return [each for each in given if each is not None]
    return [] if given is None else [given]
