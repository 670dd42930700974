"""Export the text normalisation and phonemization that all families share, and helpers for error messages."""

import warnings

import torch

from dstts.audio.files import ENDINGS, AudioFile
from dstts.data.cache import TextMemo, text_key
from dstts.errors import UserError, first_line, short_list, short_symbol_list, suggest
from dstts.text import spoken, version
from dstts.text.english import Wording, s_ending
from dstts.text.inline import respelt
from dstts.text.languages import SPOKEN_LANGUAGES, base_language, primary_language
from dstts.text.markup import normalise_unicode
from dstts.text.phonemes import can_phonemize, espeak_version, ipa, punctuated_ipa
from dstts.text.pronunciations import Span, as_written, is_phonemes, phonemes_around, spoken_spans
from dstts.text.readability import Readability
from dstts.text.sentences import split_sentences
from dstts.text.sounds import is_nonword, with_usual_spelling

__all__ = [
    "SPOKEN_LANGUAGES",
    "Readability",
    "Span",
    "TextMemo",
    "Wording",
    "as_written",
    "base_language",
    "can_phonemize",
    "espeak_version",
    "first_line",
    "ipa",
    "is_nonword",
    "is_phonemes",
    "normalise_unicode",
    "phonemes_around",
    "primary_language",
    "punctuated_ipa",
    "s_ending",
    "short_list",
    "short_symbol_list",
    "split_sentences",
    "spoken",
    "spoken_spans",
    "suggest",
    "text_key",
    "transcript_of",
    "version",
    "with_usual_spelling",
]

RECOGNISER = "openai/whisper-small"


def transcript_of(recording: AudioFile, device: torch.device) -> str:
    """Return a recording's transcript: from its dataset, from the .txt file beside it, or else from Whisper."""
    if known := recording.known_transcript():
        return as_written(respelt(known))
    from dstts.nn.whisper import SAMPLE_RATE, Whisper  # It takes seconds to import.

    sound = recording.read(SAMPLE_RATE)
    remedy = "give them to `clone` as `transcript`"
    if recording.path.suffix.lower() in ENDINGS:
        remedy = f"write them into {recording.path.with_suffix('.txt')}"
    try:
        whisper = Whisper(RECOGNISER, "the recogniser", device)
        text = next(whisper.transcribe([sound], whisper.detect_language([sound]))).text.strip()
    except UserError as error:
        raise UserError(f"the model needs the words of {recording.path}: {remedy}. ({error})") from error
    warnings.warn(f"Whisper hears the words {text!r} in {recording.path}. If they are wrong, {remedy}.", stacklevel=2)
    return text
