"""Hold the reference recordings of a cloned voice, and read and write them as a .voice file."""

import json
import os
from dataclasses import dataclass, field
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
from dstts.audio.decoding import MAX_AMPLITUDE, RATES, mono
from dstts.audio.files import AudioFile, crop_and_pad
from dstts.errors import UserError, first_line, require_type
from dstts.synthesis.speech import Speech

FORMAT = "dstts-voice"
FORMAT_VERSION = 1
ENDING = ".voice"
LONGEST_REFERENCE = 600  # seconds. No model uses more reference audio than this.
_MAX_CHANNELS = 8


@dataclass(slots=True, unsafe_hash=True)
class _InMemory(AudioFile):
    """Hold a recording's samples in memory. Its `file` is only a name for error messages."""

    sound: Tensor = field(default_factory=lambda: torch.zeros(0), compare=False)

    def _frames(self, start: int, end: int) -> Tensor:
        return crop_and_pad(self.sound, start, end - start)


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


def require_voice_file(path: Path, overwrite: bool) -> None:
    """Check that a voice can be saved at this path."""
    if path.suffix.lower() != ENDING:
        raise UserError(f"cannot write {path}: a voice's name must end in {ENDING}.")
    with files.writing(path):
        if path.is_dir():
            raise UserError(f"cannot write {path}: it is a folder.")
        if path.exists() and not overwrite:
            raise UserError(f"{path} already exists. Choose another name, or replace it with --overwrite.")


def is_array(given: object) -> bool:
    """Return whether a `voice` argument is an array of samples, with or without its sample rate."""
    if isinstance(given, tuple | list) and len(given) == 2:
        return any(isinstance(each, Integral) for each in given) and any(map(_has_samples, given))
    return isinstance(given, Speech) or _has_samples(given)


def _has_samples(given: object) -> bool:
    return isinstance(given, np.ndarray | Tensor)


def from_array(given: Any) -> AudioFile:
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


def loaded(recording: AudioFile) -> AudioFile:
    """Load a recording and its transcript into memory, so that their files are no longer needed."""
    if isinstance(recording, _InMemory):
        return recording
    return _in_memory(recording.read(recording.rate), recording.rate, str(recording.path), recording.known_transcript())


def _in_memory(sound: Tensor, rate: int, name: str, transcript: str) -> AudioFile:
    return _InMemory(name, len(sound), rate, transcript=transcript, sound=sound.float())
