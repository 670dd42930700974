"""The `evaluate` and `trackers` sections. docs/configuration.md explains them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from dstts.config.values import Language, Place, Section, one_or_many, shorthand_for

ERROR_RATES = ("wer", "cer", "skipped", "inserted")  # They need a recogniser.
SIMILARITIES = ("similarity", "unseen_similarity")
RATINGS = (*SIMILARITIES, "naturalness")  # These are no shares, and of them more is better.
SCORES = (*ERROR_RATES, "runaway", *RATINGS)
NO_MODEL = "none"

Text = Annotated[str, Field(pattern=r"\S")]


class Sentence(Section):
    text: Text
    speaker: Text | None = None
    language: Language | None = None


class Evaluate(Section):
    speak: bool = True
    every: PositiveInt | None = None  # None: at every evaluation of the held-out losses
    clips: PositiveInt = 16
    sentences: Annotated[tuple[Annotated[Sentence, shorthand_for("text")], ...], one_or_many] = ()
    voices: Annotated[tuple[Place, ...], one_or_many] = ()
    recogniser: Text | None = None
    digits_only: bool = False
    speaker_model: Text | None = None  # None: Resemblyzer. NO_MODEL: no similarities
    naturalness: bool = True
    ranked_clips: NonNegativeInt = 1000
    patience: PositiveInt | None = None
    on_cpu: bool = False


class Wandb(Section):
    project: Text = "dstts"
    entity: Text | None = None
    name: Text | None = None  # None: that of the run's folder
    tags: Annotated[tuple[Text, ...], one_or_many] = ()
    offline: bool = False


def _switch_or_project(value: Any) -> Any:
    if not isinstance(value, str | bool):
        return value
    switches: dict[str, Any] = {key: {} for key in ("true", "yes", "on")} | dict.fromkeys(("false", "no", "off"))
    return switches.get(str(value).lower(), {"project": value})


class Trackers(Section):
    wandb: Annotated[Wandb | None, BeforeValidator(_switch_or_project)] = None
    tensorboard: bool = False
