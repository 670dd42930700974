"""A trained Tacotron of either kind, be it a base, a checkpoint or an export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor

from dstts.api.family import Assets
from dstts.api.spec import matches
from dstts.config.values import Section
from dstts.data.clips import DEFAULT_SPEAKER
from dstts.errors import UserError, dotted
from dstts.families.mel_models import FACTS, MelBases
from dstts.families.tacotron.config import SharedSettings
from dstts.families.tacotron.text import Inventory
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.meta_init import with_weights
from dstts.text.languages import primary_language

LONGEST_SENTENCE = 200

S = TypeVar("S", bound=SharedSettings)
# By the first pattern that a tensor's name fits: for each dimension, the sizes of its parts but the last.
Blocks = Mapping[str, tuple[Sequence[int], ...]]


class Facts(Section):
    """What a model has from its data. A run keeps them as an asset, and an export in its config."""

    inventory: Inventory = Inventory()
    languages: tuple[str, ...] = ()
    voices: tuple[str, ...] = ()  # the one with the most audio first
    longest_sentence: int = 0
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, assets: Assets) -> Self:
        return cls.model_validate_json(assets[FACTS])

    @classmethod
    def of_published(cls, inventory: Inventory, language: str) -> Self:
        voices = inventory.speakers or (DEFAULT_SPEAKER,)
        languages = (primary_language(language),)
        return cls(inventory=inventory, languages=languages, voices=voices, longest_sentence=LONGEST_SENTENCE)

    def export_config(self, settings: SharedSettings) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"notes"}) | {"model": settings.lasting()}


@dataclass(frozen=True)
class TacotronModel(Generic[S]):
    """A typed view of a `Model`."""

    settings: S
    facts: Facts
    weights: Mapping[str, Tensor]
    source: Path
    build: Callable[[S, Inventory], Any]

    def network(self) -> Any:
        return with_weights(partial(self.build, self.settings), self.facts.inventory, self.weights, str(self.source))

    def widened(self, widths: Mapping[str, int], blocks: Callable[[S], Blocks], theirs: str) -> dict[str, Tensor]:
        """Both originals have fixed widths. A narrower network, filled up with zeros, computes the same in theirs."""
        for key, most in widths.items():
            own = getattr(self.settings, key)
            if own > most:
                raise UserError(
                    f"{theirs} has room for a {key} of {most}, and this model has {own}. Use --format dstts."
                )
        wide = self.settings.model_copy(update=widths)
        with torch.device("meta"):
            shells = self.build(wide, self.facts.inventory).state_dict()
        tensors = dict(self.weights)
        for name, shell in shells.items():
            for dim, size in enumerate(shell.shape):
                narrow = _sizes(blocks(self.settings), name, dim, tensors[name].shape[dim])
                parts = zip(tensors[name].split(narrow, dim), _sizes(blocks(wide), name, dim, size), strict=True)
                tensors[name] = torch.cat([_filled(part, wanted, dim) for part, wanted in parts], dim)
        return tensors


def _sizes(blocks: Blocks, name: str, dim: int, total: int) -> list[int]:
    by_dim = next((sizes for pattern, sizes in blocks.items() if matches(name, pattern)), ())
    leading = by_dim[dim] if dim < len(by_dim) else ()
    return [*leading, total - sum(leading)]


def _filled(part: Tensor, size: int, dim: int) -> Tensor:
    shape = list(part.shape)
    shape[dim] = size - shape[dim]
    return torch.cat([part, part.new_zeros(shape)], dim)


@dataclass(frozen=True, kw_only=True)
class TacotronBases(MelBases[S]):
    # Its embeddings are called `embedding` and `speakers`. A call is teacher-forced, and its result has `refined`:
    # the mels after the postnet. `speak` runs freely, and also tells whether it stopped by itself.
    network: Callable[[S, Inventory], Any]

    def view(self, model: Model) -> TacotronModel[S]:
        stored = {key: value for key, value in model.config.items() if key in Facts.model_fields}
        try:
            facts = Facts.model_validate(stored | {"notes": model.notes})
        except ValidationError as error:
            raise UserError(f"{model.source} is damaged at '{dotted(error.errors()[0]['loc'])}'.") from error
        if not (facts.voices and facts.languages and facts.longest_sentence > 0):
            raise UserError(f"{model.source} is damaged: its config lacks the voices, languages or longest_sentence.")
        return TacotronModel(self.settings_of(model), facts, model.weights, model.source, self.network)


def export(bases: TacotronBases[Any], checkpoint: Checkpoint) -> Model:
    """It speaks with the reduction factor that it was last trained with."""
    config = checkpoint.manifest.config
    phases_begun = len(checkpoint.manifest.position.phase_steps)
    reduction = config["phases"][phases_begun - 1]["reduction"]
    settings = bases.schema.model_validate(config["model"] | {"reduction": reduction})
    facts = Facts.of(checkpoint.assets())
    model = TacotronModel(settings, facts, checkpoint.weights(bases.family), checkpoint.folder, bases.network)
    return Model(facts.export_config(settings), model.network().state_dict(), source=checkpoint.folder)
