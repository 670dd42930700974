"""One phase: the language model learns each clip's row, from codes that are computed once."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dstts import api
from dstts.api.files import blaming
from dstts.api.nn import LazyTensors, named_tensors, release_pages
from dstts.families.llm.bases import BASES, TOKENIZER
from dstts.families.llm.codecs import geometry_of, open_codec
from dstts.families.llm.config import Settings
from dstts.families.llm.networks import Rows, blocks, packs, trainable_lm
from dstts.families.llm.rows import RowMaker
from dstts.families.llm.vocabulary import Facts, stored_facts

CODES_VERSION = 1  # Raise it when a change gives a clip other codes.
_IDENTITY = ("base", "preset", "architecture", "codec", "codebooks", "layout", "lora")
_ROWS_FOR_STATISTICS = 8192


def check_codec(config: api.Config) -> None:
    """Download and load the codec, so that a missing or gated one shows before the base's download."""
    settings = Settings.model_validate(config.model)
    with blaming("codec"):
        geometry = geometry_of(str(settings.codec), settings.codebooks)
    open_codec(str(settings.codec), geometry)


def recipe(config: api.Config, assets: api.Assets, dataset: api.Dataset) -> api.Recipe:
    settings = Settings.model_validate(config.model)
    facts = stored_facts(assets)
    geometry = facts.geometry
    packed = packs(facts.architecture, facts.max_tokens(settings))
    maker = RowMaker(settings.layout, facts, assets[TOKENIZER])

    no_decay = api.ParameterGroup(lambda name: "norm" in name or name.endswith("bias"), options={"weight_decay": 0.0})
    lm = api.Component(
        partial(trainable_lm, facts.architecture, packed, settings.lora, facts.new_rows),
        api.OptimizerSpec(torch.optim.AdamW, config.optimizers["lm"].model_dump(), (no_decay,)),
        sharded=True,
        recomputed=blocks,
        identity={"model": {key: config.model[key] for key in _IDENTITY}},
        pretrained=partial(first_weights, settings, facts, api.Randomness(config.seed)),
    )
    codec = api.Component(partial(open_codec, str(settings.codec), geometry), fp32=True)
    codes = api.Feature(
        f"{CODES_VERSION} {tuple(geometry)}",
        lambda clip: dataset.clips[clip].audio.read(geometry.input_rate),
        "codec",
        lambda codec, audio: codec.encode(audio).int().contiguous(),
        blank=lambda audio: torch.arange(geometry.frames(len(audio)))[:, None].repeat(1, geometry.slots) % 2,
    )

    def plan(draws: Sequence[api.Draw], shared: api.Randomness, features: api.Features) -> api.Plan:
        examples = {
            draw.slot: Example.of(maker, dataset.clips[draw.clip], features["codes"](draw.clip)) for draw in draws
        }

        def load(own: Sequence[api.Draw]) -> Rows:
            pairs = (examples[draw.slot].tokens(maker, settings.training.code_noise, draw.randomness) for draw in own)
            inputs, targets = zip(*pairs, strict=True)
            return Rows.of(inputs, targets, packed)

        return api.Plan({"targets": sum(example.targets for example in examples.values())}, load)

    phase = api.Phase((api.Update(("lm",), losses),), plan, {"codes": codes})
    per_second = geometry.slots * geometry.input_rate / geometry.hop
    overhead = (len(maker.prompt("", "")) + len(maker.ending)) / per_second
    return api.Recipe({"lm": lm, "codec": codec}, (phase,) * len(config.phase_list), overhead, speaks_alone=True)


def losses(parts: api.Modules, rows: Rows) -> api.Terms:
    return {"tokens": api.Loss(parts.lm(rows), per="targets")}


class Example(NamedTuple):
    prompt: list[int]
    codes: Tensor  # (frames, slots)
    targets: int  # how many of the row's last tokens are scored

    @classmethod
    def of(cls, maker: RowMaker, clip: api.Clip, codes: Tensor) -> "Example":
        prompt = maker.prompt(maker.reading(clip.text, clip.language), clip.speaker)
        codes = maker.kept(codes)
        of_prompt = len(prompt) - 1 if maker.layout.loss == "row" else 1
        return cls(prompt, codes, of_prompt + codes.numel() + len(maker.ending))

    def tokens(self, maker: RowMaker, noise: float, randomness: api.Randomness) -> tuple[Tensor, Tensor]:
        """The inputs and the targets. Noise teaches a model to go on after a mistake of its own."""

        def row(codes: Tensor) -> Tensor:
            return torch.cat([torch.tensor(self.prompt), maker.speech(codes), torch.tensor(maker.ending)])

        generator = randomness.generator("code noise")
        replaced = torch.rand(self.codes.shape, generator=generator) < noise
        heard = torch.randint(maker.geometry.codes, self.codes.shape, generator=generator).where(replaced, self.codes)
        return row(heard)[:-1], row(self.codes)[-self.targets :]


def first_weights(settings: Settings, facts: Facts, randomness: api.Randomness, shell: nn.Module) -> LazyTensors:
    """The base's tensors, with rows for the new tokens. What it lacks is drawn."""
    base: Mapping[str, Tensor] = BASES.read(settings.base).weights if settings.base else {}
    wanted = named_tensors(shell)
    vocab_size = facts.vocab_size
    shapes = {name: each.shape for name, each in wanted.items()}

    def make(name: str) -> Tensor:
        shape = shapes[name]
        generator = randomness.generator(name)
        if name in base:
            is_grown = facts.new_rows and shape[:1] == (vocab_size,)
            return grown(base[name][: vocab_size - facts.new_rows], vocab_size, generator) if is_grown else base[name]
        if name.endswith(("lora_B", "lora_rows", "bias")):
            return torch.zeros(shape)
        if len(shape) == 1:
            return torch.ones(shape)
        return torch.randn(shape, generator=generator).mul_((3 * shape[1]) ** -0.5)

    lacking = [name for name in wanted if name not in base and ".lora_" not in name]
    if base and lacking:
        raise api.UserError(f"model.base: {settings.base} lacks {lacking[0]}.")
    return LazyTensors(wanted, make)


def grown(table: Tensor, rows: int, generator: torch.Generator) -> Tensor:
    """New rows are drawn like the old ones, so that their logits begin in the same range."""
    sample = table[:: max(1, len(table) // _ROWS_FOR_STATISTICS)].float()
    new = torch.randn(rows - len(table), *table.shape[1:], generator=generator).mul_(sample.std(0)).add_(sample.mean(0))
    result = torch.cat([table, new.to(table.dtype)])
    release_pages(table)
    return result
