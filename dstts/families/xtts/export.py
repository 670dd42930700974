"""From a checkpoint to an export, under XTTS-v2's tensor names."""

import json

from dstts.checkpoint import Checkpoint
from dstts.exported import ExportContent
from dstts.families.xtts.assets import FACTS, TOKENIZER, mel_statistics, reference_recordings
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks.model import PREFIXES, with_weights
from dstts.families.xtts.settings import Settings
from dstts.families.xtts.voices import VOICES, Cloner, serialise_voices
from dstts.tensors import named_tensors


def export(checkpoint: Checkpoint) -> ExportContent:
    settings, assets = Settings.model_validate(checkpoint.manifest.config["model"]), checkpoint.assets()
    facts, statistics = json.loads(assets[FACTS]), mel_statistics(assets)
    networks = {
        name: with_weights(name, settings, checkpoint.weights(name), f"'{name}' in {checkpoint.folder}")
        for name in PREFIXES
    }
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
        "model": settings.model_dump(mode="json", exclude={"base", "preset"}),
    }
    files = {TOKENIZER: assets[TOKENIZER], VOICES: serialise_voices(voices)}
    return ExportContent(config, weights | {"mel_stats": statistics}, files)
