"""What a StyleTTS2 config gets for the keys that it leaves out, and the config that `dstts init` writes."""

import math
from collections.abc import Sequence
from typing import Any

from dstts.api.family import InitOptions, quoted
from dstts.config.defaults import Defaults
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig
from dstts.data.clips import Clip
from dstts.errors import ConfigError
from dstts.families.styletts2.bases import BASES
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import ACOUSTIC, PROSODIC
from dstts.families.styletts2.phases import PHASES, losses_of, trained_in
from dstts.nn.styletts.training import evaluate_section

_FIRST_STAGE = PHASES[:2]
_SECOND_STAGE = PHASES[2:]
_TRAINABLE = (*ACOUSTIC, "text_aligner", *PROSODIC, "diffusion", "discriminators", "slm")
_WEIGHTS = {"mel": 5.0, "duration_ce": 20.0}
_EPOCHS = dict(zip(PHASES, (50, 150, 20, 30, 50), strict=True))
_FINE_TUNING_EPOCHS = _EPOCHS | dict(zip(_SECOND_STAGE, (10, 20, 20), strict=True))
_SMALL_STEPS = dict(zip(PHASES, (3000, 100, 1000, 300, 20), strict=True))
_CLIPS = 8  # in a step of a fine-tuning


def defaults(config: Config, settings: Settings) -> Defaults:
    small = settings.preset in ("tiny", "small")
    fine_tune = settings.training.fine_tune
    recipe = _SECOND_STAGE if settings.base else PHASES
    first = config.phases[0].name if config.phases else recipe[0]
    return Defaults(
        model=settings,
        batch=BatchSize(clips=_CLIPS if small or fine_tune else 16, micro_seconds=config.auto_or(60 if small else 15)),
        optimizers={name: _optimizer(name, small, first in _FIRST_STAGE) for name in _TRAINABLE},
        phases={name: _phase(name, settings, small) for name in PHASES},
        recipe=tuple({"name": name} for name in recipe),
        # The mel losses of the two stages cannot be compared, and only the second can speak.
        best="mel" if fine_tune and first in _SECOND_STAGE else "duration",
        check=_check,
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
    trained = trained_in(name, settings)
    fine_tune = settings.training.fine_tune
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


def _check(config: Config) -> None:
    settings = Settings.model_validate(config.model)
    first = config.phase_list[0].name
    if first in _SECOND_STAGE and not (settings.base or config.start_from or settings.training.fine_tune):
        raise ConfigError(
            ("phases", 0, "name"),
            f"{first} builds on the decoder of stage 1. Put a stage1 phase before it, or give model.base.",
        )


def first_config(options: InitOptions, clips: Sequence[Clip]) -> str:
    settings = BASES.settings({"base": options.required_base()})
    minutes = sum(clip.audio.seconds for clip in clips) / 60
    epochs = max(5, round(50 / max(1.0, minutes / 60) ** 0.4))  # The original recommends 50 for an hour.
    lines = [
        f"# {len(clips)} clips, {minutes:.1f} minutes. The batch and the epochs are starting points for that size.",
        "family: styletts2",
        "model:",
        f"  base: {quoted(settings.base)}",
        "  # adversarial: {texts: Data/OOD_texts.txt}  # texts without recordings, for the last phase",
        *options.data_and_folder(),
        "batch:",
        f"  clips: {_CLIPS}  # per optimizer step, over all GPUs together",
        "  micro_seconds: auto  # the most in one forward pass on one GPU; auto is what fits",
        f"save: {{every: {min(1000, max(10, math.ceil(epochs * len(clips) / _CLIPS) // 10))}, keep: 5}}",
        *evaluate_section(clips[0]),
        "phases:",
        f"  - {{name: stage2, epochs: {epochs // 5}}}  # durations, pitch and energy",
        f"  - {{name: diffusion, epochs: {2 * epochs // 5}}}  # the style diffusion too",
        f"  - {{name: slm_adversarial, epochs: {2 * epochs // 5}}}  # and against a speech language model",
    ]
    return "".join(f"{line}\n" for line in lines)
