"""Read, resample and write audio files.

torch is imported only when samples are needed, so that checking a dataset starts at once.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from dstts.audio.decoding import decode, excerpt, mono
from dstts.audio.embedded import Embedded
from dstts.errors import UserError
from dstts.files import read_text, require_writable_path, write_bytes, writing

if TYPE_CHECKING:
    from torch import Tensor

COMMON_ENDINGS = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a")
ENDINGS = (
    *COMMON_ENDINGS,
    *(".aac", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au", ".caf", ".m4b", ".mka", ".mkv", ".mov", ".mp2"),
    *(".mp4", ".oga", ".sph", ".w64", ".wave", ".webm", ".wma", ".wv", ".3gp"),
    *(".3g2", ".3gpp", ".ac3", ".asf", ".avi", ".dts", ".eac3", ".f4v", ".flv", ".m2ts", ".m4v", ".mpeg", ".mpg"),
    *(".mpga", ".mts", ".mxf", ".ogv", ".rf64", ".spx", ".ts", ".vob", ".weba", ".wmv"),
)
WRITABLE = ("wav", "flac", "ogg", "mp3")
_MAX_PHASES = 1500
_MIN_BLOCK_SAMPLES = 32  # The resampler makes this many samples at once, since a narrower matrix product is slow.
_SIGNATURE = "Synthesised by dstts"  # Every written file has this in its comment tag.
# Players seek by the bit rate, so a variable one would move a long recording away from its subtitles.
_CONSTANT_BIT_RATE = {"bitrate_mode": "CONSTANT", "compression_level": 0.2}
_WRITE_BLOCK = 1 << 16  # The Vorbis encoder keeps a whole block on the stack.


@dataclass(slots=True, unsafe_hash=True)
class AudioFile:
    """Refer to an audio file, or to the part of one that starts `offset` seconds in, without holding its samples."""

    file: str | Path
    frames: int
    rate: int
    offset: float = 0.0  # in seconds
    embedded: Embedded | None = None  # the audio's cell, if the file is a Parquet or Arrow table
    transcript: str = field(default="", compare=False)  # a reference recording's text, if a dataset gives it

    @classmethod
    def open(cls, path: Path, seconds: float | None = None) -> AudioFile:
        """Return an `AudioFile` for a whole file, or for its first `seconds`.

        Only the file's header is read, unless the format needs FFmpeg.
        """
        sound = decode(str(path), seconds=seconds, longest=0)
        return cls(path, sound.frames, sound.rate)

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def known_transcript(self) -> str:
        """Return the recording's transcript from its dataset or from the .txt file beside it, or an empty string."""
        beside = self.path.with_suffix(".txt")
        return self.transcript or (" ".join(read_text(beside).split()) if beside.is_file() else "")

    def embedded_bytes(self) -> bytes | None:
        """Return the encoded audio if it is embedded in a Parquet or Arrow table, or None for an ordinary file."""
        return self.embedded.read(str(self.file)) if self.embedded else None

    def samples(self, rate: int) -> int:
        """Return the number of samples that the audio has after resampling to `rate`."""
        return -(-self.frames * rate // self.rate)

    def read(self, rate: int) -> Tensor:
        """Return the audio as mono samples at `rate`, padded or cropped to exactly `samples(rate)`.

        That is necessary because the length in an MP3's header may be slightly wrong.
        """
        return self.piece(rate, 0, self.samples(rate))

    def piece(self, rate: int, start: int, length: int) -> Tensor:
        """Return `length` mono samples of the audio from sample `start` on, at the sample rate `rate`.

        The result equals `read(rate)[start : start + length]`, but only that range is resampled and, if possible,
        decoded.
        """
        import torch

        end = min(start + length, self.samples(rate))
        if end <= start:
            return torch.zeros(0)
        if rate == self.rate:
            return self._frames(start, end)
        frames, samples, reach, _ = _filter(self.rate, rate)
        first = max(0, min(start // samples, (self.frames - 1) // frames) - -(-reach // frames))
        last = self.frames if end == self.samples(rate) else min(self.frames, -(-end // samples) * frames + reach)
        audio = resample(self._frames(first * frames, last), self.rate, rate)
        return crop_and_pad(audio, start - first * samples, end - start)

    def _frames(self, start: int, end: int) -> Tensor:
        import torch

        path = str(self.file)
        content = self.embedded_bytes()
        audio = excerpt(path, content, self.rate, round(self.offset * self.rate) + start, end - start)
        if audio is not None:
            return torch.from_numpy(audio)
        whole = mono(decode(path, content, self.offset, self.seconds).channels)
        return crop_and_pad(torch.from_numpy(whole), start, end - start)


def resample(audio: Tensor, source_rate: int, target_rate: int) -> Tensor:
    """Resample audio with torchaudio's sinc filter, applied as a matrix product.

    torchaudio's own convolution would first build a kernel for each new length of audio.
    """
    import torch

    if source_rate == target_rate or not audio.numel():
        return audio
    frames, samples, reach, matrix = _filter(source_rate, target_rate)
    blocks = torch.nn.functional.pad(audio, (reach, reach + frames)).unfold(-1, len(matrix), frames)
    length = int(np.ceil(np.float32(audio.shape[-1] * samples / frames)))  # rounded as torchaudio does
    return (blocks @ matrix).flatten(-2)[..., :length]


def crop_and_pad(audio: Tensor, start: int, length: int) -> Tensor:
    """Return `length` samples of the last dimension from `start` on, padded with zeros where the audio ends earlier."""
    import torch

    piece = audio[..., start : start + length]
    return piece if piece.shape[-1] == length else torch.nn.functional.pad(piece, (0, length - piece.shape[-1]))


def write_audio(path: Path, audio: NDArray[np.float32], rate: int, overwrite: bool = False) -> None:
    """Write mono audio to a file atomically, in the format that the file's extension names."""
    require_writable(path, overwrite)
    write_bytes(path, encode_audio(audio, rate, path.suffix[1:]))


def encode_audio(audio: NDArray[np.float32], rate: int, format: str) -> bytes:
    encoded = io.BytesIO()
    write_chunks(encoded, [audio], rate, format)
    return encoded.getvalue()


def write_chunks(target: BinaryIO | bytes, chunks: Iterable[NDArray[np.float32]], rate: int, format: str) -> None:
    """Write consecutive chunks of mono audio as one file, with tags that mark it as synthesised by dstts."""
    options = _CONSTANT_BIT_RATE if format.lower() == "mp3" else {}
    with soundfile.SoundFile(target, "w", rate, 1, format=format.upper(), **options) as file:
        file.comment = _SIGNATURE
        if file.format != "MP3":
            file.software = "dstts"
        for chunk in chunks:
            for start in range(0, len(chunk), _WRITE_BLOCK):
                file.write(chunk[start : start + _WRITE_BLOCK])


def require_writable(path: Path, overwrite: bool = False) -> None:
    """Raise an error if audio cannot be written to `path`, or would replace a file that dstts did not synthesise."""
    if path.suffix.lower()[1:] not in WRITABLE:
        raise UserError(f"cannot write {path}: its name must end in .wav, .flac, .ogg or .mp3.")
    require_writable_path(path)
    with writing(path):
        if not overwrite and path.exists() and path.stat().st_size and not is_synthesised(path):
            raise UserError(f"dstts did not make {path}, and keeps it. Choose another name, or ask to overwrite it.")


def is_synthesised(path: Path) -> bool:
    """Tell from its tags whether dstts wrote an audio file.

    An audio editor may keep dstts's comment, but then names itself in the software tag.
    """
    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(os.fsencode(path)) as file:
        return file.comment == _SIGNATURE and (file.format == "MP3" or file.software.startswith("dstts"))
    return False


class _Filter(NamedTuple):
    """Hold the resampling matrix that turns `frames` input samples into `samples` output samples.

    The matrix also reads `reach` input samples on either side of its block.
    """

    frames: int
    samples: int
    reach: int
    matrix: Tensor  # (reach + frames + reach, samples)


@cache
def _filter(source_rate: int, target_rate: int) -> _Filter:
    import torch
    from torchaudio.transforms import Resample

    # The filter has a row for each phase, which would take gigabytes for 44,056 Hz. Common rates stay exact.
    frames, samples = Fraction(source_rate, target_rate).limit_denominator(_MAX_PHASES).as_integer_ratio()
    if frames == samples:
        return _Filter(1, 1, 0, torch.ones(1, 1))
    sinc = Resample(frames, samples)
    copies = -(-_MIN_BLOCK_SAMPLES // samples)
    shifts = ((copy * frames, (copies - 1 - copy) * frames) for copy in range(copies))
    rows = torch.cat([torch.nn.functional.pad(sinc.kernel[:, 0], shift) for shift in shifts])
    return _Filter(copies * frames, copies * samples, sinc.width, rows.T.contiguous())
