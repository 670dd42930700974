"""Encode audio incrementally, in the formats of the speech API."""

import io
import tempfile
from typing import Any, NamedTuple

import av
import numpy as np

from dstts.errors import UserError
from dstts.synthesis.speech import Speech

LOWEST_RATE = 8_000
HIGHEST_RATE = 48_000  # Every codec here has it.
_BIT_RATE = 96_000
_MAX_BITS_PER_SAMPLE = 6  # AAC's limit
_SHORT_PAGES = {"page_duration": "100000"}  # in microseconds. Ogg would hold back a second.
_BLOCK_BYTES = 2**22  # A whole file moves to disk beyond this size, and is sent in blocks of this size.


class Format(NamedTuple):
    """Describe one `response_format` of the speech API: its media type, and FFmpeg's container and codec for it."""

    media_type: str
    container: str
    codec: str
    default_rate: int | None = None  # None means the model's sample rate, if the codec supports it.
    needs_length: bool = False

    def choose_rate(self, requested: int | None, model_rate: int) -> int:
        """Choose the response's sample rate, or raise a UserError if the codec does not support the requested one."""
        rate = requested or self.default_rate or model_rate
        possible = av.Codec(self.codec, "w").audio_rates
        if not possible or rate in possible:
            return rate
        if requested:
            choices = ", ".join(str(each) for each in sorted(possible) if LOWEST_RATE <= each <= HIGHEST_RATE)
            raise UserError(f"this response_format has no sample_rate {requested}. Choose from: {choices}.")
        return HIGHEST_RATE


FORMATS = {
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame"),
    "opus": Format("audio/ogg", "ogg", "libopus"),
    "aac": Format("audio/aac", "adts", "aac"),
    "flac": Format("audio/flac", "flac", "flac", needs_length=True),  # Few programs read a FLAC without its length.
    "wav": Format("audio/wav", "wav", "pcm_s16le"),
    # These have no header, so clients assume OpenAI's rate, or that of G.711 telephony.
    "pcm": Format("audio/pcm", "s16le", "pcm_s16le", 24_000),
    "mulaw": Format("audio/PCMU", "mulaw", "pcm_mulaw", 8_000),
    "ulaw": Format("audio/PCMU", "mulaw", "pcm_mulaw", 8_000),
    "alaw": Format("audio/PCMA", "alaw", "pcm_alaw", 8_000),
}


class _Pipe(io.BytesIO):
    def seekable(self) -> bool:
        return False


class Encoder:
    """Encode the audio of one HTTP response, either as a stream or as a complete file.

    A complete file's header states its length, so none of its bytes are available before `finish`.
    """

    def __init__(self, format: Format, rate: int, whole: bool) -> None:
        self._whole = whole
        self._sink: Any = tempfile.SpooledTemporaryFile(_BLOCK_BYTES) if whole else _Pipe()  # noqa: SIM115
        at_once = {"flush_packets": "1"} | (_SHORT_PAGES if format.container == "ogg" else {})
        self._container = av.open(self._sink, "w", format.container, options=at_once)
        bit_rate = min(_BIT_RATE, _MAX_BITS_PER_SAMPLE * rate)
        self._stream: Any = self._container.add_stream(format.codec, rate, layout="mono", bit_rate=bit_rate)

    def add(self, speech: Speech, gain: float = 1.0) -> None:
        samples = ((gain * speech.audio).clip(-1, 1) * 32767).round().astype(np.int16)
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate = speech.sample_rate
        self._container.mux(self._stream.encode(frame))

    def take(self) -> bytes:
        """Return the encoded bytes that are ready to be sent."""
        if self._whole:
            return b""
        content = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        return content

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        self._sink.seek(0)

    def read(self) -> tuple[bytes, bool]:
        """Return the next block of a fully encoded response, and whether it is the last block."""
        block = self._sink.read(_BLOCK_BYTES)
        return block, len(block) < _BLOCK_BYTES

    def close(self) -> None:
        self._container.close()
        self._sink.close()
