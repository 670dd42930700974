"""StyleTTS2's components, and the recipe that the trainer gets."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from torch import nn
from torchaudio.transforms import Resample

from dstts.api.family import Assets
from dstts.api.spec import Component, OptimizerSpec, Recipe
from dstts.config.schema import Config
from dstts.data.dataset import Dataset
from dstts.families.styletts2.bases import load_pretrained
from dstts.families.styletts2.batches import Batches
from dstts.families.styletts2.config import ARCHITECTURE, Settings
from dstts.families.styletts2.critics import build_discriminators, build_slm
from dstts.families.styletts2.data import pretrained, slm_backbone
from dstts.families.styletts2.mels import MelDistance
from dstts.families.styletts2.networks.model import BUILDERS
from dstts.families.styletts2.phases import make_phase
from dstts.families.styletts2.switches import uses_slm
from dstts.nn import slm


def make_recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings = Settings.model_validate(config.model)
    batches = Batches(settings, dataset, assets)
    slm_layers = slm.hidden_states(slm_backbone(settings, assets)) if any(map(uses_slm, config.phase_list)) else 0
    crop_seconds = settings.training.crop_frames * settings.mel.hop / settings.mel.sample_rate
    return Recipe(
        components=_components(config, settings, assets),
        phases=tuple(make_phase(phase, settings, batches, slm_layers) for phase in config.phase_list),
        # Most of the work is done on a crop, which is equally long for all clips.
        clip_overhead=10 * crop_seconds,
    )


def _components(config: Config, settings: Settings, assets: Assets) -> dict[str, Component]:
    given = pretrained(assets)

    def component(name: str, build: Callable[[], nn.Module], keys: tuple[str, ...], **options: Any) -> Component:
        adam = config.optimizers.get(name)
        if name in given:
            options = {"load_pretrained": partial(load_pretrained, settings, name), "exported": True} | options
        identity = {"model": {key: config.model[key] for key in keys}}
        optimizer = OptimizerSpec(torch.optim.AdamW, adam.model_dump()) if adam else None
        return Component(build, optimizer, identity=identity, **options)

    def network(name: str, keys: tuple[str, ...] = (), **options: Any) -> Component:
        return component(name, partial(BUILDERS[name], settings), (*ARCHITECTURE, "base", *keys), **options)

    def load_slm(module: nn.Module) -> None:
        slm.load_backbone(settings.slm.name, module)
        if "slm" in given:
            load_pretrained(settings, "slm", module)

    large: dict[str, Any] = {"sharded": True, "recomputed": methodcaller("blocks")}
    return {
        "text_encoder": network("text_encoder"),
        "style_encoder": network("style_encoder"),
        "decoder": network("decoder", **large),
        "text_aligner": network("text_aligner", ("aligner",)),
        "pitch_extractor": network("pitch_extractor", fp32=True),
        "bert": network("bert"),
        "bert_encoder": network("bert_encoder"),
        "predictor": network("predictor"),
        "predictor_encoder": network("predictor_encoder", starts_as="style_encoder"),
        "diffusion": network("diffusion", **large),
        "style_spread": network("style_spread", fp32=True, stateful=True),
        "discriminators": component("discriminators", partial(build_discriminators, settings), ("discriminators",)),
        "slm": component(
            "slm",
            lambda: build_slm(slm_backbone(settings, assets), settings),
            ("slm",),
            load_pretrained=load_slm,
            exported=False,  # A run that never uses it should not have to download it.
            **large,
        ),
        "mel_distance": Component(partial(MelDistance, settings), fp32=True),
        "slm_resampler": Component(partial(Resample, settings.mel.sample_rate, slm.SAMPLE_RATE), fp32=True),
    }
