"""Finding and checking what `model.base` names: the makers' files, the ONNX repository, a Hub id or an export."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from dstts.api.bases import local, located, outlived
from dstts.config.schema import overlay, validate
from dstts.errors import ConfigError, UserError, some, suggest
from dstts.families._old import check_preset, export_at
from dstts.families.kokoro.config import PRESETS, Settings
from dstts.families.kokoro.convert import makers
from dstts.families.kokoro.convert.graph import read_graph
from dstts.families.kokoro.convert.voice_files import read_voices
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.networks import Kokoro
from dstts.families.kokoro.text import VOCABULARY
from dstts.storage import export as exported
from dstts.storage.tensors import check_tensors, not_finite

NEUTRAL = "neutral"  # the voice of a base that comes without any

_AT = ("model",)
_GRAPH = "onnx/model.onnx"  # The repository's other graphs are quantised.
_HUB_FILES = (exported.CONFIG, exported.WEIGHTS, "*.pth", _GRAPH, "model.onnx", "voices/*", "voices.bin")


def open_base(location: str) -> KokoroModel:
    """The base is only ever read."""
    path = local(location, _HUB_FILES)
    if export := export_at(path):
        return _checked(KokoroModel.of_export(export))
    file = _weights_in(path) if path.is_dir() else path
    folder = file.parent.parent if file.parent.name == "onnx" else file.parent
    read = (file, folder / exported.CONFIG, *folder.glob("voices*"), *folder.glob("voices/*"))
    return _published(file, folder, tuple((each, each.stat().st_mtime_ns) for each in read if each.exists()))


def _weights_in(folder: Path) -> Path:
    for pattern in ("*.pth", _GRAPH, "model.onnx", "*.onnx", "onnx/*.onnx"):
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise UserError(f"{folder} holds several models: {some([each.name for each in found])}. Give one's path.")
        if found:
            return found[0]
    raise UserError(f"{folder} holds no Kokoro: it has neither a .pth file nor {_GRAPH}, and is no dstts export.")


@lru_cache(maxsize=1)  # A run opens its base once for each component.
def _published(file: Path, folder: Path, versions: object) -> KokoroModel:
    tensors = read_graph(file) if file.suffix.lower() == ".onnx" else makers.read_weights(file)
    settings, vocabulary = makers.read_config(folder / exported.CONFIG)
    voices = read_voices(folder, 2 * settings.style_width)
    weights = makers.with_our_names(tensors, settings, file)
    model = _checked(KokoroModel(file, settings, vocabulary or VOCABULARY, weights, voices, ["en"]))
    return model if voices else replace(model, voices={NEUTRAL: model.network().neutral_style()[None]})


def _checked(model: KokoroModel) -> KokoroModel:
    with torch.device("meta"):
        check_tensors(Kokoro(model.settings), model.weights, str(model.source))
    if broken := not_finite({**model.weights, **model.voices}):
        raise UserError(f"{model.source} has weights or voices that are not finite: {some(broken)}.")
    if not all(isinstance(row, int) and 0 <= row < model.settings.tokens for row in model.vocabulary.values()):
        raise UserError(f"the vocabulary of {model.source} does not fit its {model.settings.tokens} tokens.")
    return model


def model_settings(given: Mapping[str, Any], resumed: Mapping[str, Any] | None) -> Settings:
    """`resumed` is the `model` section of the checkpoint that the run goes on from."""
    check_preset(given, PRESETS)
    origin = validate(Settings, {key: given.get(key) for key in ("base", "preset", "voice")}, _AT)
    if bool(origin.base) == bool(origin.preset):
        raise ConfigError(_AT, "give either `base` (a model to fine-tune) or `preset` (tiny).")
    if not origin.base:
        if origin.voice:
            raise ConfigError((*_AT, "voice"), "it names a voice of model.base, and a preset has none.")
        return validate(Settings, overlay(PRESETS[str(origin.preset)], given), _AT)
    if resumed and outlived(origin.base, resumed):
        sizes = Settings.model_validate(resumed).sizes()
        return validate(Settings, overlay(sizes, {**given, "base": resumed["base"]}), _AT)
    try:
        base = open_base(location := located(origin.base))
    except UserError as error:
        raise ConfigError((*_AT, "base"), str(error)) from error
    if origin.voice and origin.voice not in base.voices:
        raise ConfigError(
            (*_AT, "voice"), f"the base has no voice '{origin.voice}'. {suggest(origin.voice, base.voices)}"
        )
    settings = validate(Settings, overlay(base.settings.sizes(), {**given, "base": location}), _AT)
    for key, value in base.settings.sizes().items():
        if settings.sizes()[key] != value:
            raise ConfigError((*_AT, key), f"{base.source} has {key} {value}, and its weights depend on that.")
    return settings
