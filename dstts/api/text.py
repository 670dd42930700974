"""The reading of text that all families share, and the text of a recording to imitate."""

import warnings

import torch

from dstts import files
from dstts.audio.files import AudioFile
from dstts.data.cache import TextMemo
from dstts.errors import UserError
from dstts.text import spoken, version
from dstts.text.phonemes import can_phonemize, espeak_version, punctuated_ipa

__all__ = [
    "TextMemo",
    "can_phonemize",
    "espeak_version",
    "punctuated_ipa",
    "spoken",
    "transcript_of",
    "version",
]

RECOGNISER = "openai/whisper-small"


def transcript_of(recording: AudioFile, device: torch.device) -> str:
    """Its dataset's, or that of the .txt file beside it, or else what Whisper hears."""
    beside = recording.path.with_suffix(".txt")
    if recording.transcript or beside.is_file():
        return recording.transcript or " ".join(files.read_lines(beside))
    from dstts.nn.whisper import SAMPLE_RATE, Whisper  # It takes seconds to import.

    sound = recording.read(SAMPLE_RATE)
    try:
        whisper = Whisper(RECOGNISER, "the recogniser", device)
        text = next(whisper.transcribe([sound], whisper.detect_language([sound]))).text.strip()
    except UserError as error:
        raise UserError(
            f"the model needs the words of {recording.path}. Write them into {beside}. ({error})"
        ) from error
    warnings.warn(f"Whisper hears {text!r} in {recording.path}. If that is wrong, write {beside}.", stacklevel=2)
    return text
