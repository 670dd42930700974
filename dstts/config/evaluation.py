"""Define the config's `evaluate` and `trackers` sections, which docs/configuration.md explains."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from dstts.config.values import AbsolutePath, Language, Section, one_or_many, shorthand_for

ERROR_RATES = ("wer", "cer", "skipped", "inserted")  # These metrics need a speech recogniser.
SIMILARITIES = ("similarity", "unseen_similarity")
RATINGS = (*SIMILARITIES, "naturalness")  # These metrics are not fractions, and higher is better.
SCORES = (*ERROR_RATES, "runaway", *RATINGS)
NO_MODEL = "none"

Text = Annotated[str, Field(pattern=r"\S")]


class Sentence(Section):
    text: Text
    speaker: Text | None = None
    language: Language | None = None


class Evaluate(Section):
    speak: bool = True
    every: PositiveInt | None = None  # If this is None, samples are generated at every validation.
    clips: PositiveInt = 16
    sentences: Annotated[tuple[Annotated[Sentence, shorthand_for("text")], ...], one_or_many] = ()
    voices: Annotated[tuple[AbsolutePath, ...], one_or_many] = ()
    recogniser: Text | None = None
    digits_only: bool = False
    speaker_model: Text | None = None  # None selects Resemblyzer, and NO_MODEL turns speaker similarity off.
    naturalness: bool = True
    ranked_clips: NonNegativeInt = 1000
    patience: PositiveInt | None = None
    on_cpu: bool = False


class Wandb(Section):
    project: Text = "dstts"
    entity: Text | None = None
    name: Text | None = None  # The default is the name of the run's folder.
    tags: Annotated[tuple[Text, ...], one_or_many] = ()
    offline: bool = False


def _switch_or_project(value: Any) -> Any:
    """Interpret a single value under `trackers.wandb` as on, off or a project name."""
    if not isinstance(value, str | bool):
        return value
    switches: dict[str, Any] = {key: {} for key in ("true", "yes", "on")} | dict.fromkeys(("false", "no", "off"))
    return switches.get(str(value).lower(), {"project": value})


class Trackers(Section):
    wandb: Annotated[Wandb | None, BeforeValidator(_switch_or_project)] = None
    tensorboard: bool = False
