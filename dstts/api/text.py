"""The reading of text that all families share, and the text of a recording to imitate."""

import warnings

import torch

from dstts.audio.files import ENDINGS, AudioFile
from dstts.data.cache import TextMemo
from dstts.errors import UserError
from dstts.text import spoken, version
from dstts.text.inline import respelt
from dstts.text.phonemes import can_phonemize, espeak_version, punctuated_ipa
from dstts.text.pronunciations import Span, as_written, is_phonemes, phonemes_around, spoken_spans
from dstts.text.readability import Readability

__all__ = [
    "Readability",
    "Span",
    "TextMemo",
    "as_written",
    "can_phonemize",
    "espeak_version",
    "is_phonemes",
    "phonemes_around",
    "punctuated_ipa",
    "spoken",
    "spoken_spans",
    "transcript_of",
    "version",
]

RECOGNISER = "openai/whisper-small"


def transcript_of(recording: AudioFile, device: torch.device) -> str:
    """Its dataset's, or that of the .txt file beside it, or else what Whisper hears."""
    if known := recording.known_transcript():
        return as_written(respelt(known))
    from dstts.nn.whisper import SAMPLE_RATE, Whisper  # It takes seconds to import.

    sound = recording.read(SAMPLE_RATE)
    is_file = recording.path.suffix.lower() in ENDINGS
    remedy = (
        f"write them into {recording.path.with_suffix('.txt')}" if is_file else "give them to `clone` as `transcript`"
    )
    try:
        whisper = Whisper(RECOGNISER, "the recogniser", device)
        text = next(whisper.transcribe([sound], whisper.detect_language([sound]))).text.strip()
    except UserError as error:
        raise UserError(f"the model needs the words of {recording.path}: {remedy}. ({error})") from error
    warnings.warn(f"Whisper hears the words {text!r} in {recording.path}. If they are wrong, {remedy}.", stacklevel=2)
    return text
