"""Everything that a run is made of, checked and ready for the trainer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dstts.config.schema import Config
from dstts.spec import Corpus, Recipe
from dstts.train.console import Console
from dstts.train.ranks import Ranks


@dataclass(frozen=True)
class Job:
    config: Config
    recipe: Recipe
    corpus: Corpus
    assets: Mapping[str, bytes]  # the family's files, stored in every checkpoint
    deepspeed: dict[str, Any]
    precision: str
    ranks: Ranks
    writer: bool  # whether this rank writes the run folder; each node without a shared disk has one
    console: Console
