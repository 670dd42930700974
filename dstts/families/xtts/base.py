"""The pretrained model that a run starts from, whichever way it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

TOKENIZER = "tokenizer.json"
LONGEST_SENTENCE = 250


@dataclass(frozen=True)
class Base:
    source: Path  # the file or folder to name in messages
    sections: dict[str, Any]  # of the `model` settings
    tokenizer: str
    weights: Mapping[str, Tensor]  # under an export's names
    longest_sentence: int = LONGEST_SENTENCE
    from_coqui: bool = False
