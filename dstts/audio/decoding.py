"""Decode audio files with libsndfile, or with FFmpeg for the formats that libsndfile cannot read."""

import io
import math
import os
import re
import shutil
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
MAX_AMPLITUDE = 16  # A floating-point mix can overshoot full scale, but not by this much.
_BLOCK_FRAMES = 1 << 19
_UNKNOWN_LENGTH = 1 << 62  # libsndfile reports at least this for a FLAC file that was written to a pipe.
_PIPED_WAV_BYTES = 0x7FFF0000
_MAX_MISSING_BYTES = 1024  # Some programs include the header in the size of a WAV file's samples.
_MP3_WARM_UP_FRAMES = 16 * 1152  # An MP3 frame's data may begin in the frames before it.
_LOSSLESS = ("PCM_16", "PCM_24", "PCM_32", "FLOAT")


Channels = NDArray[np.float32]  # (frames, channels)


class NoFfmpeg(UserError):
    """Signal that an audio file may be valid, but needs FFmpeg, which is not installed."""


class Stream(NamedTuple):
    rate: int
    frames: int | None  # None if the header does not give the length
    blocks: Iterator[Channels]


class Sound(NamedTuple):
    rate: int
    frames: int
    channels: Channels  # empty if the audio is longer than the caller's limit


def decode(
    path: str,
    content: bytes | None = None,
    offset: float = 0.0,
    seconds: float | None = None,
    longest: float = math.inf,
) -> Sound:
    """Decode an audio file, or `seconds` of it from `offset` on, and check that the samples are valid.

    If `content` is given, those bytes are decoded in place of the file. For audio of more than `longest` seconds, only
    the length is returned.
    """
    frames = 0
    decoded = []
    with streaming(path, content, offset, seconds) as (rate, header_frames, blocks):
        if header_frames is not None and header_frames > longest * rate:
            return Sound(rate, header_frames, np.zeros((0, 1), np.float32))
        for block in blocks:
            frames += len(block)
            if frames <= longest * rate:
                decoded.append(block)
    channels = np.concatenate(decoded) if 0 < frames <= longest * rate else np.zeros((0, 1), np.float32)
    if not np.isfinite(channels).all():
        raise UserError(
            f"{_display_name(path, content)} holds samples that are not numbers. Export it again, or leave it out."
        )
    peak = np.abs(channels).max(initial=0)
    if peak > MAX_AMPLITUDE:
        raise UserError(
            f"{_display_name(path, content)} has samples of up to {peak:.0f}, where full scale is 1. "
            "They may be 16-bit values that were saved as floats: divide them by 32768."
        )
    return Sound(rate, frames, channels)


def excerpt(path: str, content: bytes | None, rate: int, start: int, frames: int) -> NDArray[np.float32] | None:
    """Read only a range of an audio file, or return None if that could differ from decoding the whole file.

    Only mono lossless files qualify. A lossy format decodes slightly differently after a seek, and the way in which two
    channels are mixed depends on all of their samples.
    """
    try:
        with _SequentialFile(os.fsencode(path) if content is None else io.BytesIO(content)) as file:
            if file.channels != 1 or file.samplerate != rate or file.subtype not in _LOSSLESS:
                return None
            if start:
                file.seek(start)
            samples = file.read(frames, dtype="int16" if file.subtype == "PCM_16" else "float32")
    except (soundfile.LibsndfileError, TypeError):  # `decode` finds another way, or says what is wrong.
        return None
    if len(samples) < frames or (file.subtype == "FLOAT" and not np.abs(samples).max(initial=0) <= MAX_AMPLITUDE):
        return None
    # libsndfile would take three times as long to convert 16-bit samples to floats.
    return np.multiply(samples, np.float32(2**-15), dtype=np.float32) if samples.dtype == np.int16 else samples


def mono(channels: Channels) -> NDArray[np.float32]:
    """Mix audio down to one channel by averaging the channels.

    A miswired cable inverts one of two channels, and their average would be silent. Such a channel is inverted back.
    """
    if channels.shape[1] > 2:
        return channels.mean(axis=1)
    if channels.shape[1] == 1:
        return channels[:, 0]
    left, right = channels.T
    if left @ right < -0.25 * np.square(channels).sum():
        return (left - right) / 2
    return (left + right + 0.0) / 2  # This equals `mean`, which never gives -0.0, and is ten times as fast.


@contextmanager
def streaming(
    path: str, content: bytes | None = None, offset: float = 0.0, seconds: float | None = None
) -> Iterator[Stream]:
    """Open an audio file, or its bytes `content`, and yield its sample rate, its length and its blocks of samples."""
    name = _display_name(path, content)
    cause = "Its header gives no length."
    with ExitStack() as stack:
        try:
            file, has_length, skipped = _open(path, content, offset, seconds, stack)
        except (soundfile.LibsndfileError, TypeError) as error:  # A name that ends in .raw gives a TypeError.
            _require_content(name, path, content)
            file = None
            cause = getattr(error, "error_string", "It has no header.")
        if file is not None and file.frames < _UNKNOWN_LENGTH:
            start = min(round(offset * file.samplerate), file.frames)
            frames = min(file.frames - start, file.frames if seconds is None else round(seconds * file.samplerate))
            stream = Stream(
                file.samplerate, frames if has_length else None, _read_blocks(name, file, start - skipped, frames)
            )
        else:
            if content is not None:  # FFmpeg cannot read an M4A file from a pipe.
                copy = stack.enter_context(tempfile.NamedTemporaryFile(buffering=0))
                copy.write(content)
                path = copy.name
            stream = _stream_with_ffmpeg(name, path, offset, seconds, cause, stack)
        if stream.rate not in RATES:
            raise UserError(f"{name} claims a sample rate of {stream.rate} Hz. Export it again, or leave it out.")
        yield stream


class _SequentialFile(soundfile.SoundFile):
    """Stop soundfile from seeking after each read, which garbles the next frames of an MP3."""

    def seekable(self) -> bool:
        return False


def _open(
    path: str, content: bytes | None, offset: float, seconds: float | None, stack: ExitStack
) -> tuple[soundfile.SoundFile, bool, int]:
    """Open audio with libsndfile, working around its problems with WAV and MP3 files.

    Return the open file, whether the length in its header can be trusted, and the number of audio frames before
    `offset` that were cut out of it.
    """
    file = stack.enter_context(_SequentialFile(os.fsencode(path) if content is None else io.BytesIO(content)))
    if file.format in ("WAV", "WAVEX"):
        return _complete_wav(file, path, content, stack), True, 0
    if file.format != "MP3":
        return file, True, 0
    frames = None if seconds is None else round(seconds * file.samplerate)
    stream, has_length, skipped = mp3.reopen(path, content, round(offset * file.samplerate), frames)
    if stream is not None:
        file = stack.enter_context(_SequentialFile(stream))
    return file, has_length, skipped


def _complete_wav(file: soundfile.SoundFile, path: str, content: bytes | None, stack: ExitStack) -> soundfile.SoundFile:
    """Refuse a truncated WAV file, and repair in memory a header that wrongly says that there are no samples.

    libsndfile would silently read whichever is less: the samples that the header promises, or those that are there.
    """
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    # A program that writes to a pipe does not know the size, and puts the largest possible one in the header.
    if sizes and int(sizes[2]) + _MAX_MISSING_BYTES < int(sizes[1]) < _PIPED_WAV_BYTES:
        raise UserError(
            f"cannot read {_display_name(path, content)} to its end: it is cut off. Copy or export it again."
        )
    if file.frames:
        return file
    with reading(path):  # A recorder that was interrupted leaves the header as it wrote it before the first sample.
        raw = bytearray(Path(path).read_bytes() if content is None else content)
    start = raw.find(b"data") + 8
    for chunk_start in (8, start):  # The sizes of the RIFF chunk and of the data chunk precede their contents.
        raw[chunk_start - 4 : chunk_start] = min(len(raw) - chunk_start, 2**32 - 1).to_bytes(4, "little")
    return stack.enter_context(_SequentialFile(io.BytesIO(raw)))


def _read_blocks(name: str, file: soundfile.SoundFile, start: int, frames: int) -> Iterator[Channels]:
    try:
        if start and frames:
            warm_up = min(start, _MP3_WARM_UP_FRAMES) if file.format == "MP3" else 0
            file.seek(start - warm_up)
            file.read(warm_up, dtype="float32")
        while frames and len(block := file.read(min(frames, _BLOCK_FRAMES), dtype="float32", always_2d=True)):
            frames -= len(block)
            yield block
        if frames and file.format == "FLAC":
            raise UserError(f"cannot read {name} to its end: it is cut off. Copy or export it again.")
    except soundfile.LibsndfileError as error:
        raise UserError(f"cannot read {name} to its end: {error.error_string} Copy or export it again.") from error


def _display_name(path: str, content: bytes | None) -> str:
    return path if content is None else f"this row of {path}"


def _require_content(name: str, path: str, content: bytes | None) -> None:
    """Raise a specific error if an unreadable audio file is empty or is a Git LFS pointer."""
    if content is None:
        with reading(path), open(path, "rb") as file:  # noqa: PTH123
            content = file.read(64)
    if not content:
        raise UserError(f"cannot read {name} as audio: it is empty.")
    if content.startswith(b"version https://git-lfs"):
        raise UserError(f"cannot read {name} as audio: it is a Git LFS pointer. Run `git lfs pull`.")


def _stream_with_ffmpeg(
    name: str, path: str, offset: float, seconds: float | None, cause: str, stack: ExitStack
) -> Stream:
    """Decode audio through an FFmpeg process. `cause` says why libsndfile could not read the file."""
    program = shutil.which("ffmpeg")
    if not program:
        raise NoFfmpeg(
            f"cannot read {name} as audio: {cause.rstrip('.')}. Formats other than WAV, FLAC, OGG, Opus and MP3 "
            "need FFmpeg, which is not installed. Install it, or convert the file."
        )
    command = [
        *(program, "-nostdin", "-v", "error", "-xerror", "-protocol_whitelist", "file"),
        *(("-ss", f"{offset:.6f}") if offset else ()),
        *("-i", f"file:{path}", "-map", "0:a:0", "-map_metadata", "-1"),
        *(("-t", f"{seconds:.6f}") if seconds is not None else ()),
        *("-c:a", "pcm_f32be", "-f", "au", "pipe:1"),  # Sun's format, whose header needs no length
    ]
    errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors))
    assert process.stdout is not None
    try:  # libsndfile gets a duplicate descriptor, since it closes one that it fails to open.
        file = stack.enter_context(_SequentialFile(os.dup(process.stdout.fileno())))
    except soundfile.LibsndfileError as error:
        process.communicate()
        raise _ffmpeg_error(name, errors) from error

    def blocks() -> Iterator[Channels]:
        yield from _read_blocks(name, file, 0, file.frames)
        if process.wait():
            raise _ffmpeg_error(name, errors)

    return Stream(file.samplerate, None, blocks())


def _ffmpeg_error(name: str, errors: IO[bytes]) -> UserError:
    errors.seek(0)
    last_line = (errors.read().decode(errors="replace").strip().splitlines() or ["it failed"])[-1]
    return UserError(f"cannot read {name} as audio. FFmpeg says: {last_line.rpartition(': ')[2].rstrip('.')}.")
