"""Pretrained weights, whichever way they are stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.convert.layout import keys_of, place_of
from dstts.storage.tensors import named_tensors, under


@dataclass(frozen=True)
class Base:
    source: Path  # the file or folder to name in messages
    tensors: Mapping[str, Tensor]  # each under its network's name. `slm` stands for the SLM's head.
    sizes: dict[str, Any]  # the `model` settings that the weights are known to have
    likely: dict[str, Any] = field(default_factory=dict)  # those that the user may correct
    from_upstream: bool = True  # It decides the tensors' names.
    notes: tuple[str, ...] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)  # an export's config

    def has(self, name: str) -> bool:
        return bool(self._stored(name))

    def weights(self, name: str, module: nn.Module, settings: Settings) -> dict[str, Tensor]:
        """As the module names them. Those that it lacks keep their names, for the error."""
        if not self.from_upstream:
            return under(name, self.tensors)
        ours = {".".join(place_of(name, inner, settings)): inner for inner in named_tensors(module)}
        return {ours.get(theirs, theirs): tensor for theirs, tensor in self._stored(name).items()}

    def _stored(self, name: str) -> dict[str, Tensor]:
        starts = tuple(f"{key}." for key in (keys_of(name) if self.from_upstream else (name,)))
        return {stored: tensor for stored, tensor in self.tensors.items() if stored.startswith(starts)}
