"""Describe the single training phase of the family `llm`: next-token prediction on each clip's text and audio codes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dstts import api
from dstts.api import lm
from dstts.api.files import blaming
from dstts.families.llm.bases import BASES, TOKENIZER
from dstts.families.llm.config import Settings
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import stored_metadata

_IDENTITY = ("base", "preset", "architecture", "codec", "codebooks", "layout", "lora")


def check_codec(config: api.Config) -> None:
    """Download and load the codec, so that a missing or gated one fails before the base model is downloaded."""
    settings = config.settings(Settings)
    with blaming("codec"):
        geometry = lm.codec_geometry(str(settings.codec), settings.codebooks)
    lm.open_codec(str(settings.codec), geometry)


def recipe(config: api.Config, assets: api.Assets, dataset: api.Dataset) -> api.Recipe:
    settings = config.settings(Settings)
    metadata = stored_metadata(assets)
    packed = lm.can_pack(metadata.architecture, metadata.max_tokens(settings))
    builder = SequenceBuilder(settings.layout, metadata, assets[TOKENIZER])

    def initial_weights(model: nn.Module) -> Mapping[str, Tensor]:
        base = BASES.read(settings.base).weights if settings.base else {}
        randomness = api.Randomness(config.seed)
        return lm.initial_weights(model, base, str(settings.base), randomness, metadata.vocab_size, metadata.new_rows)

    def plan(draws: Sequence[api.Draw], shared: api.Randomness, features: api.Features) -> api.Plan:
        examples = {
            draw.slot: Example.of(builder, dataset.clips[draw.clip], features["codes"](draw.clip)) for draw in draws
        }

        def load(micro_batch: Sequence[api.Draw]) -> lm.SequenceBatch:
            pairs = (
                examples[draw.slot].tokens(builder, settings.training.code_noise, draw.randomness)
                for draw in micro_batch
            )
            inputs, targets = zip(*pairs, strict=True)
            return lm.SequenceBatch.of(inputs, targets, packed)

        return api.Plan({"targets": sum(example.target_count for example in examples.values())}, load)

    no_decay = api.ParameterGroup(lambda name: "norm" in name or name.endswith("bias"), options={"weight_decay": 0.0})
    components = {
        "lm": api.Component(
            partial(lm.trainable_lm, metadata.architecture, packed, settings.lora, metadata.new_rows),
            api.OptimizerSpec(torch.optim.AdamW, config.optimizers["lm"].model_dump(), (no_decay,)),
            sharded=True,
            recomputed=lm.decoder_layers,
            compiled=lambda model: [(layer, "forward") for layer in lm.decoder_layers(model)],
            identity={"model": {key: config.model[key] for key in _IDENTITY}},
            pretrained=initial_weights,
        ),
        "codec": api.Component(partial(lm.open_codec, str(settings.codec), metadata.geometry), fp32=True),
    }
    phase = api.Phase((api.Update(("lm",), losses),), plan, {"codes": lm.codes_feature(dataset, metadata.geometry)})
    overhead = (len(builder.prompt("", "")) + len(builder.ending)) / metadata.geometry.codes_per_second
    return api.Recipe(components, (phase,) * len(config.phase_list), overhead, speaks_alone=True)


def losses(parts: api.Modules, batch: lm.SequenceBatch) -> api.Terms:
    return {"tokens": api.Loss(parts.lm(batch), per="targets")}


class Example(NamedTuple):
    """Hold one clip's prompt tokens and audio codes for training."""

    prompt: list[int]
    codes: Tensor  # (frames, codebooks)
    target_count: int  # The loss covers this many tokens at the end of the sequence.

    @classmethod
    def of(cls, builder: SequenceBuilder, clip: api.Clip, codes: Tensor) -> "Example":
        prompt = builder.prompt(builder.reading(clip.text, clip.language), clip.speaker)
        codes = builder.drop_repeats(codes)
        prompt_targets = len(prompt) - 1 if builder.layout.loss == "row" else 1
        return cls(prompt, codes, prompt_targets + codes.numel() + len(builder.ending))

    def tokens(self, builder: SequenceBuilder, noise: float, randomness: api.Randomness) -> tuple[Tensor, Tensor]:
        """Return the input and target tokens, with a fraction `noise` of the input codes replaced at random.

        The noise teaches a model to recover from its own mistakes.
        """

        def sequence(codes: Tensor) -> Tensor:
            return torch.cat([torch.tensor(self.prompt), builder.speech_tokens(codes), torch.tensor(builder.ending)])

        generator = randomness.generator("code noise")
        replaced = torch.rand(self.codes.shape, generator=generator) < noise
        random_codes = torch.randint(builder.geometry.codebook_size, self.codes.shape, generator=generator)
        return sequence(random_codes.where(replaced, self.codes))[:-1], sequence(self.codes)[-self.target_count :]
