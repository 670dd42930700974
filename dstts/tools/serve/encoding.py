"""Audio in the API's formats, encoded as it comes."""

import io
from typing import Any, NamedTuple

import av
import numpy as np

from dstts.synthesis.speech import Speech

_BIT_RATE, _ANY_CODECS_RATE = 96_000, 48_000
_SHORT_PAGES = {"page_duration": "100000"}  # in microseconds. Ogg would hold back a second.


class Format(NamedTuple):
    media_type: str
    container: str
    codec: str
    rate: int | None = None  # None: the model's, if the codec has it


FORMATS = {
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame"),
    "opus": Format("audio/ogg", "ogg", "libopus"),
    "aac": Format("audio/aac", "adts", "aac"),
    "flac": Format("audio/flac", "flac", "flac"),
    "wav": Format("audio/wav", "wav", "pcm_s16le"),
    "pcm": Format("audio/pcm", "s16le", "pcm_s16le", 24_000),  # It has no header, so clients assume this rate.
}


class _Pipe(io.BytesIO):
    def seekable(self) -> bool:
        return False


class Encoder:
    def __init__(self, format: Format, rate: int, whole: bool) -> None:
        """If `whole`, all comes at the end, with its length in the header."""
        self._whole, self._sink = whole, io.BytesIO() if whole else _Pipe()
        at_once = {"flush_packets": "1"} | (_SHORT_PAGES if format.container == "ogg" else {})
        self._container = av.open(self._sink, "w", format.container, options=at_once)
        possible = av.Codec(format.codec, "w").audio_rates or [rate]
        rate = format.rate or (rate if rate in possible else _ANY_CODECS_RATE)
        self._stream: Any = self._container.add_stream(format.codec, rate, layout="mono", bit_rate=_BIT_RATE)

    def add(self, speech: Speech) -> bytes:
        samples = (speech.audio.clip(-1, 1) * 32767).round().astype(np.int16)
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate = speech.sample_rate
        self._container.mux(self._stream.encode(frame))
        return b"" if self._whole else self._take()

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._take()

    def _take(self) -> bytes:
        content = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        return content
