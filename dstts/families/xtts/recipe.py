"""XTTS's components, and the recipe that the trainer gets."""

import re
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from torch import nn
from torchaudio.transforms import Resample

from dstts.api.family import Assets
from dstts.api.spec import Component, OptimizerSpec, ParameterGroup, Recipe
from dstts.audio.spectra import SpectralDistance
from dstts.config.schema import Config
from dstts.data.dataset import Dataset
from dstts.families.xtts.base import TOKENIZER
from dstts.families.xtts.bases import load_from_base
from dstts.families.xtts.batches import Batches
from dstts.families.xtts.config import Settings
from dstts.families.xtts.data import grown_settings, mel_statistics
from dstts.families.xtts.lora import adapted_gpt
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.guidance import Guide
from dstts.families.xtts.networks.model import BUILDERS, build_aligner
from dstts.families.xtts.phases import make_phase
from dstts.families.xtts.text import TextTokenizer
from dstts.nn import slm
from dstts.nn.discriminators import WaveformDiscriminators
from dstts.nn.slm import backbone_of

# Biases, norms' gains, embeddings, and weight norm's lengths.
_NOT_DECAYED = re.compile(r"bias$|embedding|(^|[._])(ln_\w+|bn\d|norm|layer_norm)\.weight$|original0$")


def make_recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings, statistics = grown_settings(config.model, assets), mel_statistics(assets)
    tokenizer = TextTokenizer(assets[TOKENIZER].decode())
    batches = Batches(settings, dataset, tokenizer, Mels(settings.mel, statistics))
    return Recipe(
        components=_components(config, settings, assets, tokenizer),
        phases=tuple(make_phase(phase, settings, batches, statistics) for phase in config.phase_list),
        # Every clip brings a reference of this length, which costs a smaller network than the GPT.
        clip_overhead=settings.training.reference_seconds[1] / 4,
    )


def _components(config: Config, settings: Settings, assets: Assets, tokenizer: TextTokenizer) -> dict[str, Component]:
    def trained(name: str, build: Callable[[], nn.Module], sections: tuple[str, ...] = (), **options: Any) -> Component:
        no_decay = ParameterGroup(lambda parameter: bool(_NOT_DECAYED.search(parameter)), options={"weight_decay": 0.0})
        optimizer = OptimizerSpec(torch.optim.AdamW, config.optimizers[name].model_dump(), (no_decay,))
        identity = {"model": {key: config.model[key] for key in (name, *sections)}}
        return Component(build, optimizer, identity=identity, **options)

    def exported(name: str, **options: Any) -> Component:
        from_base = partial(load_from_base, settings, tokenizer, name) if settings.base else None
        build: Callable[[], nn.Module] = partial(BUILDERS[name], settings)
        if name == "gpt" and settings.lora:
            build = partial(adapted_gpt, settings, settings.gpt.text_tokens > config.model["gpt"]["text_tokens"])
        return trained(name, build, ("mel", "base", "lora"), exported=True, load_pretrained=from_base, **options)

    def build_slm() -> nn.Module:
        return slm.SlmDiscriminator(backbone_of(settings.slm.name, assets), settings.slm.head_channels)

    rate, training = settings.vocoder.sample_rate, settings.training
    distance = partial(
        SpectralDistance,
        rate,
        training.loss_fft_sizes,
        training.loss_mel_fft,
        training.loss_mel_bands,
        training.loss_floor,
    )
    blocks = methodcaller("blocks")
    return {
        "codec": exported("codec", fp32=True),
        "gpt": exported("gpt", sharded=True, recomputed=blocks, compiled=methodcaller("compilable")),
        "vocoder": exported("vocoder", recomputed=blocks),
        "speaker_encoder": exported("speaker_encoder"),
        "aligner": trained("aligner", partial(build_aligner, settings)),
        "guide": Component(
            partial(Guide, settings.gpt.layers * settings.gpt.heads, settings.guidance.heads),
            fp32=True,
            stateful=True,
            identity={"model": {"gpt": config.model["gpt"]}},
        ),
        "discriminators": trained("discriminators", partial(WaveformDiscriminators, **dict(settings.discriminators))),
        "slm": trained(
            "slm",
            build_slm,
            sharded=True,
            recomputed=blocks,
            load_pretrained=partial(slm.load_backbone, settings.slm.name),
        ),
        "spectral_distance": Component(distance, fp32=True),
        "slm_resampler": Component(partial(Resample, rate, slm.SAMPLE_RATE), fp32=True),
    }
