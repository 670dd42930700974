"""Describe StyleTTS2's components to the trainer, and what each training phase updates and reads."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor, nn
from torchaudio.transforms import Resample

from dstts.api import (
    Assets,
    Component,
    Config,
    Dataset,
    OptimizerSpec,
    Phase,
    PhaseConfig,
    Recipe,
    Rescale,
    Update,
    files,
    styletts,
)
from dstts.families.styletts2 import bases, networks, phases
from dstts.families.styletts2.batches import Batches
from dstts.families.styletts2.config import ARCHITECTURE, Settings
from dstts.families.styletts2.losses import MelDistance, Objective, SlmObjective
from dstts.nn import slm

_SLM_ADVERSARIAL_TRAINS = ("bert", "bert_encoder", "predictor", "diffusion")
# The gradient from the SLM is far larger in these modules than in the others, so it is scaled down.
_DAMPED = ("predictor.duration_proj", "predictor.lstm", "diffusion")
_SLM = ("slm_resampler", "slm")


def make_recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings = config.settings(Settings)
    batches = Batches(settings, dataset, assets)
    with_slm = any(map(styletts.uses_slm, config.phase_list))
    slm_layers = slm.hidden_states(slm.slm_config(settings.slm.name, assets)) if with_slm else 0
    crop_seconds = settings.training.crop_frames * settings.mel.hop / settings.mel.sample_rate
    return Recipe(
        components=_components(config, settings, assets),
        phases=tuple(make_phase(phase, settings, batches, slm_layers) for phase in config.phase_list),
        # Most of the compute goes into a crop, which is equally long for all clips.
        clip_overhead=10 * crop_seconds,
    )


def make_phase(phase: PhaseConfig, settings: Settings, batches: Batches, slm_layers: int) -> Phase:
    on = phases.Switches.of(phase.name, settings)
    # If a loss has a weight of 0, its networks are not run.
    on = replace(on, gan=styletts.has_loss(phase, "generator"), slm_features=styletts.has_loss(phase, "slm_features"))
    on = replace(on, decodes=on.trains_decoder or on.gan or on.slm_features or styletts.has_loss(phase, "mel"))
    objective = Objective(settings, on, slm_layers)
    trains = phases.generator_trains(on)
    used = phases.chosen(
        {
            ("text_aligner",): True,
            ("style_encoder",): on.decodes or on.diffusion,
            ("text_encoder", "decoder", "mel_distance"): on.decodes,
            ("style_spread",): on.diffusion,
            ("discriminators",): on.gan,
            _SLM: on.slm_features,
        }
    )
    commit = _advance_spread if on.diffusion else None
    # As upstream, later phases do not advance the spectral norms, because those of the published weights would jump.
    if not on.prosody and "style_encoder" not in phase.freeze:
        commit = _advance_spectral_norms
    updates = [Update(trains, objective.generator, tuple(name for name in used if name not in trains), commit=commit)]
    if on.gan:
        updates.append(Update(("discriminators",), objective.discriminators))
    if on.slm_adversarial:
        losses = SlmObjective(objective)
        updates += [
            Update(
                _SLM_ADVERSARIAL_TRAINS,
                losses.generator,
                reads=("style_spread", "text_encoder", "decoder", *_SLM),
                rescale=Rescale(by="predictor", above=settings.adversarial.norm_threshold),
                gradient_scales=dict.fromkeys(_DAMPED, settings.adversarial.gradient_scale),
            ),
            Update(
                ("slm",),
                losses.discriminator,
                ("decoder", "slm_resampler"),
                every=settings.adversarial.discriminator_every,
            ),
        ]
    return Phase(tuple(updates), partial(batches.plan, on), batches.features(), scored=on.prosody)


def _advance_spectral_norms(modules: Mapping[str, Any], totals: Mapping[str, Tensor]) -> None:
    modules["style_encoder"].advance()


def _advance_spread(modules: Mapping[str, Any], totals: Mapping[str, Tensor]) -> None:
    modules["style_spread"].advance(*totals["spread"])


def _components(config: Config, settings: Settings, assets: Assets) -> dict[str, Component]:
    pretrained = json.loads(assets[files.METADATA_ASSET])["pretrained"]  # For the SLM, this refers to its head.

    def component(name: str, build: Callable[[], nn.Module], keys: tuple[str, ...], **options: Any) -> Component:
        adam = config.optimizers.get(name)
        if name in pretrained:
            options = {"pretrained": partial(bases.pretrained_weights, settings, name), "exported": True} | options
        identity = {"model": {key: config.model[key] for key in keys}}
        optimizer = OptimizerSpec(torch.optim.AdamW, adam.model_dump()) if adam else None
        return Component(build, optimizer, identity=identity, **options)

    def network(name: str, keys: tuple[str, ...] = (), **options: Any) -> Component:
        return component(name, partial(networks.BUILDERS[name], settings), (*ARCHITECTURE, "base", *keys), **options)

    def slm_weights(shell: Any) -> dict[str, Tensor]:
        head = bases.pretrained_weights(settings, "slm", shell.head) if "slm" in pretrained else {}
        return slm.slm_weights(settings.slm.name, shell) | {f"head.{name}": tensor for name, tensor in head.items()}

    large: dict[str, Any] = {"sharded": True, "recomputed": methodcaller("blocks")}
    return {
        "text_encoder": network("text_encoder"),
        "style_encoder": network("style_encoder"),
        "decoder": network("decoder", **large),
        "text_aligner": network("text_aligner", ("aligner",)),
        "pitch_extractor": network("pitch_extractor", fp32=True),
        "bert": network("bert", compiled=methodcaller("compilable")),
        "bert_encoder": network("bert_encoder"),
        "predictor": network("predictor"),
        "predictor_encoder": network("predictor_encoder", starts_as="style_encoder"),
        "diffusion": network("diffusion", compiled=methodcaller("compilable"), **large),
        "style_spread": network("style_spread", fp32=True, stateful=True),
        "discriminators": component(
            "discriminators", partial(styletts.build_discriminators, settings), ("discriminators",)
        ),
        "slm": component(
            "slm",
            lambda: styletts.build_slm(slm.slm_config(settings.slm.name, assets), settings),
            ("slm",),
            pretrained=slm_weights,
            exported=False,  # A run that never uses the SLM should not have to download it.
            **large,
        ),
        "mel_distance": Component(partial(MelDistance, settings), fp32=True),
        "slm_resampler": Component(partial(Resample, settings.mel.sample_rate, slm.SAMPLE_RATE), fp32=True),
    }
