"""A trained Tacotron, from a checkpoint, an export or an original's files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from torch import Tensor

from dstts.errors import UserError, dotted
from dstts.families.mel_models import Base
from dstts.families.seq2seq.design import Design
from dstts.families.tacotron.data import Facts
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.tensors import with_weights


@dataclass(frozen=True)
class Trained:
    design: Design
    settings: Any
    facts: Facts
    weights: Mapping[str, Tensor]
    source: Path

    @classmethod
    def of_checkpoint(cls, design: Design, checkpoint: Checkpoint) -> Self:
        """It speaks with the reduction factor that it was last trained with."""
        config, phases_begun = checkpoint.manifest.config, len(checkpoint.manifest.position.phase_steps)
        model = config["model"] | {"reduction": config["phases"][phases_begun - 1]["reduction"]}
        settings, weights = design.origins.schema.model_validate(model), checkpoint.weights(design.name)
        return cls(design, settings, Facts.of(checkpoint.assets()), weights, checkpoint.folder)

    @classmethod
    def of_base(cls, design: Design, base: Base) -> Self:
        try:
            facts = Facts.among(base.facts)
        except ValidationError as error:
            raise UserError(f"{base.source} is damaged at '{dotted(error.errors()[0]['loc'])}'.") from error
        if not (facts.voices and facts.languages and facts.longest_sentence > 0):
            raise UserError(f"{base.source} is damaged: its config lacks the voices, languages or longest_sentence.")
        return cls(design, design.origins.of_base(base), facts, base.tensors, base.source)

    @classmethod
    def of_content(cls, design: Design, content: Model) -> Self:
        return cls.of_base(design, Base(Path("the export"), content.config["model"], content.weights, content.config))

    def network(self) -> Any:
        build = partial(self.design.build, self.settings)
        return with_weights(build, self.facts.inventory, self.weights, str(self.source))

    def as_export(self) -> Model:
        config = self.facts.model_dump(mode="json", exclude={"notes"}) | {"model": self.settings.lasting()}
        return Model(config, self.network().state_dict(), {})
