"""Load a Kokoro base model from its published `.pth` or ONNX files, from the Hub, or from a dstts export."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from dstts.api import Bases, Clue, ConfigError, Model, Published, UserError, files
from dstts.api.nn import check_tensors, with_weights
from dstts.api.text import short_list, suggest
from dstts.families.kokoro.config import PRESETS, SIZES, Settings
from dstts.families.kokoro.convert import makers
from dstts.families.kokoro.convert.graph import read_graph
from dstts.families.kokoro.export import VOICES, KokoroModel, network_on_meta
from dstts.families.kokoro.networks import Kokoro
from dstts.families.kokoro.text import VOCABULARY

NEUTRAL = "neutral"  # This names the one voice of a base model that comes without voice files.

_GRAPH = "onnx/model.onnx"  # The repository's other graphs are quantised.
_HUB_FILES = (makers.CONFIG, "*.pth", _GRAPH, "model.onnx", "voices/*", "voices.bin")
_IN_CONFIG = re.compile(r'"istftnet"|"style_text_to_speech_2"|"(family|model)"\s*:\s*"(?i:kokoro)"')


class KokoroBases(Bases[Settings]):
    """Open Kokoro base models, and check their tensors, their vocabulary and the voice that a config chooses."""

    def open(self, base: str) -> Model:
        model = super().open(base)
        view = KokoroModel.of(model)
        check_tensors(network_on_meta(view.settings), view.weights, str(model.source))
        if not all(isinstance(token, int) and 0 <= token < view.settings.tokens for token in view.vocabulary.values()):
            raise UserError(f"the vocabulary of {model.source} does not fit its {view.settings.tokens} tokens.")
        return model

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        settings = super().settings(given, resumed)
        if not settings.voice or (resumed and files.resumes_without_base(settings.base, resumed)):
            return settings
        if not settings.base:
            raise ConfigError(("model", "voice"), "it names a voice of model.base, and a preset has none.")
        voices = self.read(settings.base).config["voices"]
        if settings.voice not in voices:
            raise ConfigError(
                ("model", "voice"), f"the base has no voice '{settings.voice}'. {suggest(settings.voice, voices)}"
            )
        return settings


def _recognises(clue: Clue) -> bool:
    return clue.path.suffix.lower() == ".onnx" or bool(_IN_CONFIG.search(clue.text)) or clue.has_tensor("bert_encoder")


def _read_published(path: Path) -> Model:
    file = _weights_in(path) if path.is_dir() else path
    folder = file.parent.parent if file.parent.name == "onnx" else file.parent
    paths = (file, folder / makers.CONFIG, *folder.glob("voices*"), *folder.glob("voices/*"))
    return _read_files(file, folder, tuple((each, each.stat().st_mtime_ns) for each in paths if each.exists()))


def _weights_in(folder: Path) -> Path:
    """Find the one `.pth` or ONNX file that holds the weights in a Kokoro model's folder."""
    for pattern in ("*.pth", _GRAPH, "model.onnx", "*.onnx", "onnx/*.onnx"):
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise UserError(
                f"{folder} holds several models: {short_list([each.name for each in found])}. Give one's path."
            )
        if found:
            return found[0]
    raise UserError(f"{folder} holds no Kokoro: it has neither a .pth file nor {_GRAPH}, and is no dstts export.")


@lru_cache(maxsize=1)  # A run reads its base once for each component. `mtimes` only serves as a cache key.
def _read_files(file: Path, folder: Path, mtimes: object) -> Model:
    tensors = read_graph(file) if file.suffix.lower() == ".onnx" else makers.read_weights(file)
    settings, vocabulary = makers.read_config(folder / makers.CONFIG)
    voices = makers.read_voices(folder, 2 * settings.style_width)
    weights = makers.with_dstts_names(tensors, settings, file)
    if not voices:
        voices = {NEUTRAL: with_weights(Kokoro, settings, weights, str(file)).neutral_style()[None]}
    weights |= {f"{VOICES}.{name}": voice for name, voice in voices.items()}
    config = {"languages": ["en"], "voices": list(voices), "vocabulary": vocabulary or VOCABULARY}
    return Model(config | {"model": settings.lasting()}, weights, source=file, published=True)


BASES = KokoroBases("kokoro", Settings, PRESETS, SIZES, Published(_read_published, _HUB_FILES, _recognises))
