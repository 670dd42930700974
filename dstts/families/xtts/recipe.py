"""Describe XTTS's networks to the trainer, and each phase's trained networks, frozen networks and batches."""

import re
from collections.abc import Callable, Sequence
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
    Feature,
    OptimizerSpec,
    ParameterGroup,
    Phase,
    PhaseConfig,
    Recipe,
    Update,
)
from dstts.api.audio import SpectralDistance
from dstts.api.nn import (
    AdversarialLosses,
    SlmDiscriminator,
    WaveformDiscriminators,
    masking_padding,
    slm_config,
    slm_weights,
    wide_convolutions,
)
from dstts.families.xtts.bases import base_weights
from dstts.families.xtts.batches import TRAILING_CODES, Batches
from dstts.families.xtts.config import Settings, is_guided, uses_slm
from dstts.families.xtts.data import Frontend
from dstts.families.xtts.losses import Objective, advance_codebook, advance_guide, codec_losses
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks import BUILDERS, build_aligner
from dstts.families.xtts.networks.gpt import adapted_gpt
from dstts.families.xtts.networks.guidance import Guide

FEATURES_VERSION = 1  # Raise this cache version when a change gives a clip other codes or another speaker embedding.
# Weight decay skips biases, the gains of norms, embeddings, and the magnitudes of weight norm.
_NOT_DECAYED = re.compile(r"bias$|embedding|(^|[._])(ln_\w+|bn\d|norm|layer_norm)\.weight$|original0$")


def recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    frontend = Frontend(config.settings(Settings), assets)
    batches = Batches(frontend, dataset)
    return Recipe(
        components=_components(config, assets, frontend),
        phases=tuple(_phase(phase, frontend, batches) for phase in config.phase_list),
        # Every clip adds a reference of this length, but it goes through a smaller network than the GPT.
        clip_overhead=frontend.settings.training.reference_seconds[1] / 4,
    )


def _components(config: Config, assets: Assets, frontend: Frontend) -> dict[str, Component]:
    settings = frontend.settings

    def trained(name: str, build: Callable[[], nn.Module], sections: tuple[str, ...] = (), **options: Any) -> Component:
        no_decay = ParameterGroup(lambda parameter: bool(_NOT_DECAYED.search(parameter)), options={"weight_decay": 0.0})
        optimizer = OptimizerSpec(torch.optim.AdamW, config.optimizers[name].model_dump(), (no_decay,))
        identity = {"model": {key: config.model[key] for key in (name, *sections)}}
        return Component(build, optimizer, identity=identity, **options)

    def exported(name: str, **options: Any) -> Component:
        from_base = partial(base_weights, settings.base, frontend.tokenizer, name) if settings.base else None
        build: Callable[[], nn.Module] = partial(BUILDERS[name], settings)
        if name == "gpt" and settings.lora:
            build = partial(adapted_gpt, settings, trains_vocabulary=frontend.added_tokens > 0)
        return trained(name, build, ("mel", "base", "lora"), exported=True, pretrained=from_base, **options)

    rate = settings.vocoder.sample_rate
    training = settings.training
    distance_sizes = training.loss_fft_sizes, training.loss_mel_fft, training.loss_mel_bands, training.loss_floor
    blocks = methodcaller("blocks")
    mels = partial(Mels, settings.mel, frontend.mels.statistics)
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
            lambda: SlmDiscriminator(slm_config(settings.slm.name, assets), settings.slm.head_channels),
            sharded=True,
            recomputed=blocks,
            pretrained=partial(slm_weights, settings.slm.name),
        ),
        "codec_mel": Component(lambda: mels().for_codec, fp32=True),
        "reference_mel": Component(lambda: mels().for_reference, fp32=True),
        "spectral_distance": Component(partial(SpectralDistance, rate, *distance_sizes), fp32=True),
        "slm_resampler": Component(partial(Resample, rate, SlmDiscriminator.sample_rate), fp32=True),
    }


def _phase(phase: PhaseConfig, frontend: Frontend, batches: Batches) -> Phase:
    settings = frontend.settings
    training = settings.training
    if phase.name == "codec":
        update = Update(
            ("codec",), codec_losses, ("codec_mel",), commit=partial(advance_codebook, training.codebook_decay)
        )
        return Phase((update,), batches.plan_codec, scored=False)

    coupled = phase.name != "pretrain"
    guided = is_guided(phase)
    objective = Objective(
        settings,
        coupled=coupled,
        guided=guided,
        slm_features=uses_slm(phase),
        slm_gan=phase.name == "slm_adversarial",
        gan=AdversarialLosses(reuse_slm_features=not any(pattern.startswith("slm.") for pattern in phase.unfreeze)),
    )
    trains_discriminators = coupled or "discriminators" in phase.unfreeze
    aligns = "aligner" not in phase.freeze
    vocodes = trains_discriminators or "vocoder" not in phase.freeze
    trains_speakers = "speaker_encoder" not in phase.freeze and (
        "speaker_encoder" in phase.unfreeze or not (settings.base or "vocoder" in phase.freeze)
    )

    trains = {"gpt": True, "aligner": aligns, "vocoder": vocodes, "speaker_encoder": vocodes and trains_speakers}
    reads = {
        "reference_mel": True,
        "codec_mel": aligns or guided,
        "aligner": guided and not aligns,
        "guide": guided,
        "spectral_distance": vocodes,
        "discriminators": coupled,
        "slm_resampler": uses_slm(phase),
        "slm": uses_slm(phase),
    }
    updates = [Update(_enabled(trains), objective.generator, _enabled(reads), commit=advance_guide if guided else None)]
    if trains_discriminators:
        updates.append(Update(("discriminators",), objective.gan.discriminators))
    if objective.slm_gan:
        updates.append(Update(("slm",), objective.gan.slm))

    crop_seconds = training.slm_crop_seconds if uses_slm(phase) else training.crop_seconds
    crop_frames = settings.crop_frames(crop_seconds) if vocodes else None
    audio_key = f"{FEATURES_VERSION} {training.lowest_peak}"
    codes_key = f"{audio_key} {settings.mel!r} {frontend.mels.statistics.tolist()} {TRAILING_CODES}"
    features = {
        "tokens": Feature(frontend.tokenizer.version, batches.tokens, keys=lambda: batches.index.text_keys),
        "codes": Feature(codes_key, batches.codec_input, "codec", _encode, compute_padded=_encode_padded),
    }
    if vocodes and not trains_speakers:
        features["speakers"] = Feature(audio_key, batches.speaker_input, "speaker_encoder", _speaker_embedding)
    plan = partial(batches.plan_speech, crop_frames=crop_frames, aligned=aligns or guided)
    return Phase(tuple(updates), plan, features)


def _encode(codec: Any, mel: Tensor) -> Tensor:
    return codec.encode(mel[None])[0, :-TRAILING_CODES].int()


def _encode_padded(codec: Any, mels: Tensor, lengths: Sequence[int]) -> list[Tensor]:
    with masking_padding(mels, lengths, wide_convolutions(codec.encoder)):
        codes = codec.encode(mels).int()
    stride = mels.shape[2] // codes.shape[1]
    return [codes[row, : length // stride - TRAILING_CODES] for row, length in enumerate(lengths)]


def _speaker_embedding(encoder: nn.Module, audio: Tensor) -> Tensor:
    return encoder(audio[None])[0]


def _enabled(switches: dict[str, bool]) -> tuple[str, ...]:
    return tuple(name for name, on in switches.items() if on)
