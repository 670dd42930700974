"""From a checkpoint to an export, under XTTS-v2's tensor names."""

import json
from collections.abc import Iterable
from typing import Any

from dstts.families.references import FACTS, reference_recordings
from dstts.families.xtts.base import TOKENIZER
from dstts.families.xtts.config import Settings
from dstts.families.xtts.data import grown_settings, mel_statistics
from dstts.families.xtts.lora import adapted_gpt, merged
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.model import BUILDERS, PREFIXES
from dstts.families.xtts.voices import VOICES, Cloner, serialise_voices
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.tensors import named_tensors, with_weights


def networks_of(checkpoint: Checkpoint, settings: Settings, names: Iterable[str]) -> dict[str, Any]:
    """With adapters merged."""
    networks = {}
    for name in names:
        stored, source = checkpoint.weights(name), f"'{name}' in {checkpoint.folder}"
        if name == "gpt" and settings.lora:
            stored = merged(with_weights(adapted_gpt, settings, stored, source))
        networks[name] = with_weights(BUILDERS[name], settings, stored, source)
    return networks


def export(checkpoint: Checkpoint) -> Model:
    assets = checkpoint.assets()
    settings, facts = grown_settings(checkpoint.manifest.config["model"], assets), json.loads(assets[FACTS])
    statistics, networks = mel_statistics(assets), networks_of(checkpoint, settings, BUILDERS)
    weights = {
        f"{PREFIXES[name]}.{inner}": tensor
        for name, network in networks.items()
        for inner, tensor in named_tensors(network).items()
    }
    clone = Cloner(settings, Mels(settings.mel, statistics), networks["gpt"], networks["speaker_encoder"])
    voices = {speaker: clone(recordings) for speaker, recordings in reference_recordings(assets).items()}
    config = {
        "languages": facts["languages"],
        "voices": list(voices),
        "longest_sentence": facts["longest_sentence"],
        "model": settings.model_dump(mode="json", exclude={"base", "preset", "lora"}),
    }
    files = {TOKENIZER: assets[TOKENIZER], VOICES: serialise_voices(voices)}
    return Model(config, weights | {"mel_stats": statistics}, files)
