"""From a checkpoint to an export. That holds all that a later run could start from, so the discriminators too."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from dstts.config.schema import overlay
from dstts.families.references import FACTS, reference_recordings
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.mels import with_silence
from dstts.families.styletts2.networks import BUILDERS, SPEAKING, STORED, networks_in
from dstts.nn import slm
from dstts.nn.styletts.mels import LogMel
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.meta_init import with_weights
from dstts.storage.tensors import under

VOICES = "voices.safetensors"
LONGEST_REFERENCE = 30  # seconds


def quick_export(checkpoint: Checkpoint, names: Iterable[str] = SPEAKING) -> Model:
    """Without voices, and with those of these networks that the run has come to."""
    stored = checkpoint.manifest.config["model"]
    facts = json.loads(checkpoint.assets()[FACTS])
    settings = Settings.model_validate(stored)
    if checkpoint.has("style_spread"):
        state = checkpoint.weights("style_spread")
        spread = with_weights(BUILDERS["style_spread"], settings, state, f"'style_spread' in {checkpoint.folder}")
        settings = Settings.model_validate(overlay(stored, {"noise": {"sigma_data": spread().item()}}))
    config = {
        "languages": facts["languages"],
        "voices": [],
        "longest_sentence": facts["longest_sentence"],
        # A model that has learnt from letters must not be given phonemes.
        "text": "phonemes" if settings.text == "phonemes" and not facts["in_ipa"] else "auto",
        "model": settings.lasting(),
    }
    states = {name: checkpoint.weights(name) for name in names if checkpoint.has(name)}
    weights = {f"{name}.{inner}": tensor for name, state in states.items() for inner, tensor in state.items()}
    return Model(config, weights, source=checkpoint.folder)


def export(checkpoint: Checkpoint) -> Model:
    names = [name for name in STORED if name != "slm"]
    model = quick_export(checkpoint, names)
    assets = checkpoint.assets()
    settings = Settings.model_validate(model.config["model"])
    networks = load_networks(model, settings, names)
    voices = {}
    if "predictor_encoder" in networks:
        voices = {name: voice_of(settings, networks, audio) for name, audio in reference_recordings(assets).items()}
    config = model.config | {"voices": list(voices)}
    weights = dict(model.weights)
    if checkpoint.has("slm"):
        weights |= {f"slm.{name}": tensor for name, tensor in under("head", checkpoint.weights("slm")).items()}
        config["slm_layers"] = slm.hidden_states(slm.backbone_of(settings.slm.name, assets))
    return replace(model, config=config, weights=weights, files={VOICES: save(voices)})


def load_networks(model: Model, settings: Settings, names: Iterable[str]) -> dict[str, Any]:
    """Those of them that the model has, after checking every name and shape."""
    present = networks_in(model.weights)
    return {
        name: with_weights(BUILDERS[name], settings, under(name, model.weights), f"'{name}' in {model.source}")
        for name in names
        if name in present
    }


@torch.no_grad()
def voice_of(settings: Settings, networks: Mapping[str, Any], recordings: Sequence[Tensor]) -> Tensor:
    """The mean style on the CPU: the acoustic half, then the prosodic one. The audio is framed as in training."""
    acoustic = networks["style_encoder"]
    prosodic = networks["predictor_encoder"]
    device = next(acoustic.parameters()).device
    styles = []
    for audio in recordings:
        framed = with_silence(settings, audio[: LONGEST_REFERENCE * settings.mel.sample_rate])
        mels = LogMel(settings)(framed)[None].to(device)
        styles.append(torch.cat([acoustic(mels)[0], prosodic(mels)[0]]).cpu())
    return torch.stack(styles).mean(0)
