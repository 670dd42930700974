"""Kokoro's components, and what each phase trains and reads."""

import json
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from safetensors.torch import load
from torch import nn
from torchaudio.transforms import Resample

from dstts.api.family import Assets
from dstts.api.spec import Component, OptimizerSpec, ParameterGroup, Phase, Recipe, Update, matches
from dstts.api.styletts import build_discriminators, build_slm, has_loss
from dstts.config.schema import Config, PhaseConfig
from dstts.data.dataset import Dataset
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.batches import Batches
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import FIRST_STYLES, KokoroModel
from dstts.families.kokoro.losses import Objective
from dstts.families.kokoro.networks import BUILDERS, Kokoro, Styles
from dstts.families.kokoro.spectral import SpectralDistances
from dstts.families.references import FACTS
from dstts.nn import slm
from dstts.storage.tensors import load_tensors, under

# The decoder's rate is that of its convolutions, which hold what makes it sound natural. What only sets the levels of
# their channels and of the output's bands can take far larger steps.
_DECODER_RATES = {"*.fc.bias": 130, "generator.conv_post.bias": 300}
_ADVERSARIES = {"discriminators": ("adversarial", "features"), "slm": ("slm_adversarial", "slm_features")}


def make_recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings = Settings.model_validate(config.model)
    batches = Batches(settings, dataset, assets)
    montage = settings.training.pieces * settings.training.piece_frames * settings.mel.hop / settings.mel.sample_rate
    return Recipe(
        components=_components(config, settings, assets),
        phases=tuple(_phase(phase, settings, batches) for phase in config.phase_list),
        clip_overhead=10 * montage,  # A second costs the generator about ten times what it costs the rest.
    )


def _phase(phase: PhaseConfig, settings: Settings, batches: Batches) -> Phase:
    # Weights of 0 save running a discriminator.
    adversaries = tuple(name for name, losses in _ADVERSARIES.items() if any(has_loss(phase, loss) for loss in losses))
    objective = Objective(settings, adversaries)
    trains = tuple(name for name in phase.lr if name not in _ADVERSARIES)
    used = (*BUILDERS, "spectral_distances", *adversaries, *(["slm_resampler"] if "slm" in adversaries else []))
    updates = [Update(trains, objective.generator, tuple(name for name in used if name not in trains))]
    updates += [Update((name,), getattr(objective, name)) for name in adversaries]
    return Phase(tuple(updates), batches.plan, batches.features())


def _components(config: Config, settings: Settings, assets: Assets) -> dict[str, Component]:
    origin = {"model": settings.lasting() | {"base": settings.base}}

    def trained(name: str, build: Callable[[], nn.Module], identity: dict[str, Any], **options: Any) -> Component:
        rates = _DECODER_RATES if name == "decoder" and settings.base else {}
        groups = tuple(ParameterGroup(partial(matches, pattern=pattern), scale) for pattern, scale in rates.items())
        optimizer = OptimizerSpec(torch.optim.AdamW, config.optimizers[name].model_dump(), groups)
        return Component(build, optimizer, identity=identity, **options)

    def pretrained(prefix: str) -> Callable[[nn.Module], None] | None:
        def load_base(module: nn.Module) -> None:
            base = KokoroModel.of(BASES.read(str(settings.base)))
            load_tensors(module, under(prefix, base.weights) if prefix else base.weights, str(base.source))

        return load_base if settings.base else None

    def network(name: str, **options: Any) -> Component:
        return trained(name, partial(BUILDERS[name], settings), origin, load_pretrained=pretrained(name), **options)

    large: dict[str, Any] = {"sharded": True, "recomputed": methodcaller("blocks")}
    first_styles = load(assets[FIRST_STYLES])["weight"]
    speakers = {"speakers": json.loads(assets[FACTS])["voices"], "model.voice": settings.voice}
    return {
        "styles": trained("styles", partial(Styles, first_styles), origin | speakers, fp32=True, grows=True),
        **{name: network(name) for name in BUILDERS if name != "decoder"},
        "decoder": network("decoder", **large),
        # The base as it was. It is in the checkpoints, so that a run goes on without its base and its cache.
        "aligner": Component(partial(Kokoro, settings), load_pretrained=pretrained(""), exported=True, identity=origin),
        "discriminators": trained(
            "discriminators",
            partial(build_discriminators, settings),
            {"model": {"discriminators": config.model["discriminators"]}},
        ),
        "slm": trained(
            "slm",
            lambda: build_slm(slm.backbone_of(settings.slm.name, assets), settings),
            {"model": {"slm": config.model["slm"]}},
            load_pretrained=partial(slm.load_backbone, settings.slm.name),
            **large,
        ),
        "spectral_distances": Component(partial(SpectralDistances, settings.mel.sample_rate), fp32=True),
        "slm_resampler": Component(partial(Resample, settings.mel.sample_rate, slm.SAMPLE_RATE), fp32=True),
    }
