"""What makes one Tacotron differ from the other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from dstts.api.spec import Modules, Terms
from dstts.families.mel_models import Origins
from dstts.families.tacotron.batches import Batch
from dstts.families.tacotron.text import Inventory


@dataclass(frozen=True)
class Design:
    origins: Origins[Any]
    # The network's embeddings are called `embedding` and `speakers`. A call is teacher-forced, and its result has
    # `refined`: the mels after the postnet. `speak` runs freely, and also tells whether it stopped by itself.
    build: Callable[[Any, Inventory], Any]
    optimizer: type[torch.optim.Optimizer]
    losses: Callable[[Any, Modules, Batch], Terms]  # (settings, ...)
    counts: Callable[[int, int, int, int], Mapping[str, int]]  # of a clip's (tokens, frames, steps, reduction)

    @property
    def name(self) -> str:
        """Of the family, and of its one component."""
        return self.origins.family
