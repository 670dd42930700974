"""Reading and writing audio files."""

import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchaudio.transforms import Resample

from dstts.errors import UserError
from dstts.files import write_bytes

ENDINGS = (".wav", ".flac", ".ogg", ".opus", ".mp3")


@dataclass(frozen=True, slots=True)
class AudioFile:
    path: Path
    frames: int
    rate: int

    @classmethod
    def open(cls, path: Path) -> "AudioFile":
        """Reads the header only."""
        try:
            header = soundfile.info(path)
        except soundfile.LibsndfileError as error:
            raise _unreadable(path, error) from error
        return cls(path, header.frames, header.samplerate)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def samples(self, rate: int) -> int:
        return -(-self.frames * rate // self.rate)

    def read(self, rate: int) -> Tensor:
        """Mono, at this rate, and exactly `samples(rate)` long, although an MP3's header may be a little off."""
        try:
            channels, _ = soundfile.read(self.path, self.frames, dtype="float32", always_2d=True, fill_value=0)
        except soundfile.LibsndfileError as error:
            raise _unreadable(self.path, error) from error
        if not np.isfinite(channels).all():
            raise UserError(f"{self.path} holds samples that are not numbers. Export it again, or leave it out.")
        audio = resample(torch.from_numpy(channels.mean(axis=1)), self.rate, rate)
        return window(audio, 0, self.samples(rate))


def resample(audio: Tensor, source_rate: int, target_rate: int) -> Tensor:
    return audio if source_rate == target_rate else _resampler(source_rate, target_rate)(audio)


def window(audio: Tensor, start: int, length: int) -> Tensor:
    """A piece of the last dimension, with zeros where it runs past the end."""
    piece = audio[..., start : start + length]
    return piece if piece.shape[-1] == length else torch.nn.functional.pad(piece, (0, length - piece.shape[-1]))


def write_audio(path: Path, audio: NDArray[np.float32], rate: int) -> None:
    """The file's ending chooses the format."""
    kind = path.suffix.removeprefix(".").upper()
    if kind not in ("WAV", "FLAC", "OGG", "MP3"):
        raise UserError(f"cannot write {path}: its name must end in .wav, .flac, .ogg or .mp3.")
    encoded = io.BytesIO()
    soundfile.write(encoded, audio, rate, format=kind)
    write_bytes(path, encoded.getvalue())


@cache
def _resampler(source_rate: int, target_rate: int) -> Resample:
    return Resample(source_rate, target_rate)


def _unreadable(path: Path, error: soundfile.LibsndfileError) -> UserError:
    cause = error.error_string.rstrip(".") if path.exists() else "no such file"
    return UserError(f"cannot read {path} as audio: {cause}.")
