"""Answer the questions about a run's phases and transcripts that both StyleTTS2 and Kokoro ask."""

from collections.abc import Sequence

from dstts.config.schema import PhaseConfig
from dstts.data.clips import Clip
from dstts.data.survey import Survey
from dstts.text.pronunciations import is_phonemes

_SAMPLED = 100  # texts, to tell whether the transcripts are phonemes


def has_loss(phase: PhaseConfig, loss: str) -> bool:
    return loss in phase.losses and phase.losses[loss].weight > 0


def uses_slm(phase: PhaseConfig) -> bool:
    return phase.name == "slm_adversarial" or has_loss(phase, "slm_features")


def mostly_phonemes(clips: Sequence[Clip], survey: Survey) -> bool:
    sample = [clips[index] for index in survey.usable[:: max(1, len(survey.usable) // _SAMPLED)]]
    return 2 * sum(is_phonemes(clip.text, clip.language) for clip in sample) > len(sample)


def evaluate_section(clip: Clip) -> list[str]:
    recogniser = "openai/whisper-small  # downloaded once, to count the word errors; null does without"
    if is_phonemes(clip.text, clip.language):
        recogniser = "null  # It could not be compared with phonemes."
    heading = "evaluate:  # At each checkpoint the model speaks. Listen in the run's report.html."
    return [heading, f"  recogniser: {recogniser}"]
