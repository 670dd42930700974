"""Opening MP3 files so that libsndfile reads them to their end, and seeks in constant time.

Runs recognise a clip by a hash of its samples. So the decoder cannot be replaced, and an open file cannot be reused
for the next clip: the rounding depends on how many frames the decoder has seen.
"""

import io
import mmap
import os
import re
from array import array
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from dstts.files import reading

_FRAMES_PER_MARK = 64
_OVERSTATEMENT = 41  # The highest bit rate is 40 times the lowest.
_ID3V1_BYTES = 128
_SIZE_IN_TAG = re.compile(rb"(Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}", re.DOTALL)  # Its flags and frames come first.
# Layer III's tables, by the header's version field. 3 is MPEG-1, 2 is MPEG-2, and 0 is MPEG-2.5.
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG1_KBPS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)


class Reopened(NamedTuple):
    stream: BinaryIO | None  # None if the file itself will do
    has_length: bool  # whether a Xing or Info tag states it
    skipped: int = 0  # samples that were cut out before the wanted stretch


class _Index(NamedTuple):
    frame_samples: int
    marks: "array[int]"  # the byte offsets of frames 0, _FRAMES_PER_MARK, and so on


class _Overstated(io.BytesIO):
    """An MP3 that claims to be much larger than it is."""

    def __init__(self, content: bytes, size: int) -> None:
        super().__init__(content)
        self._size = size

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_END:
            return super().seek(_OVERSTATEMENT * self._size + offset)
        return super().seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        if self.tell() <= 2 * self._size or len(buffer) != _ID3V1_BYTES:
            return super().readinto(buffer)
        buffer[:] = bytes(_ID3V1_BYTES)  # The decoder looks for a tag at the end.
        return _ID3V1_BYTES


def reopen(path: str, content: bytes | None, start: int, samples: int | None) -> Reopened:
    """Return the stream from which to decode `samples` from `start` on. `content` stands in for the file.

    Without a length tag, libsndfile estimates the length from the first frame's bit rate and stops there, so the size
    is overstated. To seek, it parses every frame from the first one, so the frames far before `start` are cut out.
    """
    with reading(path), open(path, "rb") if content is None else io.BytesIO(content) as raw:  # noqa: PTH123
        audio_start = _id3v2_size(raw.read(10))
        raw.seek(audio_start)
        head = raw.read(1024)
        has_length = b"Xing" in head or b"Info" in head
        size = raw.seek(0, os.SEEK_END)

        index = None
        if start and content is None:
            index = _index(path, size, os.fstat(raw.fileno()).st_mtime_ns, audio_start)
        if index and (cut := _cut(raw, index, start, samples)):
            frames, skipped = cut
            return Reopened(_with_true_size(frames) if has_length else _Overstated(frames, size), has_length, skipped)
        if has_length:
            return Reopened(None, True)
        raw.seek(0)
        return Reopened(_Overstated(raw.read(), size), False)


def _with_true_size(frames: bytes) -> BinaryIO:
    """Write the size into the length tag, since the decoder prints a warning if that is wrong."""
    stream = io.BytesIO(frames)
    if tag := _SIZE_IN_TAG.search(frames[:64]):
        stream.seek(tag.end())
        stream.write((len(frames) % 2**32).to_bytes(4, "big"))
        stream.seek(0)
    return stream


def _id3v2_size(header: bytes) -> int:
    if header[:3] != b"ID3":
        return 0
    return 10 + sum(byte << 7 * place for place, byte in enumerate(header[:5:-1]))


def _cut(raw: BinaryIO, index: _Index, start: int, samples: int | None) -> tuple[bytes, int] | None:
    """Return the first frames joined to those around a stretch, and the number of samples cut out between them.

    The first frames stay because the decoder reads them on opening. A stretch near them gives None.
    """
    marks = index.marks
    mark_samples = _FRAMES_PER_MARK * index.frame_samples
    first = min(start // mark_samples - 1, len(marks) - 1)  # One mark early, for the decoder's bit reservoir.
    if first < 2:
        return None
    last = len(marks) if samples is None else (start + samples) // mark_samples + 2
    raw.seek(marks[0])
    opening = raw.read(marks[1] - marks[0])
    raw.seek(marks[first])
    stretch = raw.read(marks[last] - marks[first] if last < len(marks) else -1)
    return opening + stretch, (first - 1) * mark_samples


@lru_cache(maxsize=4096)
def _index(path: str, size: int, modified: int, audio_start: int) -> _Index | None:
    """Walk the frames for as long as each follows the one before. `size` and `modified` key the cache."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:  # noqa: PTH123
        _, frame_samples, rate = _frame(data[audio_start : audio_start + 3])
        if not rate:
            return None
        marks = array("Q")
        position = audio_start
        count = 0
        while (frame := _frame(data[position : position + 3]))[2] == rate:
            if count % _FRAMES_PER_MARK == 0:
                marks.append(position)
            position += frame[0]
            count += 1
        return _Index(frame_samples, marks)


@lru_cache(maxsize=1024)
def _frame(header: bytes) -> tuple[int, int, int]:
    """Return a Layer III frame's bytes, samples and sample rate, or zeros if this is not the start of one."""
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return 0, 0, 0
    version = header[1] >> 3 & 3
    bit_rate = header[2] >> 4
    rate_number = header[2] >> 2 & 3
    if version not in _RATES or bit_rate in (0, 15) or rate_number == 3:
        return 0, 0, 0
    rate = _RATES[version][rate_number]
    samples, table = (1152, _MPEG1_KBPS) if version == 3 else (576, _MPEG2_KBPS)
    padding = header[2] >> 1 & 1
    return samples * 125 * table[bit_rate - 1] // rate + padding, samples, rate
