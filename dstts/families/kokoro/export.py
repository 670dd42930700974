"""From a checkpoint to an export, and what any model of this family holds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load
from torch import Tensor

from dstts.config.schema import validate
from dstts.errors import UserError
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.networks import BUILDERS, Kokoro
from dstts.families.references import FACTS
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.meta_init import with_weights
from dstts.storage.tensors import under

# Among an export's weights, a row for each of its config's voices. A published model has a tensor for each under it.
VOICES = "voices"
FIRST_STYLES = "first_styles.safetensors"  # among the assets


def export(checkpoint: Checkpoint) -> Model:
    settings = Settings.model_validate(checkpoint.manifest.config["model"])
    assets = checkpoint.assets()
    facts = json.loads(assets[FACTS])
    rows = style_rows(facts)
    config = {key: facts[key] for key in ("languages", "vocabulary")} | {
        "voices": list(rows),
        "voice_languages": {name: own for name, own in facts.get("voice_languages", {}).items() if name in rows},
        "model": settings.lasting(),
    }
    weights = {f"{name}.{inner}": each for name in BUILDERS for inner, each in checkpoint.weights(name).items()}
    styles = checkpoint.weights("styles")["weight"]  # A speaker who has joined while they were frozen has no row.
    weights[VOICES] = torch.cat([styles, load(assets[FIRST_STYLES])["weight"][len(styles) :]])[list(rows.values())]
    model = Model(config, weights, source=checkpoint.folder)
    KokoroModel.of(model).network()  # It checks every name and shape.
    return model


def style_rows(facts: Mapping[str, Any]) -> dict[str, int]:
    """Map each speaker to their row of the styles. `voices` has the names under which the rows were first made."""
    return dict(facts.get("rows") or {speaker: row for row, speaker in enumerate(facts["voices"])})


@dataclass(frozen=True)
class KokoroModel:
    """A typed view of a `Model`."""

    source: Path
    settings: Settings
    vocabulary: Mapping[str, int]
    weights: Mapping[str, Tensor]  # as `Kokoro` names them
    # (rows, 2 * style_width). A stock voice has a row for each number of phonemes, and a trained one just one.
    voices: Mapping[str, Tensor]

    @classmethod
    def of(cls, model: Model) -> Self:
        config = model.config
        source = model.source
        settings = validate(Settings, config["model"], (str(source), "model"))
        if missing := [key for key in ("voices", "vocabulary", "languages") if not config.get(key)]:
            raise UserError(f"{source} is damaged: its config lacks '{missing[0]}'.")
        styles = model.weights.get(VOICES)
        if model.published:
            voices = under(VOICES, model.weights)
        elif styles is not None and styles.shape == (len(config["voices"]), 2 * settings.style_width):
            voices = dict(zip(config["voices"], styles.split(1), strict=True))
        else:
            raise UserError(f"{source} is damaged: its weights do not hold one style for each of its voices.")
        weights = {name: tensor for name, tensor in model.weights.items() if name.split(".")[0] != VOICES}
        return cls(source, settings, config["vocabulary"], weights, voices)

    def network(self) -> Kokoro:
        return with_weights(Kokoro, self.settings, self.weights, str(self.source))


def style_for(voice: Tensor, phonemes: int) -> Tensor:
    return voice[min(phonemes, len(voice)) - 1]
