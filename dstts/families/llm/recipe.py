"""One phase: the language model learns each clip's row, from codes that are computed once."""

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
from dstts.families.llm.vocabulary import ModelMetadata, stored_metadata

_IDENTITY = ("base", "preset", "architecture", "codec", "codebooks", "layout", "lora")


def check_codec(config: api.Config) -> None:
    """Download and load the codec, so that a missing or gated one shows before the base's download."""
    settings = Settings.model_validate(config.model)
    with blaming("codec"):
        geometry = lm.codec_geometry(str(settings.codec), settings.codebooks)
    lm.open_codec(str(settings.codec), geometry)


def recipe(config: api.Config, assets: api.Assets, dataset: api.Dataset) -> api.Recipe:
    settings = Settings.model_validate(config.model)
    facts = stored_metadata(assets)
    geometry = facts.geometry
    packed = lm.can_pack(facts.architecture, facts.max_tokens(settings))
    maker = SequenceBuilder(settings.layout, facts, assets[TOKENIZER])

    no_decay = api.ParameterGroup(lambda name: "norm" in name or name.endswith("bias"), options={"weight_decay": 0.0})
    model = api.Component(
        partial(lm.trainable_lm, facts.architecture, packed, settings.lora, facts.new_rows),
        api.OptimizerSpec(torch.optim.AdamW, config.optimizers["lm"].model_dump(), (no_decay,)),
        sharded=True,
        recomputed=lm.decoder_layers,
        identity={"model": {key: config.model[key] for key in _IDENTITY}},
        pretrained=partial(_initial_weights, settings, facts, config.seed),
    )
    codec = api.Component(partial(lm.open_codec, str(settings.codec), geometry), fp32=True)

    def plan(draws: Sequence[api.Draw], shared: api.Randomness, features: api.Features) -> api.Plan:
        examples = {
            draw.slot: Example.of(maker, dataset.clips[draw.clip], features["codes"](draw.clip)) for draw in draws
        }

        def load(own: Sequence[api.Draw]) -> lm.SequenceBatch:
            pairs = (examples[draw.slot].tokens(maker, settings.training.code_noise, draw.randomness) for draw in own)
            inputs, targets = zip(*pairs, strict=True)
            return lm.SequenceBatch.of(inputs, targets, packed)

        return api.Plan({"targets": sum(example.targets for example in examples.values())}, load)

    phase = api.Phase((api.Update(("lm",), losses),), plan, {"codes": lm.codes_feature(dataset, geometry)})
    overhead = (len(maker.prompt("", "")) + len(maker.ending)) / geometry.codes_per_second
    return api.Recipe({"lm": model, "codec": codec}, (phase,) * len(config.phase_list), overhead, speaks_alone=True)


def losses(parts: api.Modules, rows: lm.SequenceBatch) -> api.Terms:
    return {"tokens": api.Loss(parts.lm(rows), per="targets")}


class Example(NamedTuple):
    prompt: list[int]
    codes: Tensor  # (frames, slots)
    targets: int  # how many of the row's last tokens are scored

    @classmethod
    def of(cls, maker: SequenceBuilder, clip: api.Clip, codes: Tensor) -> "Example":
        prompt = maker.prompt(maker.reading(clip.text, clip.language), clip.speaker)
        codes = maker.drop_repeats(codes)
        of_prompt = len(prompt) - 1 if maker.layout.loss == "row" else 1
        return cls(prompt, codes, of_prompt + codes.numel() + len(maker.ending))

    def tokens(self, maker: SequenceBuilder, noise: float, randomness: api.Randomness) -> tuple[Tensor, Tensor]:
        """The inputs and the targets. Noise teaches a model to go on after a mistake of its own."""

        def row(codes: Tensor) -> Tensor:
            return torch.cat([torch.tensor(self.prompt), maker.speech_tokens(codes), torch.tensor(maker.ending)])

        generator = randomness.generator("code noise")
        replaced = torch.rand(self.codes.shape, generator=generator) < noise
        heard = torch.randint(maker.geometry.codebook_size, self.codes.shape, generator=generator).where(
            replaced, self.codes
        )
        return row(heard)[:-1], row(self.codes)[-self.targets :]


def _initial_weights(settings: Settings, facts: ModelMetadata, seed: int, model: nn.Module) -> Mapping[str, Tensor]:
    base = BASES.read(settings.base).weights if settings.base else {}
    return lm.initial_weights(model, base, str(settings.base), api.Randomness(seed), facts.vocab_size, facts.new_rows)
