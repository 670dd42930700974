"""Complete a user's config with the defaults of its family."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from dstts.config.evaluation import ERROR_RATES, NO_MODEL, SCORES, SIMILARITIES, Evaluate
from dstts.config.schema import (
    EVERY_COMPONENT,
    NO_BEST,
    AnyPhase,
    BatchSize,
    Config,
    OptimizerConfig,
    PhaseConfig,
    merge_settings,
    validate_settings,
)
from dstts.config.values import Section
from dstts.errors import ConfigError, Key, suggest


@dataclass(frozen=True)
class Defaults:
    """Hold a family's default values for everything that a user's config may leave out."""

    model: Section  # This is the complete `model` section.
    batch: BatchSize
    optimizers: Mapping[str, OptimizerConfig]  # There is one for each trainable component.
    # There is one for each kind of phase. Its `losses` name every loss term. Its `lr` names every component that it can
    # train, or is one number if it trains them all.
    phases: Mapping[str, PhaseConfig]
    best: str  # This validation loss, or sum of losses, selects the best checkpoint.
    # These phases run if the config lists none. By default, each kind of phase runs once.
    recipe: tuple[Mapping[str, Any], ...] = ()
    compiles: bool = False
    check: Callable[[Config], None] = lambda config: None  # This raises if a completed config cannot work.

    @property
    def listed(self) -> list[dict[str, Any]]:
        """Return the family's default phases in the form in which a config file would list them."""
        return [deepcopy(dict(phase)) for phase in self.recipe] or [{"name": name} for name in self.phases]


def complete(config: Config, defaults: Defaults) -> Config:
    """Fill in every value that a config leaves out from the family's defaults, and check the result."""
    _check_names(config.optimizers, defaults.optimizers, ("optimizers",), "component")
    optimizers = {
        name: default.model_copy(update=_given(config.optimizers[name])) if name in config.optimizers else default
        for name, default in defaults.optimizers.items()
    }
    listed = config.phases or tuple(map(AnyPhase.model_validate, defaults.listed))
    phases = tuple(_complete_phase(phase, defaults, ("phases", index)) for index, phase in enumerate(listed))
    save = config.save.model_copy(update={"best": config.save.best or defaults.best})
    _check_best(save.best or NO_BEST, config.evaluate, defaults)
    if config.compile and not defaults.compiles:
        raise ConfigError(("compile",), f"{config.family} has nothing that is compiled. Remove this key.")
    completed = {
        "model": defaults.model.model_dump(mode="json"),
        "batch": config.batch.over(defaults.batch),
        "optimizers": optimizers,
        "phases": phases,
        "save": save,
    }
    config = config.model_copy(update=completed)
    defaults.check(config)
    return config


def _check_best(best: str, evaluate: Evaluate, defaults: Defaults) -> None:
    """Check that `save.best` names a metric that the run measures."""
    known = dict.fromkeys([*(name for phase in defaults.phases.values() for name in phase.losses), *SCORES, NO_BEST])
    terms = best.split("+")
    for term in terms:
        if term not in known:
            raise ConfigError(("save", "best"), f"unknown loss or score '{term}'. {suggest(term, known)}")
        if term in (*SCORES, NO_BEST) and len(terms) > 1:
            raise ConfigError(("save", "best"), f"only losses can be added up, and '{term}' is not a loss.")
    if best in SCORES and not evaluate.speak:
        raise ConfigError(("save", "best"), f"'{best}' is measured on speech, and evaluate.speak is off.")
    if best in ERROR_RATES and not evaluate.recogniser:
        raise ConfigError(("save", "best"), f"'{best}' needs evaluate.recogniser, such as openai/whisper-small.")
    if best in SIMILARITIES and evaluate.speaker_model == NO_MODEL:
        raise ConfigError(("save", "best"), f"'{best}' needs a speaker model, and evaluate.speaker_model is `none`.")
    if best == "naturalness" and not evaluate.naturalness:
        raise ConfigError(("save", "best"), "'naturalness' is not measured, since evaluate.naturalness is off.")
    if best == NO_BEST and evaluate.patience:
        raise ConfigError(
            ("evaluate", "patience"), "early stopping waits for a new best checkpoint, so save.best cannot be `none`."
        )


def _complete_phase(phase: AnyPhase, defaults: Defaults, at: Key) -> AnyPhase:
    """Merge one phase of the user's config over the family's default phase of the same name."""
    if phase.name not in defaults.phases:
        raise ConfigError((*at, "name"), f"unknown phase '{phase.name}'. {suggest(phase.name, defaults.phases)}")
    default = defaults.phases[phase.name]
    _check_names(phase.losses, default.losses, (*at, "losses"), f"loss in the {phase.name} phase")
    for key in ("freeze", "unfreeze"):
        for index, pattern in enumerate(getattr(phase, key)):
            component = pattern.split(".")[0]
            if component not in defaults.optimizers:
                problem = f"unknown component '{component}'. {suggest(component, defaults.optimizers)}"
                raise ConfigError((*at, key, index), problem)

    blank = {key for key, value in (phase.model_extra or {}).items() if value is None}
    given = {key: value for key, value in _given(phase).items() if key not in blank}
    trained = _by_component(default.lr, defaults.optimizers)
    for key in ("lr", "clip_norm"):
        values = _by_component(given.get(key, {}), trained)
        _check_names(values, trained, (*at, key), f"component in the {phase.name} phase")
        given[key] = _by_component(getattr(default, key), trained) | values
    if given.get("schedule", {}).get("kind") == "constant":
        given["schedule"].setdefault("warmup", 0)
    if not (phase.steps or phase.epochs):
        given |= {"steps": default.steps, "epochs": default.epochs}
    inherited = default.model_dump(exclude={"lr", "clip_norm"}) | {"steps": None, "epochs": None}
    merged = validate_settings(type(default), merge_settings(inherited, given), at)
    return AnyPhase.model_validate(merged.model_dump())


def _by_component(values: Mapping[str, float], components: Iterable[str]) -> dict[str, float]:
    """Expand a setting that was given as one number for all components into a number for each component."""
    shared = dict.fromkeys(components, values[EVERY_COMPONENT]) if EVERY_COMPONENT in values else {}
    return shared | {name: value for name, value in values.items() if name != EVERY_COMPONENT}


def _given(section: PhaseConfig | OptimizerConfig) -> dict[str, Any]:
    """Return only the keys that the user has set explicitly in a section."""
    return section.model_dump(exclude_unset=True)


def _check_names(names: Iterable[str], known: Mapping[str, Any], at: Key, what: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError((*at, name), f"unknown {what}. {suggest(name, known)}")
