"""Provide the default training settings of the family `llm`, and the config that `dstts init` writes for it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from dstts import api
from dstts.api.files import located
from dstts.api.lm import MIMI, causal_lm
from dstts.families.llm.bases import BASES
from dstts.families.llm.config import Settings
from dstts.families.llm.llama import PlainLlama

_LARGE_MODEL = 400_000_000  # With this many parameters, a full fine-tune keeps only one checkpoint, to save disk space.
_NEW_CODEC_LR = 5e-4  # for a base model that has no audio tokens yet


def defaults(config: api.Config, settings: Settings) -> api.Defaults:
    length = {"steps": 1000} if settings.preset else {"epochs": 3}
    fine_tuning_lr = 2e-4 if settings.lora else 5e-5
    lr = 3e-3 if settings.preset else fine_tuning_lr
    phase = {"name": "train", "lr": {"lm": lr}, "clip_norm": {"lm": 1.0}, "losses": {"tokens": 1}}
    schedule = {"kind": "linear", "warmup": 20, "hold": 0.5, "floor": 0.05}
    return api.Defaults(
        model=settings,
        batch=api.BatchSize(seconds=40 if settings.preset else 120, micro_seconds=config.auto_or(30)),
        optimizers={"lm": api.OptimizerConfig(betas=(0.9, 0.95))},
        phases={"train": api.PhaseConfig.model_validate(phase | length | {"schedule": schedule})},
        best="tokens",
        compiles=True,
    )


def _count_parameters(architecture: Mapping[str, Any]) -> int:
    if llama := PlainLlama.of(architecture):
        return sum(shape.numel() for shape in llama.shapes().values())
    with torch.device("meta"):
        return causal_lm(architecture).num_parameters()


def first_config(options: api.InitOptions, clips: Sequence[api.Clip], lora: bool | None = None) -> api.FirstConfig:
    location = located(options.required_base())
    base = BASES.describe(location)
    minutes = sum(clip.audio.seconds for clip in clips) / 60
    parameters = _count_parameters(base.config["architecture"])
    # The batch size grows from 30 s for ten minutes of data to 1,600 s for a thousand hours.
    seconds = min(1600, 10 * round(3 * math.sqrt(max(1.0, minutes / 10))))
    epochs = 3 if base.speaks else 10
    steps = math.ceil(epochs * minutes * 60 / seconds)
    return api.FirstConfig(
        values={
            "model": {"base": location, **({} if base.speaks else {"codec": MIMI}), "lora": {"rank": 16}},
            "batch": {"seconds": seconds, "micro_seconds": "auto"},
            "save": {"every": min(1000, max(10, steps // 5)), "keep": 3 if lora or parameters < _LARGE_MODEL else 1},
            "evaluate": {"recogniser": "openai/whisper-small"},
            "phases": [{"name": "train", "epochs": epochs, **({} if base.speaks else {"lr": _NEW_CODEC_LR})}],
        },
        comments={
            "model.base": f"It has {parameters / 1e9:.2g} billion parameters.",
            "model.codec": "The base model has no audio tokens, and learning them takes hours of speech.",
            "phases.0": f"This takes about {steps} steps.",
        },
        disabled=[] if lora else ["model.lora"],
    )
