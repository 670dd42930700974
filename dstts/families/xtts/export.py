"""Export an XTTS checkpoint under XTTS-v2's tensor names."""

from typing import Any

from dstts.api import Checkpoint, Model, lm
from dstts.api.audio import load_references
from dstts.api.nn import named_tensors, with_weights
from dstts.families.xtts.config import Settings
from dstts.families.xtts.data import Frontend
from dstts.families.xtts.networks import BUILDERS, INFERENCE_NETWORKS, PREFIXES
from dstts.families.xtts.text import TOKENIZER
from dstts.families.xtts.voices import VOICES, Cloner, serialise_voices


def export(checkpoint: Checkpoint, quick: bool = False) -> Model:
    """Build an exported model from an XTTS checkpoint. A `quick` export omits the codec and the speakers' voices."""
    assets = checkpoint.assets()
    frontend = Frontend(checkpoint.config.settings(Settings), assets)
    settings = frontend.settings
    networks = {name: _network(checkpoint, settings, name) for name in (INFERENCE_NETWORKS if quick else BUILDERS)}
    weights = {
        f"{PREFIXES[name]}.{inner}": tensor
        for name, network in networks.items()
        for inner, tensor in named_tensors(network).items()
    }
    clone = Cloner(settings, frontend.mels, networks["gpt"], networks["speaker_encoder"])
    voices = {} if quick else {speaker: clone(audio) for speaker, audio in load_references(assets).items()}
    config = {
        "languages": frontend.metadata["languages"],
        "voices": list(voices),
        "longest_sentence": frontend.metadata["longest_sentence"],
        "model": settings.model_dump(mode="json", exclude={"base", "preset", "lora"}),
    }
    files = {TOKENIZER: assets[TOKENIZER], VOICES: serialise_voices(voices)}
    return Model(config, weights | {"mel_stats": frontend.mels.statistics}, files)


def _network(checkpoint: Checkpoint, settings: Settings, name: str) -> Any:
    weights = dict(lm.merge_lora(checkpoint.weights(name), settings.lora))
    return with_weights(BUILDERS[name], settings, weights, f"'{name}' in {checkpoint.folder}")
