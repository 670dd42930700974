"""Export a StyleTTS2 checkpoint with everything that a later run could start from, including the discriminators."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from dstts.api import Checkpoint, Model, files, merge_settings, styletts
from dstts.api.audio import load_references
from dstts.api.nn import submodule_tensors, with_weights
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import BUILDERS, SPEAKING, STORED, networks_in
from dstts.nn import slm

VOICES = "voices.safetensors"
MAX_REFERENCE_SECONDS = 30  # A reference recording is cut to this many seconds.


def quick_export(checkpoint: Checkpoint, names: Iterable[str] = SPEAKING) -> Model:
    """Export the settings and network weights of a StyleTTS2 checkpoint, without computing any speakers' voices.

    `names` selects the networks. Any that the checkpoint lacks are skipped.
    """
    metadata = json.loads(checkpoint.assets()[files.METADATA_ASSET])
    settings = checkpoint.config.settings(Settings)
    if checkpoint.has("style_spread"):
        state = checkpoint.weights("style_spread")
        spread = with_weights(BUILDERS["style_spread"], settings, state, f"'style_spread' in {checkpoint.folder}")
        settings = Settings.model_validate(
            merge_settings(checkpoint.config.model, {"noise": {"sigma_data": spread().item()}})
        )
    config = {
        "languages": metadata["languages"],
        "voices": [],
        "longest_sentence": metadata["longest_sentence"],
        # A model that was trained on letters must not be given phonemes.
        "text": "phonemes" if settings.text == "phonemes" and not metadata["in_ipa"] else "auto",
        "model": settings.lasting(),
    }
    states = {name: checkpoint.weights(name) for name in names if checkpoint.has(name)}
    weights = {f"{name}.{inner}": tensor for name, state in states.items() for inner, tensor in state.items()}
    return Model(config, weights, source=checkpoint.folder)


def export(checkpoint: Checkpoint) -> Model:
    names = [name for name in STORED if name != "slm"]
    model = quick_export(checkpoint, names)
    assets = checkpoint.assets()
    settings = checkpoint.config.settings(Settings)
    networks = load_networks(model, settings, names)
    voices = {}
    if "predictor_encoder" in networks:
        voices = {name: voice_of(settings, networks, audio) for name, audio in load_references(assets).items()}
    config = model.config | {"voices": list(voices)}
    weights = dict(model.weights)
    if checkpoint.has("slm"):
        weights |= {
            f"slm.{name}": tensor for name, tensor in submodule_tensors("head", checkpoint.weights("slm")).items()
        }
        config["slm_layers"] = slm.hidden_states(slm.slm_config(settings.slm.name, assets))
    return replace(model, config=config, weights=weights, files={VOICES: save(voices)})


def load_networks(model: Model, settings: Settings, names: Iterable[str]) -> dict[str, Any]:
    """Build those of the named networks that a model has weights for, and check every tensor's name and shape."""
    return {
        name: with_weights(
            BUILDERS[name], settings, submodule_tensors(name, model.weights), f"'{name}' in {model.source}"
        )
        for name in sorted(networks_in(model.weights) & set(names))
    }


@torch.no_grad()
def voice_of(settings: Settings, networks: Mapping[str, Any], recordings: Sequence[Tensor]) -> Tensor:
    """Return a speaker's voice on the CPU: the mean acoustic and prosodic style of the recordings, concatenated.

    The audio is padded with silence as in training.
    """
    encoders = [networks["style_encoder"], networks["predictor_encoder"]]
    device = next(encoders[0].parameters()).device
    styles = []
    for audio in recordings:
        framed = settings.with_silence(audio[: MAX_REFERENCE_SECONDS * settings.mel.sample_rate])
        mels = styletts.LogMel(settings)(framed)[None].to(device)
        styles.append(torch.cat([encoder(mels)[0] for encoder in encoders]).cpu())
    return torch.stack(styles).mean(0)
