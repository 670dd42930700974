"""Export a Kokoro checkpoint, and give typed access to an exported or published Kokoro model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load
from torch import Tensor

from dstts.api import Checkpoint, Model, UserError, files, validate_settings
from dstts.api.nn import build_on_meta, submodule_tensors, with_weights
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.networks import BUILDERS, Kokoro

# In an export, this tensor has one row per voice. In a published model, it is the prefix of one tensor per voice.
VOICES = "voices"
FIRST_STYLES = "first_styles.safetensors"  # This asset holds each speaker's initial style.


def export(checkpoint: Checkpoint) -> Model:
    """Build an exported model from a Kokoro checkpoint: the five networks, and one style vector for each speaker."""
    assets = checkpoint.assets()
    metadata = json.loads(assets[files.METADATA_ASSET])
    rows = style_rows(metadata)
    config = {key: metadata[key] for key in ("languages", "vocabulary")} | {
        "voices": list(rows),
        "voice_languages": {name: code for name, code in metadata.get("voice_languages", {}).items() if name in rows},
        "model": checkpoint.config.settings(Settings).lasting(),
    }
    weights = {f"{name}.{inner}": each for name in BUILDERS for inner, each in checkpoint.weights(name).items()}
    styles = checkpoint.weights("styles")["weight"]  # A speaker added while styles were frozen has no row.
    weights[VOICES] = torch.cat([styles, load(assets[FIRST_STYLES])["weight"][len(styles) :]])[list(rows.values())]
    model = Model(config, weights, source=checkpoint.folder)
    KokoroModel.of(model).network()  # Building the network checks every tensor's name and shape.
    return model


def style_rows(metadata: Mapping[str, Any]) -> dict[str, int]:
    """Map each speaker's name to their row in the matrix of style vectors.

    If a checkpoint's metadata stores no such map, the speakers are numbered in the order of its `voices` list.
    """
    return dict(metadata.get("rows") or {speaker: row for row, speaker in enumerate(metadata["voices"])})


@dataclass(frozen=True)
class KokoroModel:
    """Hold a Kokoro model's settings, vocabulary, network weights and voices, after they have been checked."""

    source: Path
    settings: Settings
    vocabulary: Mapping[str, int]
    weights: Mapping[str, Tensor]  # These have the names of the module `Kokoro`.
    # Each is (rows, 2 * style_width). A published voice has a row for each number of phonemes, a trained voice one.
    voices: Mapping[str, Tensor]

    @classmethod
    def of(cls, model: Model) -> Self:
        config = model.config
        settings = validate_settings(Settings, config["model"], (str(model.source), "model"))
        if missing := [key for key in ("voices", "vocabulary", "languages") if not config.get(key)]:
            raise UserError(f"{model.source} is damaged: its config lacks '{missing[0]}'.")
        styles = model.weights.get(VOICES)
        if model.published:
            voices = submodule_tensors(VOICES, model.weights)
        elif styles is not None and styles.shape == (len(config["voices"]), 2 * settings.style_width):
            voices = dict(zip(config["voices"], styles.split(1), strict=True))
        else:
            raise UserError(f"{model.source} is damaged: its weights do not hold one style for each of its voices.")
        weights = {name: tensor for name, tensor in model.weights.items() if name.split(".")[0] != VOICES}
        return cls(model.source, settings, config["vocabulary"], weights, voices)

    def network(self) -> Kokoro:
        return with_weights(Kokoro, self.settings, self.weights, str(self.source))


@lru_cache(maxsize=1)  # Opening a published model needs it twice.
def network_on_meta(settings: Settings) -> Kokoro:
    """Return a shared Kokoro without weights, which has the names and shapes of its tensors."""
    return build_on_meta(lambda: Kokoro(settings))


def style_for(voice: Tensor, phonemes: int) -> Tensor:
    """Return a voice's style vector for a text with this many phonemes."""
    return voice[min(phonemes, len(voice)) - 1]
