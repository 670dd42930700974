"""A Kokoro's weights and voices, wherever they came from, and how a checkpoint and an export hold them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dstts.config.schema import validate
from dstts.errors import UserError
from dstts.families._old import Export
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.networks import BUILDERS, Kokoro
from dstts.families.references import FACTS
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import CONFIG, Model
from dstts.storage.tensors import with_weights

VOICES = "voices"  # An export's weights have the styles under this name, in the order of its config's voices.


@dataclass(frozen=True)
class KokoroModel:
    source: Path  # to name in messages
    settings: Settings
    vocabulary: Mapping[str, int]
    weights: Mapping[str, Tensor]  # as `Kokoro` names them
    # (rows, 2 * style_width). A stock voice has a row for each number of phonemes, and a trained one just one.
    voices: Mapping[str, Tensor]
    languages: Sequence[str]  # those that it was trained on

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        settings, facts = Settings.model_validate(checkpoint.manifest.config["model"]), checkpoint.assets()[FACTS]
        weights = {f"{name}.{inner}": each for name in BUILDERS for inner, each in checkpoint.weights(name).items()}
        weights[VOICES] = checkpoint.weights("styles")["weight"]
        return cls._of_stored(checkpoint.folder, settings, json.loads(facts), weights)

    @classmethod
    def of_export(cls, export: Export) -> Self:
        if (family := export.config["family"]) != "kokoro":
            raise UserError(f"{export.folder} is a model of the family {family}, not kokoro.")
        settings = validate(Settings, export.config["model"], (str(export.folder / CONFIG), "model"))
        return cls._of_stored(export.folder, settings, export.config, export.weights())

    @classmethod
    def of_content(cls, content: Model, language_as: Mapping[str, str]) -> Self:
        """For another tool's format."""
        if language_as:
            raise UserError("--language-as is for XTTS. Kokoro's weights have no language tags.")
        settings = Settings.model_validate(content.config["model"])
        return cls._of_stored(Path("the export"), settings, content.config, content.weights)

    @classmethod
    def _of_stored(
        cls, source: Path, settings: Settings, facts: Mapping[str, Any], stored: Mapping[str, Tensor]
    ) -> Self:
        if missing := [key for key in ("voices", "vocabulary", "languages") if not facts.get(key)]:
            raise UserError(f"{source} is damaged: its config lacks '{missing[0]}'.")
        if VOICES not in stored or stored[VOICES].shape != (len(facts["voices"]), 2 * settings.style_width):
            raise UserError(f"{source} is damaged: its weights do not hold one style for each of its voices.")
        voices = dict(zip(facts["voices"], stored[VOICES].split(1), strict=True))
        weights = {name: tensor for name, tensor in stored.items() if name != VOICES}
        return cls(source, settings, facts["vocabulary"], weights, voices, facts["languages"])

    def network(self) -> Kokoro:
        """After checking every name and shape."""
        return with_weights(Kokoro, self.settings, self.weights, str(self.source))

    def as_export(self) -> Model:
        config = {"languages": self.languages, "voices": list(self.voices), "vocabulary": self.vocabulary}
        weights = self.network().state_dict() | {VOICES: torch.cat(list(self.voices.values()))}
        return Model(config | {"model": self.settings.sizes()}, weights, {})


def style_for(voice: Tensor, phonemes: int) -> Tensor:
    return voice[min(phonemes, len(voice)) - 1]
