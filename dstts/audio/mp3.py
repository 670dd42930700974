"""Open MP3 files so that libsndfile reads them to their end and seeks in constant time.

Runs recognise a clip by a hash of its samples. So the decoder cannot be replaced, and an open file cannot be reused for
the next clip: the rounding depends on how many frames the decoder has seen.
"""

import io
import mmap
import os
import re
from array import array
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from dstts.files import reading

_FRAMES_PER_SEEK_POINT = 64
_SIZE_FACTOR = 41  # The highest bit rate is 40 times the lowest.
_ID3V1_BYTES = 128
_SIZE_IN_TAG = re.compile(rb"(Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}", re.DOTALL)  # The byte count follows this.
_MPEG1_KBPS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
# The header's version field gives a Layer III frame's sample count, and its tables of sample rates and bit rates.
_VERSIONS = {
    3: (1152, (44100, 48000, 32000), _MPEG1_KBPS),
    2: (576, (22050, 24000, 16000), _MPEG2_KBPS),
    0: (576, (11025, 12000, 8000), _MPEG2_KBPS),  # MPEG-2.5
}


class Reopened(NamedTuple):
    stream: BinaryIO | None  # None if the file can be decoded as it is
    has_length: bool  # whether a Xing or Info tag states the length
    skipped: int = 0  # the number of samples that were cut out before the wanted range


class _SeekTable(NamedTuple):
    frame_samples: int
    offsets: "array[int]"  # the byte offsets of frames 0, _FRAMES_PER_SEEK_POINT, and so on


class _OversizedStream(io.BytesIO):
    """Report a far larger size than the MP3 has, so that libsndfile does not underestimate the audio's length."""

    def __init__(self, content: bytes, size: int) -> None:
        super().__init__(content)
        self._size = size

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_END:
            return super().seek(_SIZE_FACTOR * self._size + offset)
        return super().seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        if self.tell() <= 2 * self._size or len(buffer) != _ID3V1_BYTES:
            return super().readinto(buffer)
        buffer[:] = bytes(_ID3V1_BYTES)  # The decoder looks for a tag at the end.
        return _ID3V1_BYTES


def reopen(path: str, content: bytes | None, start: int, samples: int | None) -> Reopened:
    """Return a stream from which libsndfile can decode `samples` samples of an MP3, beginning at sample `start`.

    If `content` is given, it is used in place of the file. Without a length tag, libsndfile estimates the length from
    the first frame's bit rate and stops there, so the stream overstates its size. To seek, libsndfile parses every
    frame from the first one, so the frames far before `start` are cut out.
    """
    with reading(path), open(path, "rb") if content is None else io.BytesIO(content) as raw:  # noqa: PTH123
        audio_start = _id3v2_size(raw.read(10))
        raw.seek(audio_start)
        head = raw.read(1024)
        has_length = b"Xing" in head or b"Info" in head
        size = raw.seek(0, os.SEEK_END)

        table = None
        if start and content is None:
            table = _seek_table(path, size, os.fstat(raw.fileno()).st_mtime_ns, audio_start)
        if table and (cut := _cut(raw, table, start, samples)):
            frames, skipped = cut
            return Reopened(
                _with_true_size(frames) if has_length else _OversizedStream(frames, size), has_length, skipped
            )
        if has_length:
            return Reopened(None, True)
        raw.seek(0)
        return Reopened(_OversizedStream(raw.read(), size), False)


def _with_true_size(frames: bytes) -> BinaryIO:
    """Write the byte count into the MP3's length tag, since the decoder prints a warning if that count is wrong."""
    if tag := _SIZE_IN_TAG.search(frames[:64]):
        frames = frames[: tag.end()] + (len(frames) % 2**32).to_bytes(4, "big") + frames[tag.end() + 4 :]
    return io.BytesIO(frames)


def _id3v2_size(header: bytes) -> int:
    if header[:3] != b"ID3":
        return 0
    return 10 + sum(byte << 7 * place for place, byte in enumerate(header[:5:-1]))


def _cut(raw: BinaryIO, table: _SeekTable, start: int, samples: int | None) -> tuple[bytes, int] | None:
    """Shorten an MP3 for fast seeking, by keeping only its first frames and the frames around a range of samples.

    Return the shortened bytes and the number of samples cut out before the range, or None for a range near the start.
    The first frames stay because the decoder reads them on opening.
    """
    offsets = table.offsets
    point_samples = _FRAMES_PER_SEEK_POINT * table.frame_samples
    first = min(start // point_samples - 1, len(offsets) - 1)  # One point early, for the decoder's bit reservoir.
    if first < 2:
        return None
    last = len(offsets) if samples is None else (start + samples) // point_samples + 2
    raw.seek(offsets[0])
    opening = raw.read(offsets[1] - offsets[0])
    raw.seek(offsets[first])
    wanted = raw.read(offsets[last] - offsets[first] if last < len(offsets) else -1)
    return opening + wanted, (first - 1) * point_samples


@lru_cache(maxsize=4096)
def _seek_table(path: str, size: int, modified: int, audio_start: int) -> _SeekTable | None:
    """Index the byte offsets of an MP3's consecutive frames. `size` and `modified` only serve as cache keys."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:  # noqa: PTH123
        _, frame_samples, rate = _parse_header(data[audio_start : audio_start + 3])
        if not rate:
            return None
        offsets = array("Q")
        position = audio_start
        count = 0
        while (frame := _parse_header(data[position : position + 3]))[2] == rate:
            if count % _FRAMES_PER_SEEK_POINT == 0:
                offsets.append(position)
            position += frame[0]
            count += 1
        return _SeekTable(frame_samples, offsets)


@lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> tuple[int, int, int]:
    """Return an MP3 frame's size in bytes, its sample count and its sample rate, or zeros for an invalid header."""
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return 0, 0, 0
    version = header[1] >> 3 & 3
    bit_rate = header[2] >> 4
    rate_number = header[2] >> 2 & 3
    if version not in _VERSIONS or bit_rate in (0, 15) or rate_number == 3:
        return 0, 0, 0
    samples, rates, kbps = _VERSIONS[version]
    padding = header[2] >> 1 & 1
    return samples * 125 * kbps[bit_rate - 1] // rates[rate_number] + padding, samples, rates[rate_number]
