"""From a checkpoint to an export. That holds all that a later run could start from, so the discriminators too."""

import json
from collections.abc import Iterable
from typing import Any

from safetensors.torch import save

from dstts.config.schema import overlay
from dstts.families.references import FACTS, reference_recordings
from dstts.families.styletts2.bases import lasting
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.convert.layout import NETWORKS
from dstts.families.styletts2.critics import build_discriminators
from dstts.families.styletts2.data import slm_backbone, speaking_mode
from dstts.families.styletts2.networks.model import BUILDERS
from dstts.families.styletts2.voices import VOICES, voice_of
from dstts.nn import slm
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.tensors import named_tensors, under, with_weights

_BUILDERS = BUILDERS | {"discriminators": build_discriminators}


def networks_of(checkpoint: Checkpoint, settings: Settings, names: Iterable[str]) -> dict[str, Any]:
    """Those of them that the run has come to."""
    return {
        name: with_weights(_BUILDERS[name], settings, checkpoint.weights(name), f"'{name}' in {checkpoint.folder}")
        for name in names
        if checkpoint.has(name)
    }


def settings_of(checkpoint: Checkpoint) -> Settings:
    """With the `sigma_data` that the diffusion was trained with."""
    model = checkpoint.manifest.config["model"]
    settings = Settings.model_validate(model)
    if spread := networks_of(checkpoint, settings, ["style_spread"]).get("style_spread"):
        return Settings.model_validate(overlay(model, {"noise": {"sigma_data": spread().item()}}))
    return settings


def export(checkpoint: Checkpoint) -> Model:
    settings, assets = settings_of(checkpoint), checkpoint.assets()
    facts, networks = json.loads(assets[FACTS]), networks_of(checkpoint, settings, (*NETWORKS, "discriminators"))
    states = {name: named_tensors(network) for name, network in networks.items()}
    voices = {}
    if "predictor_encoder" in networks:
        voices = {name: voice_of(settings, networks, heard) for name, heard in reference_recordings(assets).items()}
    config = {
        "languages": facts["languages"],
        "voices": list(voices),
        "longest_sentence": facts["longest_sentence"],
        "text": speaking_mode(settings, assets),
        "model": lasting(settings),
    }
    if checkpoint.has("slm"):
        states["slm"] = under("head", checkpoint.weights("slm"))
        config["slm_layers"] = slm.hidden_states(slm_backbone(settings, assets))
    weights = {f"{name}.{inner}": tensor for name, state in states.items() for inner, tensor in state.items()}
    return Model(config, weights, {VOICES: save(voices)})
