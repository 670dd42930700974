"""Provide the defaults of a StyleTTS2 config, and the config that `dstts init` writes."""

import math
from collections.abc import Sequence
from typing import Any

from dstts.api import (
    BatchSize,
    Clip,
    Config,
    ConfigError,
    Defaults,
    FirstConfig,
    InitOptions,
    OptimizerConfig,
    PhaseConfig,
    text,
)
from dstts.families.styletts2 import bases, networks, phases
from dstts.families.styletts2.config import Settings

_FIRST_STAGE = phases.PHASES[:2]
_SECOND_STAGE = phases.PHASES[2:]
_TRAINABLE = (*networks.ACOUSTIC, "text_aligner", *networks.PROSODIC, "diffusion", "discriminators", "slm")
_WEIGHTS = {"mel": 5.0, "duration_ce": 20.0}
_EPOCHS = dict(zip(phases.PHASES, (50, 150, 20, 30, 50), strict=True))
_FINE_TUNING_EPOCHS = _EPOCHS | dict(zip(_SECOND_STAGE, (10, 20, 20), strict=True))
_SMALL_STEPS = dict(zip(phases.PHASES, (3000, 100, 1000, 300, 20), strict=True))
_CLIPS = 8  # This is the batch size for fine-tuning.


def defaults(config: Config, settings: Settings) -> Defaults:
    small = settings.preset in ("tiny", "small")
    fine_tune = settings.training.fine_tune
    recipe = _SECOND_STAGE if settings.base else phases.PHASES
    first = config.phases[0].name if config.phases else recipe[0]
    return Defaults(
        model=settings,
        compiles=True,
        batch=BatchSize(clips=_CLIPS if small or fine_tune else 16, micro_seconds=config.auto_or(60 if small else 15)),
        optimizers={name: _optimizer(name, small, first in _FIRST_STAGE) for name in _TRAINABLE},
        phases={name: _phase(name, settings, small) for name in phases.PHASES},
        recipe=tuple({"name": name} for name in recipe),
        # The mel losses of the two stages are not comparable, and only a second-stage model can generate speech.
        best="mel" if fine_tune and first in _SECOND_STAGE else "duration",
        check=_check,
    )


def _optimizer(name: str, small: bool, from_first_stage: bool) -> OptimizerConfig:
    """Return the AdamW settings that upstream StyleTTS2 effectively trains a component with.

    Upstream never steps its learning rate scheduler, but building that scheduler changes Adam's first beta.
    """
    # Some gradients of a small model are pure rounding noise, which an epsilon of 1e-9 would turn into full steps.
    eps = 1e-6 if small else 1e-9
    if name == "bert":
        return OptimizerConfig(betas=(0.9, 0.99), eps=eps, weight_decay=0.01)
    without_momentum = name in ("decoder", "style_encoder") and not from_first_stage
    return OptimizerConfig(betas=(0.0 if without_momentum else 0.85, 0.99), eps=eps, weight_decay=1e-4)


def _phase(name: str, settings: Settings, small: bool) -> PhaseConfig:
    trained = phases.trained_in(name, settings)
    keys: dict[str, Any] = {"losses": {loss: _WEIGHTS.get(loss, 1.0) for loss in phases.losses_of(name, settings)}}
    if small:
        rate = {"stage1": 3e-3, "stage2": 3e-3, "diffusion": 1e-3}.get(name, 1e-4)
        schedule = {"kind": "linear", "warmup": 20, "hold": 0.5, "floor": 0.05}
        keys |= {"steps": _SMALL_STEPS[name], "lr": dict.fromkeys(trained, rate), "schedule": schedule}
    else:
        low_rate = (
            ("bert", "decoder", "style_encoder")
            if name in _SECOND_STAGE and not settings.training.fine_tune
            else ("bert",)
        )
        rates = {component: 1e-5 if component in low_rate else 1e-4 for component in trained}
        keys |= {"epochs": (_FINE_TUNING_EPOCHS if settings.training.fine_tune else _EPOCHS)[name], "lr": rates}
    return PhaseConfig.model_validate({"name": name} | keys)


def _check(config: Config) -> None:
    settings = config.settings(Settings)
    first = config.phase_list[0].name
    if first in _SECOND_STAGE and not (settings.base or config.start_from or settings.training.fine_tune):
        raise ConfigError(
            ("phases", 0, "name"),
            f"{first} builds on the decoder of stage 1. Put a stage1 phase before it, or give model.base.",
        )


def first_config(options: InitOptions, clips: Sequence[Clip]) -> FirstConfig:
    hours = sum(clip.audio.seconds for clip in clips) / 3600
    epochs = max(5, round(50 / max(1.0, hours) ** 0.4))  # Upstream recommends 50 epochs for an hour of speech.
    in_phonemes = text.is_phonemes(clips[0].text, clips[0].language)
    comments = {
        "model.adversarial": "These texts need no recordings, and are used in the last phase.",
        "phases.0": "Train the prediction of durations, pitch and energy.",
        "phases.1": "Also train the style diffusion.",
        "phases.2": "Also train against a speech language model discriminator.",
    }
    if in_phonemes:
        comments["evaluate.recogniser"] = "A recogniser's words could not be compared with phoneme transcripts."
    return FirstConfig(
        values={
            "model": {
                "base": bases.BASES.settings({"base": options.required_base()}).base,
                "adversarial": {"texts": "Data/OOD_texts.txt"},
            },
            "batch": {"clips": _CLIPS, "micro_seconds": "auto"},
            "save": {"every": min(1000, max(10, math.ceil(epochs * len(clips) / _CLIPS) // 10)), "keep": 5},
            "evaluate": {"recogniser": None if in_phonemes else "openai/whisper-small"},
            "phases": [
                {"name": "stage2", "epochs": epochs // 5},
                {"name": "diffusion", "epochs": 2 * epochs // 5},
                {"name": "slm_adversarial", "epochs": 2 * epochs // 5},
            ],
        },
        comments=comments,
        disabled=["model.adversarial"],
    )
