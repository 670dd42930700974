"""What makes one Tacotron differ from the other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from dstts.families.seq2seq.batch import Batch
from dstts.families.seq2seq.text.symbols import Inventory
from dstts.families.single_network import Origins
from dstts.spec import Modules, Terms


class Network(Protocol):
    def __call__(self, batch: Batch) -> Any:
        """Teacher-forced. The result has `refined`: the mels after the postnet."""

    def speak(
        self, tokens: Tensor, speaker: int, reduction: int, most_steps: int, dice: torch.Generator
    ) -> tuple[Tensor, bool]:
        """(frames, bands), and whether it stopped by itself."""


@dataclass(frozen=True)
class Design:
    origins: Origins[Any]
    # Its embeddings are called `embedding` and `speakers`.
    build: Callable[[Any, Inventory], Any]
    optimizer: type[torch.optim.Optimizer]
    losses: Callable[[Any, Modules, Batch], Terms]  # (settings, ...)
    counts: Callable[[int, int, int, int], Mapping[str, int]]  # of a clip's (tokens, frames, steps, reduction)

    @property
    def name(self) -> str:
        """Of the family, and of its one component."""
        return self.origins.family
