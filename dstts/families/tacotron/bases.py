"""Represent a trained Tacotron or Tacotron2, whether it comes from a base model, a checkpoint or an export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor

from dstts.api import Assets, Checkpoint, Model, Section, UserError, files, text
from dstts.api.nn import name_matches, with_weights
from dstts.data.clips import DEFAULT_SPEAKER
from dstts.errors import dotted
from dstts.families.mel_models import MelBases
from dstts.families.tacotron.config import SharedSettings, TacotronPhase
from dstts.families.tacotron.text import Inventory

MAX_SENTENCE_LENGTH = 200

S = TypeVar("S", bound=SharedSettings)
# This describes tensors that concatenate several blocks. The first pattern that matches a tensor's name gives, for each
# dimension, the sizes of all its blocks but the last.
Blocks = Mapping[str, tuple[Sequence[int], ...]]


class ModelMetadata(Section):
    """Hold the symbols, languages and voices that a Tacotron has from its training data.

    A run stores them as an asset, and an export stores them in its config.
    """

    inventory: Inventory = Inventory()
    languages: tuple[str, ...] = ()
    voices: tuple[str, ...] = ()  # The voice with the most audio comes first.
    longest_sentence: int = 0
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, assets: Assets) -> Self:
        return cls.model_validate_json(assets[files.METADATA_ASSET])

    @classmethod
    def of_published(cls, inventory: Inventory, language: str) -> Self:
        """Return the metadata of an upstream model, which stores only its symbols, speakers and language."""
        voices = inventory.speakers or (DEFAULT_SPEAKER,)
        languages = (text.primary_language(language),)
        return cls(inventory=inventory, languages=languages, voices=voices, longest_sentence=MAX_SENTENCE_LENGTH)

    def export_config(self, settings: SharedSettings) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"notes"}) | {"model": settings.lasting()}


@dataclass(frozen=True)
class TacotronModel(Generic[S]):
    """Give typed access to the settings, metadata and weights of a stored Tacotron or Tacotron2."""

    settings: S
    facts: ModelMetadata
    weights: Mapping[str, Tensor]
    source: Path
    build: Callable[[S, Inventory], Any]

    def network(self) -> Any:
        return with_weights(partial(self.build, self.settings), self.facts.inventory, self.weights, str(self.source))

    def widened(self, widths: Mapping[str, int], blocks: Callable[[S], Blocks], upstream: str) -> dict[str, Tensor]:
        """Return the weights, padded with zeros to the fixed layer widths that an upstream implementation requires.

        The padded network computes the same outputs.
        """
        for key, max_width in widths.items():
            if getattr(self.settings, key) > max_width:
                raise UserError(
                    f"{upstream} has room for a {key} of {max_width}, "
                    f"and this model has {getattr(self.settings, key)}. Use --format dstts."
                )
        wide = self.settings.model_copy(update=widths)
        with torch.device("meta"):
            shells = self.build(wide, self.facts.inventory).state_dict()
        tensors = dict(self.weights)
        for name, shell in shells.items():
            for dim, size in enumerate(shell.shape):
                narrow = _block_sizes(blocks(self.settings), name, dim, tensors[name].shape[dim])
                parts = zip(tensors[name].split(narrow, dim), _block_sizes(blocks(wide), name, dim, size), strict=True)
                tensors[name] = torch.cat([_zero_padded(part, wanted, dim) for part, wanted in parts], dim)
        return tensors


def _block_sizes(blocks: Blocks, name: str, dim: int, total: int) -> list[int]:
    by_dim = next((sizes for pattern, sizes in blocks.items() if name_matches(name, pattern)), ())
    leading = by_dim[dim] if dim < len(by_dim) else ()
    return [*leading, total - sum(leading)]


def _zero_padded(part: Tensor, size: int, dim: int) -> Tensor:
    shape = list(part.shape)
    shape[dim] = size - shape[dim]
    return torch.cat([part, part.new_zeros(shape)], dim)


@dataclass(frozen=True, kw_only=True)
class TacotronBases(MelBases[S]):
    """Read the base models of Tacotron or Tacotron2, and build their networks."""

    # The network's embeddings must be named `embedding` and `speakers`. Its `forward` is teacher-forced, and returns
    # the mels after the postnet as `refined`.
    # Its `speak` generates autoregressively, and also returns whether it stopped by itself.
    network: Callable[[S, Inventory], Any]

    def view(self, model: Model) -> TacotronModel[S]:
        """Validate a stored model's config, and return the model with typed settings and metadata."""
        stored = {key: value for key, value in model.config.items() if key in ModelMetadata.model_fields}
        try:
            facts = ModelMetadata.model_validate(stored | {"notes": model.notes})
        except ValidationError as error:
            raise UserError(f"{model.source} is damaged at '{dotted(error.errors()[0]['loc'])}'.") from error
        if not (facts.voices and facts.languages and facts.longest_sentence > 0):
            raise UserError(f"{model.source} is damaged: its config lacks the voices, languages or longest_sentence.")
        return TacotronModel(self.settings_of(model), facts, model.weights, model.source, self.network)


def export(bases: TacotronBases[Any], checkpoint: Checkpoint) -> Model:
    """Export a Tacotron checkpoint, set to generate with the reduction factor of its latest training phase."""
    phase = checkpoint.config.phase_list[len(checkpoint.manifest.position.phase_steps) - 1].settings(TacotronPhase)
    settings = bases.schema.model_validate(checkpoint.config.model | {"reduction": phase.reduction})
    facts = ModelMetadata.of(checkpoint.assets())
    model = TacotronModel(settings, facts, checkpoint.weights(bases.family), checkpoint.folder, bases.network)
    return Model(facts.export_config(settings), model.network().state_dict(), source=checkpoint.folder)
