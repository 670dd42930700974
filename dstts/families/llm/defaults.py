"""What a config gets for the keys that it leaves out, and what `dstts init` writes."""

import json
import math
from collections.abc import Sequence

import torch

from dstts import api
from dstts.api.files import located
from dstts.api.lm import MIMI, causal_lm
from dstts.families.llm.bases import BASES
from dstts.families.llm.config import Settings

LARGE = 400_000_000  # parameters. From here on, `init` keeps only one checkpoint of a full fine-tuning, to save disk.
_LEARNING_TO_SPEAK = 5e-4


def defaults(config: api.Config, settings: Settings) -> api.Defaults:
    if settings.preset:
        length = {"steps": 1000}
        lr = 3e-3
        seconds = 40
    else:
        length = {"epochs": 3}
        lr = 2e-4 if settings.lora else 5e-5
        seconds = 120
    phase = {"name": "train", "lr": {"lm": lr}, "clip_norm": {"lm": 1.0}, "losses": {"tokens": 1}}
    schedule = {"kind": "linear", "warmup": 20, "hold": 0.5, "floor": 0.05}
    return api.Defaults(
        model=settings,
        batch=api.BatchSize(seconds=seconds, micro_seconds=config.auto_or(30)),
        optimizers={"lm": api.OptimizerConfig(betas=(0.9, 0.95))},
        phases={"train": api.PhaseConfig.model_validate(phase | length | {"schedule": schedule})},
        best="tokens",
    )


def first_config(options: api.InitOptions, clips: Sequence[api.Clip], lora: bool | None = None) -> str:
    location = located(options.required_base())
    base = BASES.describe(location)
    minutes = sum(clip.audio.seconds for clip in clips) / 60
    with torch.device("meta"):
        parameters = causal_lm(base.config["architecture"]).num_parameters()
    # From 30 s for ten minutes to 1,600 s for a thousand hours.
    seconds = min(1600, 10 * round(3 * math.sqrt(max(1.0, minutes / 10))))
    epochs = 3 if base.speaks else 10
    steps = math.ceil(epochs * minutes * 60 / seconds)
    large = parameters >= LARGE
    rate = "" if base.speaks else f", lr: {_LEARNING_TO_SPEAK}"
    lines = [
        f"# {len(clips)} clips, {minutes:.1f} minutes. The batch and the epochs are starting points for that size.",
        "family: llm",
        "model:",
        f"  base: {json.dumps(location, ensure_ascii=False)}  # {parameters / 1e9:.2g} billion parameters",
        None if base.speaks else f"  codec: {MIMI}  # The base does not speak yet. That takes hours of speech.",
        f"  {'' if lora else '# '}lora: {{rank: 16}}  # train small adapters, not the whole model",
        *options.data_and_folder(),
        "batch:",
        f"  seconds: {seconds}  # audio per optimizer step, over all GPUs together",
        "  micro_seconds: auto  # the most in one forward pass on one GPU; auto is what fits",
        f"save: {{every: {min(1000, max(10, steps // 5))}, keep: {1 if large and not lora else 3}}}",
        "evaluate:  # At each checkpoint the model speaks. Listen in the run's report.html.",
        "  recogniser: openai/whisper-small  # downloaded once, to count the word errors; null does without",
        "phases:",
        f"  - {{name: train, epochs: {epochs}{rate}}}  # about {steps} steps",
    ]
    return "".join(f"{line}\n" for line in lines if line)
