"""Define and validate the config keys that all families share. docs/configuration.md explains each key."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from pydantic_core import to_json

from dstts.config.data import Data
from dstts.config.evaluation import Evaluate, Trackers
from dstts.config.values import AbsolutePath, Fraction, Names, Probability, Section, number_or_auto, shorthand_for
from dstts.errors import ConfigError, Key, dotted, suggest

FORMAT_VERSION = 1
DEFAULT_FAMILY = "xtts"
EVERY_COMPONENT = "*"
NO_BEST = "none"
_PATH_KEYS: dict[Key, str] = {("model",): "base", ("data",): "train"}

S = TypeVar("S", bound=Section)


class BatchSize(Section):
    """Define the size of the global batch, in seconds of audio or in clips, and how it is split up."""

    seconds: PositiveFloat | None = None
    clips: PositiveInt | None = None
    micro_seconds: Annotated[PositiveFloat | Literal["auto"] | None, number_or_auto("a number above 0")] = None
    shares: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _one_measure(self) -> Self:
        if self.seconds and self.clips:
            raise ValueError("give `seconds` or `clips`, not both")
        return self

    @property
    def given_micro_seconds(self) -> float | None:
        """Return the micro-batch size in seconds, or None if dstts has to measure what fits on the GPU."""
        return None if self.micro_seconds == "auto" else self.micro_seconds

    def over(self, default: "BatchSize") -> "BatchSize":
        """Return these batch settings with each missing value taken from `default`."""
        size = self if self.seconds or self.clips else default
        update = {"micro_seconds": self.micro_seconds or default.micro_seconds, "shares": self.shares or default.shares}
        return size.model_copy(update=update)


class Save(Section):
    every: PositiveInt = 500
    epochs: PositiveFloat | None = None
    minutes: PositiveFloat = 30
    keep: PositiveInt = 3
    best: str | None = None  # If this is None, the family chooses the metric.
    deepspeed: Literal["last", "always", "never"] = "last"
    check_space: bool = True

    @property
    def keeps_best(self) -> bool:
        return self.best not in (None, NO_BEST)


class Timeouts(Section):
    step: Annotated[float, Field(ge=2)] = 300
    other: Annotated[float, Field(ge=2)] = 3600


class OptimizerConfig(Section):
    betas: tuple[Probability, Probability] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.01


class RateSchedule(Section):
    kind: Literal["constant", "linear", "cosine", "noam"] = "constant"
    warmup: NonNegativeInt = 0
    hold: Fraction = 0.0
    floor: Fraction = 0.0


class LossWeight(Section):
    weight: NonNegativeFloat = 1.0
    start: NonNegativeInt = 0
    warmup: NonNegativeInt = 0


class PhaseConfig(Section):
    """Define the keys of a training phase. A family adds keys of its own in a subclass."""

    name: str
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    lr: Annotated[dict[str, NonNegativeFloat], shorthand_for(EVERY_COMPONENT)] = {}
    schedule: Annotated[RateSchedule, shorthand_for("kind")] = RateSchedule()
    losses: dict[str, Annotated[LossWeight, shorthand_for("weight")]] = {}
    clip_norm: Annotated[dict[str, NonNegativeFloat], shorthand_for(EVERY_COMPONENT)] = {}
    batch: BatchSize = BatchSize()
    freeze: Names = ()
    unfreeze: Names = ()

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give `steps` or `epochs`, not both")
        return self


class AnyPhase(PhaseConfig):
    """Hold a training phase of any family. Its extra keys are validated when the family's defaults are applied."""

    model_config = ConfigDict(extra="allow")

    def settings(self, schema: type[S]) -> S:
        """Return the phase as the family's subclass of `PhaseConfig`, for typed access to the family's keys."""
        return validate_cached(schema, self.model_dump(include=set(schema.model_fields)), ("phases", self.name))


class Config(Section):
    """Hold a run's whole configuration. `settings` gives typed access to the family's `model` section."""

    format_version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    family: str = DEFAULT_FAMILY
    model: dict[str, Any] = {}
    data: Data
    run_dir: AbsolutePath = Path("checkpoints/run")
    start_from: AbsolutePath | None = None
    seed: NonNegativeInt = 0
    deepspeed: str = "zero2"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    activation_checkpointing: bool = False
    compile: bool = False
    batch: BatchSize = BatchSize()
    optimizers: dict[str, OptimizerConfig] = {}
    save: Save = Save()
    evaluate: Evaluate = Evaluate()
    report: bool = True
    trackers: Trackers = Trackers()
    trial: bool = True
    timeouts: Timeouts = Timeouts()
    phases: Annotated[tuple[AnyPhase, ...], Field(min_length=1)] | None = None
    _notes: tuple[str, ...] = PrivateAttr(())

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_format(cls, tree: Any) -> Any:
        """Refuse a config for a newer dstts first, because validating its keys would only report unknown ones."""
        version = tree.get("format_version") if isinstance(tree, Mapping) else None
        if isinstance(version, str) and version.isdecimal() and int(version) > FORMAT_VERSION:
            raise ConfigError(("format_version",), f"this dstts reads up to version {FORMAT_VERSION}. Upgrade dstts.")
        return tree

    @property
    def notes(self) -> tuple[str, ...]:
        """Return the warnings from reading the config file, such as settings that could not be converted."""
        return self._notes

    def settings(self, schema: type[S]) -> S:
        """Return the `model` section as an instance of the family's settings class."""
        return validate_cached(schema, self.model, ("model",))

    def with_notes(self, *notes: str) -> Self:
        copy = self.model_copy()
        copy._notes += notes
        return copy

    def auto_or(self, seconds: float) -> float | Literal["auto"]:
        """Return a default for `batch.micro_seconds`: "auto" if trial steps are enabled, or else the given size.

        Trial steps measure what fits in memory. Returning "auto" in both cases would run them although the user has
        turned them off.
        """
        return "auto" if self.trial else seconds

    @property
    def phase_list(self) -> tuple[AnyPhase, ...]:
        """Return the training phases of a config that has been completed with its family's defaults."""
        assert self.phases is not None, "the config has not been completed with its family's defaults"
        return self.phases


def validate_settings(schema: type[S], tree: Any, at: Key = ()) -> S:
    """Validate a tree against a schema, and raise the first problem as a readable `ConfigError`.

    `at` is the key at which the tree stands in the config.
    """
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        # A misspelt key is reported as both unknown and missing. The first of these is more helpful.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = problem["loc"]
        match problem["type"]:
            case "extra_forbidden":
                message = f"unknown key. {_suggest_key(str(where[-1]), schema, where[:-1])}"
            case "missing":
                message = "this key is required. Add it."
            case "value_error":
                message = f"{problem['ctx']['error']}."
            case "model_type" | "dict_type":
                message = not_a_section((*at, *where), problem["input"])
            case "string_pattern_mismatch" if not problem["input"].strip():
                message = "it is empty."
            case "tuple_type":
                message = f"expected a list, not {problem['input']!r}."
            case _:
                message = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r}."
        raise ConfigError((*at, *(part for part in where if part != EVERY_COMPONENT)), message) from error


def validate_cached(schema: type[S], tree: Mapping[str, Any], at: Key = ()) -> S:
    """Validate a tree once, and return the same object for every later tree with the same content.

    The cache is keyed by content and is kept outside the configs, so copying, pickling, comparing or changing a config
    cannot produce a stale result. Callers share the result and must not modify it.
    """
    return _validate_json(schema, to_json(tree), at)


@lru_cache(maxsize=64)
def _validate_json(schema: type[Section], content: bytes, at: Key) -> Any:
    return validate_settings(schema, json.loads(content), at)


def not_a_section(key: Key, value: object) -> str:
    """Return the error message for a single value that stands where a config section is expected."""
    message = f"expected a section of `key: value` pairs, not {value!r}."
    if isinstance(value, str) and value and key in _PATH_KEYS:
        message += f" Write `{_PATH_KEYS[key]}: {value}` on an indented line under `{key[0]}:`."
    return message


def _suggest_key(wrong: str, schema: type[Section], where: Key) -> str:
    """Return a hint for an unknown key: the nested section where it belongs, or else the most similar key."""
    section = _section_at(schema, where)
    if places := [dotted((*where, key)) for key in _keys_under(section) if key.endswith(f".{wrong}")]:
        return f"Did you mean {' or '.join(map(repr, places[:4]))}?"
    return suggest(wrong, section.model_fields)


def _keys_under(section: type[Section]) -> Iterator[str]:
    """Yield the dotted names of all keys in a schema, including those of its nested sections."""
    for name, field in section.model_fields.items():
        yield name
        if inner := _section_in(field.annotation):
            item = ".NAME" if name in ("phases", "optimizers", "losses") else ""
            yield from (f"{name}{item}.{key}" for key in _keys_under(inner))


def _section_at(schema: type[Section], where: Key) -> type[Section]:
    """Return the schema of the nested section at a pydantic error location."""
    parts = iter(where)
    for part in parts:
        annotation = schema.model_fields[str(part)].annotation
        if inner := _section_in(annotation):
            if annotation not in (inner, inner | None):
                next(parts)  # Skip the list index or the mapping key.
            schema = inner
    return schema


def _section_in(annotation: Any) -> type[Section] | None:
    """Return the first `Section` class that appears in a type annotation, if there is one."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def merge_settings(default: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two nested dicts recursively. Values in `given` replace those in `default`."""
    merged = dict(default)
    for key, value in given.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge_settings(merged[key], value) if both_sections else value
    return merged
