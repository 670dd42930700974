"""Inspect a run's phases and transcripts for the recipes of StyleTTS2 and Kokoro."""

from collections.abc import Sequence

from dstts.config.schema import PhaseConfig
from dstts.data.clips import Clip
from dstts.data.survey import Survey
from dstts.text.pronunciations import is_phonemes

_SAMPLED = 100  # This many transcripts are inspected to decide whether a dataset is in phonemes.


def has_loss(phase: PhaseConfig, loss: str) -> bool:
    """Return whether a phase gives the named loss a positive weight."""
    return loss in phase.losses and phase.losses[loss].weight > 0


def uses_slm(phase: PhaseConfig) -> bool:
    """Return whether a phase needs the speech language model (SLM) discriminator."""
    return phase.name == "slm_adversarial" or has_loss(phase, "slm_features")


def mostly_phonemes(clips: Sequence[Clip], survey: Survey) -> bool:
    """Return whether more than half of a sample of the transcripts are written in phonemes rather than words."""
    sample = [clips[index] for index in survey.usable[:: max(1, len(survey.usable) // _SAMPLED)]]
    return 2 * sum(is_phonemes(clip.text, clip.language) for clip in sample) > len(sample)
