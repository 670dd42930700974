"""What a StyleTTS2 config gets for the keys that it leaves out, and which configs cannot work."""

from collections.abc import Mapping
from typing import Any

from dstts.config.defaults import Defaults
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig
from dstts.errors import ConfigError
from dstts.families.styletts2.bases import model_settings
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks.model import ACOUSTIC, PROSODIC
from dstts.families.styletts2.switches import PHASES, losses_of, trained_in

_FIRST_STAGE, _SECOND_STAGE = PHASES[:2], PHASES[2:]
_TRAINABLE = (*ACOUSTIC, "text_aligner", *PROSODIC, "diffusion", "discriminators", "slm")
_WEIGHTS = {"mel": 5.0, "duration_ce": 20.0}
_EPOCHS = dict(zip(PHASES, (50, 150, 20, 30, 50), strict=True))
_FINE_TUNING_EPOCHS = _EPOCHS | dict(zip(_SECOND_STAGE, (10, 20, 20), strict=True))
_SMALL_STEPS = dict(zip(PHASES, (3000, 100, 1000, 300, 20), strict=True))


def defaults(config: Config, resumed: Mapping[str, Any] | None) -> Defaults:
    settings = model_settings(config.model, resumed)
    small, fine_tune = settings.preset in ("tiny", "small"), settings.training.fine_tune
    recipe = _SECOND_STAGE if settings.base else PHASES
    first = config.phases[0].name if config.phases else recipe[0]
    return Defaults(
        model=settings,
        batch=BatchSize(clips=8 if small or fine_tune else 16, micro_seconds=60 if small else 15),
        optimizers={name: _optimizer(name, small, first in _FIRST_STAGE) for name in _TRAINABLE},
        phases={name: _phase(name, settings, small) for name in PHASES},
        recipe=tuple({"name": name} for name in recipe),
        # The mel losses of the two stages cannot be compared, and only the second can speak.
        best="mel" if fine_tune and first in _SECOND_STAGE else "duration",
    )


def _optimizer(name: str, small: bool, from_first_stage: bool) -> OptimizerConfig:
    """As the original really runs: its rate scheduler is never stepped, but building it sets the first beta."""
    # A small model has gradients that are pure rounding, which that epsilon would blow up into steps.
    eps = 1e-6 if small else 1e-9
    if name == "bert":
        return OptimizerConfig(betas=(0.9, 0.99), eps=eps, weight_decay=0.01)
    without_momentum = name in ("decoder", "style_encoder") and not from_first_stage
    return OptimizerConfig(betas=(0.0 if without_momentum else 0.85, 0.99), eps=eps, weight_decay=1e-4)


def _phase(name: str, settings: Settings, small: bool) -> PhaseConfig:
    trained, fine_tune = trained_in(name, settings), settings.training.fine_tune
    keys: dict[str, Any] = {"losses": {loss: _WEIGHTS.get(loss, 1.0) for loss in losses_of(name, settings)}}
    if small:
        rate = {"stage1": 3e-3, "stage2": 3e-3, "diffusion": 1e-3}.get(name, 1e-4)
        schedule = {"kind": "linear", "warmup": 20, "hold": 0.5, "floor": 0.05}
        keys |= {"steps": _SMALL_STEPS[name], "lr": dict.fromkeys(trained, rate), "schedule": schedule}
    else:
        gentle = ("bert", "decoder", "style_encoder") if name in _SECOND_STAGE and not fine_tune else ("bert",)
        rates = {component: 1e-5 if component in gentle else 1e-4 for component in trained}
        keys |= {"epochs": (_FINE_TUNING_EPOCHS if fine_tune else _EPOCHS)[name], "lr": rates}
    return PhaseConfig.model_validate({"name": name} | keys)


def check(config: Config) -> None:
    settings, first = Settings.model_validate(config.model), config.phase_list[0].name
    if first in _SECOND_STAGE and not (settings.base or config.start_from or settings.training.fine_tune):
        raise ConfigError(
            ("phases", 0, "name"),
            f"{first} builds on the decoder of stage 1. Put a stage1 phase before it, or give model.base.",
        )
