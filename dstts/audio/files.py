"""Reading and writing audio files. torch is imported only for samples, so that checking a dataset starts at once."""

from __future__ import annotations

import io
import os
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
from dstts.audio.parquet import Embedded
from dstts.errors import UserError
from dstts.files import read_text, require_place, write_bytes, writing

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
_MOST_PHASES = 1500
_FEWEST_IN_A_BLOCK = 32  # samples that the resampler makes at once. A narrower matrix product is slow.
_SIGNATURE = "Synthesised by dstts"  # in the file's comment
# Players seek by the bit rate, so a variable one would move a long recording away from its subtitles.
_CONSTANT_BIT_RATE = {"bitrate_mode": "CONSTANT", "compression_level": 0.2}
_BLOCK = 1 << 16  # The Vorbis encoder keeps a whole block on the stack.


@dataclass(slots=True, unsafe_hash=True)
class AudioFile:
    """A recording, or a stretch of one."""

    file: str | Path
    frames: int
    rate: int
    offset: float = 0.0  # in seconds
    embedded: Embedded | None = None  # where it is in the file, if that is a Parquet table
    transcript: str = field(default="", compare=False)  # of a recording to imitate, where a dataset gives it

    @classmethod
    def open(cls, path: Path, seconds: float | None = None) -> AudioFile:
        """All of it, or its first `seconds`. Reads the header only, unless the format needs FFmpeg."""
        sound = decode(str(path), seconds=seconds, longest=0)
        return cls(path, sound.frames, sound.rate)

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def known_transcript(self) -> str:
        """Its own, or that of the .txt file beside it."""
        beside = self.path.with_suffix(".txt")
        return self.transcript or (" ".join(read_text(beside).split()) if beside.is_file() else "")

    def samples(self, rate: int) -> int:
        return -(-self.frames * rate // self.rate)

    def read(self, rate: int) -> Tensor:
        """Mono, at this rate, and exactly `samples(rate)` long, although an MP3's header may be a little off."""
        return self.piece(rate, 0, self.samples(rate))

    def piece(self, rate: int, start: int, length: int) -> Tensor:
        """`read(rate)[start : start + length]`. It resamples no more than that, and if it can, decodes no more."""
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
        return window(audio, start - first * samples, end - start)

    def _frames(self, start: int, end: int) -> Tensor:
        import torch

        path = str(self.file)
        content = self.embedded.read(path) if self.embedded else None
        audio = excerpt(path, content, self.rate, round(self.offset * self.rate) + start, end - start)
        if audio is not None:
            return torch.from_numpy(audio)
        whole = mono(decode(path, content, self.offset, self.seconds).channels)
        return window(torch.from_numpy(whole), start, end - start)


def resample(audio: Tensor, source_rate: int, target_rate: int) -> Tensor:
    """Torchaudio's filter as a matrix product. Its convolution would first build a kernel for each new length."""
    import torch

    if source_rate == target_rate or not audio.numel():
        return audio
    frames, samples, reach, matrix = _filter(source_rate, target_rate)
    blocks = torch.nn.functional.pad(audio, (reach, reach + frames)).unfold(-1, len(matrix), frames)
    length = int(np.ceil(np.float32(audio.shape[-1] * samples / frames)))  # rounded as torchaudio does
    return (blocks @ matrix).flatten(-2)[..., :length]


def window(audio: Tensor, start: int, length: int) -> Tensor:
    """A piece of the last dimension, with zeros where it runs past the end."""
    import torch

    piece = audio[..., start : start + length]
    return piece if piece.shape[-1] == length else torch.nn.functional.pad(piece, (0, length - piece.shape[-1]))


def write_audio(path: Path, audio: NDArray[np.float32], rate: int, overwrite: bool = False) -> None:
    """The file's ending chooses the format."""
    require_writable(path, overwrite)
    write_bytes(path, encode_audio(audio, rate, path.suffix[1:]))


def encode_audio(audio: NDArray[np.float32], rate: int, format: str) -> bytes:
    encoded = io.BytesIO()
    with open_for_writing(encoded, rate, format) as file:
        write_samples(file, audio)
    return encoded.getvalue()


def open_for_writing(target: BinaryIO | bytes, rate: int, format: str) -> soundfile.SoundFile:
    """Open a mono audio file that carries dstts's signature."""
    options = _CONSTANT_BIT_RATE if format.lower() == "mp3" else {}
    file = soundfile.SoundFile(target, "w", rate, 1, format=format.upper(), **options)
    file.comment = _SIGNATURE
    if file.format != "MP3":
        file.software = "dstts"
    return file


def write_samples(file: soundfile.SoundFile, audio: NDArray[np.float32]) -> None:
    for start in range(0, len(audio), _BLOCK):
        file.write(audio[start : start + _BLOCK])


def require_writable(path: Path, overwrite: bool = False) -> None:
    if path.suffix.lower()[1:] not in WRITABLE:
        raise UserError(f"cannot write {path}: its name must end in .wav, .flac, .ogg or .mp3.")
    require_place(path)
    with writing(path):
        if not overwrite and path.exists() and path.stat().st_size and not is_synthesised(path):
            raise UserError(f"dstts did not make {path}, and keeps it. Choose another name, or ask to overwrite it.")


def is_synthesised(path: Path) -> bool:
    """By dstts. An editor may keep the comment, but then names itself as the software."""
    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(os.fsencode(path)) as file:
        return file.comment == _SIGNATURE and (file.format == "MP3" or file.software.startswith("dstts"))
    return False


class _Filter(NamedTuple):
    """Makes a block of samples from a block of frames, and hears `reach` frames to either side."""

    frames: int
    samples: int
    reach: int
    matrix: Tensor  # (reach + frames + reach, samples)


@cache
def _filter(source_rate: int, target_rate: int) -> _Filter:
    import torch
    from torchaudio.transforms import Resample

    # The filter has a row for each phase: gigabytes for 44,056 Hz. The usual rates keep their exact ratio.
    frames, samples = Fraction(source_rate, target_rate).limit_denominator(_MOST_PHASES).as_integer_ratio()
    if frames == samples:
        return _Filter(1, 1, 0, torch.ones(1, 1))
    sinc = Resample(frames, samples)
    copies = -(-_FEWEST_IN_A_BLOCK // samples)
    shifts = ((copy * frames, (copies - 1 - copy) * frames) for copy in range(copies))
    rows = torch.cat([torch.nn.functional.pad(sinc.kernel[:, 0], shift) for shift in shifts])
    return _Filter(copies * frames, copies * samples, sinc.width, rows.T.contiguous())
