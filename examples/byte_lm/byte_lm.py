"""Define a dstts family in which a causal language model reads a text's bytes and then predicts 8-bit audio samples.

It demonstrates `dstts.api`, and will not give a good voice. docs/adding-a-family.md explains each part.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchaudio.functional import mu_law_encoding
from transformers import AutoConfig, AutoModelForCausalLM

from dstts import api
from dstts.api.nn import check_tensors, named_tensors, whole_model

# The vocabulary has 256 bytes of text, then 256 levels of an audio sample, then one token that ends either.
FIRST_SAMPLE = 256
END = 512
IGNORED = -100  # The loss skips targets with this value.
MAX_TEXT_BYTES = 1024
MAX_SAMPLES = 2048  # A longer clip is truncated.
TINY = {"model_type": "llama", "vocab_size": END + 1, "tie_word_embeddings": True, "num_hidden_layers": 2}
TINY |= {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}


class Settings(api.ModelSettings):
    architecture: str  # This is the content of the language model's config.json.
    sample_rate: PositiveInt = 4000


def read_transformers(folder: Path) -> api.Model:
    """Read a causal language model in the format of transformers as a base model."""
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
    def rejection_reason(clip: api.Clip) -> str | None:
        size = len(clip.text.encode())
        return f"its text has {size} bytes, and at most {MAX_TEXT_BYTES} fit." if size > MAX_TEXT_BYTES else None

    return api.Preparation(config.settings(Settings).sample_rate, rejection_reason=rejection_reason)


def collate(clips: Sequence[api.Clip], rate: int) -> tuple[Tensor, Tensor]:
    """Return a micro-batch's input tokens and targets, padded at the end, where causal attention never looks."""
    sequences = []
    targets = []
    for clip in clips:
        text = torch.tensor([*clip.text.encode(), END])
        samples = clip.audio.read(rate)[:MAX_SAMPLES].clamp(-1, 1)
        sound = F.pad(FIRST_SAMPLE + mu_law_encoding(samples, 256), (0, 1), value=END)
        sequences.append(torch.cat([text, sound[:-1]]))
        targets.append(F.pad(sound, (len(text) - 1, 0), value=IGNORED))
    tokens = pad_sequence(sequences, batch_first=True)
    return tokens, pad_sequence(targets, batch_first=True, padding_value=IGNORED)


def losses(parts: api.Modules, batch: tuple[Tensor, Tensor]) -> api.Terms:
    """Return the summed cross-entropy, which dstts divides by the number of targets in the whole batch."""
    tokens, targets = batch
    logits = parts.lm(input_ids=tokens, use_cache=False).logits
    total = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED, reduction="sum")
    return {"nll": api.Loss(total, per="targets")}


def recipe(config: api.Config, assets: api.Assets, dataset: api.Dataset) -> api.Recipe:
    settings = config.settings(Settings)
    rate = settings.sample_rate
    clips = dataset.clips

    def build() -> nn.Module:
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(settings.architecture)))

    def base_weights(network: nn.Module) -> Mapping[str, Tensor]:
        """Return the base model's tensors, which dstts loads one by one, so that no rank holds the whole model."""
        weights = BASES.read(str(settings.base)).weights
        check_tensors(network, weights, str(settings.base))
        return weights

    def plan(draws: Sequence[api.Draw], shared: api.Randomness, features: api.Features) -> api.Plan:
        """Count the targets of one optimizer step over all ranks, and say how to collate its micro-batches."""
        targets = sum(min(clips[draw.clip].audio.samples(rate), MAX_SAMPLES) + 1 for draw in draws)
        return api.Plan({"targets": targets}, lambda micro: collate([clips[draw.clip] for draw in micro], rate))

    adamw = api.OptimizerSpec(torch.optim.AdamW, config.optimizers["lm"].model_dump())
    identity = {"model": settings.model_dump()}
    pretrained = base_weights if settings.base else None
    lm = api.Component(build, adamw, sharded=True, pretrained=pretrained, identity=identity)
    phase = api.Phase((api.Update(("lm",), losses),), plan)
    return api.Recipe({"lm": lm}, (phase,) * len(config.phase_list))


def export(checkpoint: api.Checkpoint) -> api.Model:
    settings = checkpoint.config.settings(Settings)
    return api.Model({"model": settings.lasting()}, checkpoint.weights("lm"))


def first_config(options: api.InitOptions, clips: Sequence[api.Clip], sample_rate: int = 4000) -> api.FirstConfig:
    """Return the values and comments of the config that `dstts init` writes."""
    model = {"base": options.base} if options.base else {"preset": "tiny"}
    comments = {"model.sample_rate": "Each audio sample is one token."}
    return api.FirstConfig({"model": {**model, "sample_rate": sample_rate}}, comments)


FLAGS = [api.Flag("sample_rate", "init", "For byte_lm: the audio samples per second.", kind=int)]
FAMILY = api.Family(BASES, defaults, prepare, recipe, export, first_config=first_config, flags=FLAGS)
