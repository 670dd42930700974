"""A dstts family around any causal language model: it reads a text's bytes, and goes on with 8-bit samples.

It shows the seam, and is no way to a good voice. docs/adding-a-family.md walks through it.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchaudio.functional import mu_law_encoding
from transformers import AutoConfig, AutoModelForCausalLM

from dstts import api
from dstts.api.nn import load_tensors, named_tensors, whole_model

FIRST_SAMPLE, END = 256, 512  # Tokens: 256 bytes, 256 levels of a sample, and the end of a text or a sound.
IGNORED = -100
LONGEST_TEXT, MOST_SAMPLES = 1024, 2048  # Of a longer clip, it learns the beginning.
TINY = {"model_type": "llama", "vocab_size": END + 1, "tie_word_embeddings": True, "num_hidden_layers": 2}
TINY |= {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}


class Settings(api.ModelSettings):
    architecture: str  # the model's config.json
    sample_rate: PositiveInt = 4000


def read_transformers(folder: Path) -> api.Model:
    network = whole_model(AutoModelForCausalLM, "model.base", str(folder))
    if network.config.vocab_size <= END:
        raise api.UserError(f"{folder} has {network.config.vocab_size} tokens, and {END + 1} are needed.")
    settings = {"architecture": network.config.to_json_string()}
    return api.Model({"model": settings}, named_tensors(network), source=folder, published=True)


BASES = api.Bases(
    "byte_lm",
    Settings,
    presets={"tiny": {"architecture": json.dumps(TINY)}},
    sizes=["architecture"],
    published=api.Published(read_transformers, hub_files=["*.json", "*.safetensors"]),
)


def defaults(config: api.Config, settings: Settings) -> api.Defaults:
    phase = api.PhaseConfig.model_validate({"name": "train", "steps": 1000, "lr": {"lm": 1e-3}, "losses": {"nll": 1}})
    batch = api.BatchSize(clips=8, micro_seconds=config.auto_or(8))
    return api.Defaults(settings, batch, {"lm": api.OptimizerConfig()}, {"train": phase}, best="nll")


def prepare(config: api.Config, clips: Sequence[api.Clip], stored: api.Assets, resuming: bool) -> api.Preparation:
    rate = Settings.model_validate(config.model).sample_rate

    def rejection_reason(clip: api.Clip) -> str | None:
        size = len(clip.text.encode())
        return f"its text has {size} bytes, and at most {LONGEST_TEXT} fit." if size > LONGEST_TEXT else None

    return api.Preparation(rate, rejection_reason=rejection_reason)


def collate(clips: Sequence[api.Clip], rate: int) -> tuple[Tensor, Tensor]:
    """Tokens and targets. The padding comes last, where causal attention never looks."""
    rows, targets = [], []
    for clip in clips:
        text = torch.tensor([*clip.text.encode(), END])
        samples = clip.audio.read(rate)[:MOST_SAMPLES].clamp(-1, 1)
        sound = F.pad(FIRST_SAMPLE + mu_law_encoding(samples, 256), (0, 1), value=END)
        rows.append(torch.cat([text, sound[:-1]]))
        targets.append(F.pad(sound, (len(text) - 1, 0), value=IGNORED))
    return pad_sequence(rows, batch_first=True), pad_sequence(targets, batch_first=True, padding_value=IGNORED)


def losses(parts: api.Modules, batch: tuple[Tensor, Tensor]) -> api.Terms:
    tokens, targets = batch
    logits = parts.lm(input_ids=tokens, use_cache=False).logits
    total = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED, reduction="sum")
    return {"nll": api.Loss(total, per="targets")}


def recipe(config: api.Config, assets: api.Assets, dataset: api.Dataset) -> api.Recipe:
    settings = Settings.model_validate(config.model)
    rate, clips = settings.sample_rate, dataset.clips

    def build() -> nn.Module:
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(settings.architecture)))

    def load_pretrained(network: nn.Module) -> None:
        if settings.base:
            load_tensors(network, BASES.read(settings.base).weights, settings.base)

    def plan(draws: Sequence[api.Draw], shared: api.Randomness, features: api.Features) -> api.Plan:
        targets = sum(min(clips[draw.clip].audio.samples(rate), MOST_SAMPLES) + 1 for draw in draws)
        return api.Plan({"targets": targets}, lambda own: collate([clips[draw.clip] for draw in own], rate))

    adamw = api.OptimizerSpec(torch.optim.AdamW, config.optimizers["lm"].model_dump())
    identity = {"model": settings.model_dump()}
    lm = api.Component(build, adamw, sharded=True, load_pretrained=load_pretrained, identity=identity)
    phase = api.Phase((api.Update(("lm",), losses),), plan)
    return api.Recipe({"lm": lm}, (phase,) * len(config.phase_list))


def export(checkpoint: api.Checkpoint) -> api.Model:
    settings = Settings.model_validate(checkpoint.manifest.config["model"])
    return api.Model({"model": settings.lasting()}, checkpoint.weights("lm"))


FAMILY = api.Family(BASES, defaults, prepare, recipe, export)
