"""Describe Kokoro's components to the trainer, and which of them each phase trains or only runs."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor, nn
from torchaudio.transforms import Resample

from dstts.api import (
    Assets,
    Component,
    Config,
    Dataset,
    OptimizerSpec,
    ParameterGroup,
    Phase,
    PhaseConfig,
    Recipe,
    Update,
    files,
    styletts,
)
from dstts.api.nn import (
    AdversarialLosses,
    SlmDiscriminator,
    check_tensors,
    name_matches,
    slm_config,
    slm_weights,
    submodule_tensors,
)
from dstts.families.kokoro.alignment import Aligner, version_of
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.batches import Batches
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import FIRST_STYLES, KokoroModel
from dstts.families.kokoro.losses import Objective
from dstts.families.kokoro.networks import BUILDERS, Styles
from dstts.families.kokoro.spectral import SpectralDistances

# The decoder's learning rate suits its convolutions, which make it sound natural. These biases only set the levels of
# channels and of the output's frequency bands, so their learning rates are multiplied by far larger factors.
_DECODER_RATES = {"*.fc.bias": 130, "generator.conv_post.bias": 300}
_ADVERSARIES = {"discriminators": ("adversarial", "features"), "slm": ("slm_adversarial", "slm_features")}


def make_recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings = config.settings(Settings)
    batches = Batches(settings, dataset, assets)
    montage = settings.training.pieces * settings.training.piece_frames * settings.mel.hop / settings.mel.sample_rate
    return Recipe(
        components=_components(config, settings, assets),
        phases=tuple(_phase(phase, settings, batches) for phase in config.phase_list),
        clip_overhead=10 * montage,  # Per second, the waveform generator costs about ten times the rest.
    )


def _phase(phase: PhaseConfig, settings: Settings, batches: Batches) -> Phase:
    # A discriminator whose losses all have a weight of 0 is not run.
    adversaries = tuple(
        name for name, losses in _ADVERSARIES.items() if any(styletts.has_loss(phase, loss) for loss in losses)
    )
    objective = Objective(settings, adversaries, AdversarialLosses())
    trains = tuple(name for name in phase.lr if name not in _ADVERSARIES)
    used = (*BUILDERS, "spectral_distances", *adversaries, *(["slm_resampler"] if "slm" in adversaries else []))
    updates = [Update(trains, objective.generator, tuple(name for name in used if name not in trains))]
    updates += [Update((name,), getattr(objective.gan, name)) for name in adversaries]
    return Phase(tuple(updates), batches.plan, batches.features())


def _base_weights(location: str, prefix: str, module: nn.Module) -> Mapping[str, Tensor]:
    """Return a base model's weights for the network named `prefix`, or for all networks if `prefix` is empty."""
    base = KokoroModel.of(BASES.read(location))
    weights = submodule_tensors(prefix, base.weights) if prefix else base.weights
    check_tensors(module, weights, str(base.source))
    return weights


def _components(config: Config, settings: Settings, assets: Assets) -> dict[str, Component]:
    origin = {"model": settings.lasting() | {"base": settings.base}}

    def trained(name: str, build: Callable[[], nn.Module], identity: dict[str, Any], **options: Any) -> Component:
        rates = _DECODER_RATES if name == "decoder" and settings.base else {}
        groups = tuple(
            ParameterGroup(partial(name_matches, pattern=pattern), scale) for pattern, scale in rates.items()
        )
        optimizer = OptimizerSpec(torch.optim.AdamW, config.optimizers[name].model_dump(), groups)
        return Component(build, optimizer, identity=identity, **options)

    def pretrained(prefix: str) -> Callable[[nn.Module], Mapping[str, Tensor]] | None:
        return partial(_base_weights, settings.base, prefix) if settings.base else None

    def network(name: str, **options: Any) -> Component:
        return trained(name, partial(BUILDERS[name], settings), origin, pretrained=pretrained(name), **options)

    large: dict[str, Any] = {"sharded": True, "recomputed": methodcaller("blocks")}
    first_styles = load(assets[FIRST_STYLES])["weight"]
    metadata = json.loads(assets[files.METADATA_ASSET])
    speakers = {"speakers": metadata["voices"], "model.voice": settings.voice}
    return {
        "styles": trained("styles", partial(Styles, first_styles), origin | speakers, fp32=True, grows=True),
        **{name: network(name) for name in BUILDERS if name not in ("bert", "decoder")},
        "bert": network("bert", compiled=methodcaller("compilable")),
        "decoder": network("decoder", **large),
        # The aligner is a frozen copy of the base. Checkpoints hold it, so a run can resume without its base or cache.
        "aligner": Component(
            partial(Aligner, settings, metadata["vocabulary"], version_of(metadata)),
            pretrained=pretrained(""),
            exported=True,
            identity=origin,
        ),
        "discriminators": trained(
            "discriminators",
            partial(styletts.build_discriminators, settings),
            {"model": {"discriminators": config.model["discriminators"]}},
        ),
        "slm": trained(
            "slm",
            lambda: styletts.build_slm(slm_config(settings.slm.name, assets), settings),
            {"model": {"slm": config.model["slm"]}},
            pretrained=partial(slm_weights, settings.slm.name),
            **large,
        ),
        "spectral_distances": Component(partial(SpectralDistances, settings.mel.sample_rate), fp32=True),
        "slm_resampler": Component(
            partial(Resample, settings.mel.sample_rate, SlmDiscriminator.sample_rate), fp32=True
        ),
    }
