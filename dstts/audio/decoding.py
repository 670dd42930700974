"""From an audio file to its samples: by libsndfile, or by FFmpeg for the formats that it lacks."""

import io
import math
import os
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from dstts.audio import mp3
from dstts.errors import UserError
from dstts.files import reading

RATES = range(1000, 768_001)
_LOUDEST = 16  # A mix in floats can overshoot full scale, but not by this much.
_BLOCK_FRAMES = 1 << 19
_UNKNOWN_LENGTH = 1 << 62  # libsndfile's answer for a FLAC file that was written to a pipe
_ENDLESS_WAV = 0x7FFF0000
_MISSING_BYTES = 1024  # Some programs count the header among the samples.
_MP3_RUN_UP = 16 * 1152  # A frame's data may begin in the frames before it.
_LOSSLESS = ("PCM_16", "PCM_24", "PCM_32", "FLOAT")
_AU_HEADER = struct.Struct(">4s5I")

Channels = NDArray[np.float32]  # (frames, channels)


class NoFfmpeg(UserError):
    """The file may be sound, but this machine cannot read it."""


class Stream(NamedTuple):
    rate: int
    frames: int | None  # if the header tells
    blocks: Iterator[Channels]


class Sound(NamedTuple):
    rate: int
    frames: int
    channels: Channels  # empty if the sound was too long to be wanted


def decode(
    path: str,
    content: bytes | None = None,
    offset: float = 0.0,
    seconds: float | None = None,
    longest: float = math.inf,
) -> Sound:
    """A sound of more than `longest` seconds is only measured."""
    frames = 0
    kept = []
    nothing = np.zeros((0, 1), np.float32)
    with streaming(path, content, offset, seconds) as (rate, stated, blocks):
        if stated is not None and stated > longest * rate:
            return Sound(rate, stated, nothing)
        for block in blocks:
            frames += len(block)
            if frames <= longest * rate:
                kept.append(block)
    channels = np.concatenate(kept) if 0 < frames <= longest * rate else nothing
    if not np.isfinite(channels).all():
        raise UserError(f"{_name(path, content)} holds samples that are not numbers. Export it again, or leave it out.")
    peak = np.abs(channels).max(initial=0)
    if peak > _LOUDEST:
        raise UserError(
            f"{_name(path, content)} has samples of up to {peak:.0f}, where full scale is 1. They may be 16-bit "
            "values that were saved as floats: divide them by 32768."
        )
    return Sound(rate, frames, channels)


def excerpt(path: str, content: bytes | None, rate: int, start: int, frames: int) -> NDArray[np.float32] | None:
    """These frames alone, or None unless they are sure to be what `decode` and `mono` make of the whole.

    A lossy format sounds a little different after a seek, and how two channels are mixed depends on all of them.
    """
    try:
        with _Forward(os.fsencode(path) if content is None else io.BytesIO(content)) as file:
            subtype = file.subtype
            if (file.channels, file.samplerate) != (1, rate) or subtype not in _LOSSLESS:
                return None
            if start:
                file.seek(start)
            samples = file.read(frames, dtype="int16" if subtype == "PCM_16" else "float32")
    except (soundfile.LibsndfileError, TypeError):  # `decode` finds another way, or says what is wrong.
        return None
    if len(samples) < frames or (subtype == "FLOAT" and not np.abs(samples).max(initial=0) <= _LOUDEST):
        return None
    # libsndfile would take three times as long to convert them.
    return np.multiply(samples, np.float32(2**-15), dtype=np.float32) if subtype == "PCM_16" else samples


def mono(channels: Channels) -> NDArray[np.float32]:
    """The mean. A miswired cable inverts one channel, and then the two would cancel."""
    if channels.shape[1] > 2:
        return channels.mean(axis=1)
    if channels.shape[1] == 1:
        return channels[:, 0]
    left, right = channels.T
    if left @ right < -0.25 * np.square(channels).sum():
        return (left - right) / 2
    return (left + right + 0.0) / 2  # `mean` to the bit, which never gives -0.0, and ten times as fast


@contextmanager
def streaming(
    path: str, content: bytes | None = None, offset: float = 0.0, seconds: float | None = None
) -> Iterator[Stream]:
    """`content` stands in for the file."""
    name = _name(path, content)
    cause = "Its header gives no length."
    with ExitStack() as stack:
        try:
            file, exact, skipped = _open(path, content, offset, seconds, stack)
        except (soundfile.LibsndfileError, TypeError) as error:  # A name that ends in .raw gives the second.
            _require_content(name, path, content)
            file = None
            cause = getattr(error, "error_string", "It has no header.")
        if file is not None and file.frames < _UNKNOWN_LENGTH:
            start = min(round(offset * file.samplerate), file.frames)
            frames = min(file.frames - start, file.frames if seconds is None else round(seconds * file.samplerate))
            stream = Stream(file.samplerate, frames if exact else None, _blocks(name, file, start - skipped, frames))
        else:
            stream = _by_ffmpeg(name, _on_disk(path, content, stack), offset, seconds, cause, stack)
        if stream.rate not in RATES:
            raise UserError(f"{name} claims a sample rate of {stream.rate} Hz. Export it again, or leave it out.")
        yield stream


class _Forward(soundfile.SoundFile):
    def seekable(self) -> bool:
        return False  # Or soundfile seeks after each read, which garbles the next frames of an MP3.


def _open(
    path: str, content: bytes | None, offset: float, seconds: float | None, stack: ExitStack
) -> tuple[soundfile.SoundFile, bool, int]:
    """Return the file, whether its header's length can be trusted, and how many frames it lacks before `offset`."""
    file = stack.enter_context(_Forward(os.fsencode(path) if content is None else io.BytesIO(content)))
    if file.format in ("WAV", "WAVEX"):
        return _whole_wav(file, path, content, stack), True, 0
    if file.format != "MP3":
        return file, True, 0
    frames = None if seconds is None else round(seconds * file.samplerate)
    stream, exact, skipped = mp3.reopen(path, content, round(offset * file.samplerate), frames)
    if stream is not None:
        file = stack.enter_context(_Forward(stream))
    return file, exact, skipped


def _whole_wav(file: soundfile.SoundFile, path: str, content: bytes | None, stack: ExitStack) -> soundfile.SoundFile:
    """libsndfile takes whichever is less: the samples that the header promises, or those that are there."""
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    # A program that writes to a pipe promises the most that it can.
    if sizes and int(sizes[2]) + _MISSING_BYTES < int(sizes[1]) < _ENDLESS_WAV:
        raise UserError(f"cannot read {_name(path, content)} to its end: it is cut off. Copy or export it again.")
    if file.frames:
        return file
    with reading(path):  # A recorder that was interrupted leaves the header as it wrote it before the first sample.
        raw = bytearray(Path(path).read_bytes() if content is None else content)
    start = raw.find(b"data") + 8
    raw[4:8], raw[start - 4 : start] = (struct.pack("<I", min(len(raw) - at, 2**32 - 1)) for at in (8, start))
    return stack.enter_context(_Forward(io.BytesIO(raw)))


def _blocks(name: str, file: soundfile.SoundFile, start: int, frames: int) -> Iterator[Channels]:
    try:
        if start and frames:
            run_up = min(start, _MP3_RUN_UP) if file.format == "MP3" else 0
            file.seek(start - run_up)
            file.read(run_up, dtype="float32")
        while frames and len(block := file.read(min(frames, _BLOCK_FRAMES), dtype="float32", always_2d=True)):
            frames -= len(block)
            yield block
        if frames and file.format == "FLAC":
            raise UserError(f"cannot read {name} to its end: it is cut off. Copy or export it again.")
    except soundfile.LibsndfileError as error:
        raise UserError(f"cannot read {name} to its end: {error.error_string} Copy or export it again.") from error


def _name(path: str, content: bytes | None) -> str:
    return path if content is None else f"this row of {path}"


def _require_content(name: str, path: str, content: bytes | None) -> None:
    if content is None:
        with reading(path), open(path, "rb") as file:  # noqa: PTH123
            content = file.read(64)
    if not content:
        raise UserError(f"cannot read {name} as audio: it is empty.")
    if content.startswith(b"version https://git-lfs"):
        raise UserError(f"cannot read {name} as audio: it is a Git LFS pointer. Run `git lfs pull`.")


def _on_disk(path: str, content: bytes | None, stack: ExitStack) -> str:
    """An M4A file cannot be read from a pipe."""
    if content is None:
        return path
    copy = stack.enter_context(tempfile.NamedTemporaryFile(buffering=0))  # noqa: SIM115
    copy.write(content)
    return copy.name


def _by_ffmpeg(name: str, path: str, offset: float, seconds: float | None, cause: str, stack: ExitStack) -> Stream:
    program = shutil.which("ffmpeg")
    if not program:
        raise NoFfmpeg(
            f"cannot read {name} as audio: {cause.rstrip('.')}. Formats other than WAV, FLAC, OGG, Opus and MP3 "
            "need FFmpeg, which is not installed. Install it, or convert the file."
        )
    command = [
        *(program, "-nostdin", "-v", "error", "-xerror", "-protocol_whitelist", "file"),
        *(("-ss", f"{offset:.6f}") if offset else ()),
        *("-i", f"file:{path}", "-map", "0:a:0"),
        *(("-t", f"{seconds:.6f}") if seconds is not None else ()),
        *("-c:a", "pcm_f32be", "-f", "au", "pipe:1"),  # Sun's format, whose header needs no length
    ]
    errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors))
    pipe = process.stdout
    assert pipe is not None
    header = pipe.read(_AU_HEADER.size)
    if len(header) < _AU_HEADER.size:
        process.wait()
        raise _failure(name, errors)
    _, start, _, _, rate, channels = _AU_HEADER.unpack(header)
    pipe.read(start - _AU_HEADER.size)

    def blocks() -> Iterator[Channels]:
        while frames := len(block := pipe.read(4 * channels * _BLOCK_FRAMES)) // (4 * channels):
            yield np.frombuffer(block, ">f4", frames * channels).astype(np.float32).reshape(-1, channels)
        if process.wait():
            raise _failure(name, errors)

    return Stream(rate, None, blocks())


def _failure(name: str, errors: IO[bytes]) -> UserError:
    errors.seek(0)
    last = (errors.read().decode(errors="replace").strip().splitlines() or ["it failed"])[-1]
    return UserError(f"cannot read {name} as audio. FFmpeg says: {last.rpartition(': ')[2].rstrip('.')}.")
