"""Everything that a run is made of, checked and ready for the trainer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from dstts.api.spec import Recipe
from dstts.config.schema import Config
from dstts.console import Console
from dstts.data.corpus import Corpus
from dstts.storage.checkpoint import Checkpoint, Position
from dstts.storage.origin import Origin
from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.cluster.supervision import RankContext
from dstts.trainer.cluster.watchdog import Limit


class Monitor(Protocol):
    """Whoever follows the run. Every rank makes each call. None of them raises, and none touches the training."""

    def log_metrics(self, line: Mapping[str, Any]) -> None:
        """A line of metrics.jsonl."""

    def score(self, checkpoint: Checkpoint) -> Mapping[str, float]: ...

    def publish(self, position: Position) -> None:
        """An evaluation is complete."""


@dataclass(frozen=True)
class Job:
    config: Config
    recipe: Recipe
    corpus: Corpus
    clip_name: Callable[[int], str]
    assets: Mapping[str, bytes]  # the family's files, stored in every checkpoint
    deepspeed: dict[str, Any]
    precision: str
    context: RankContext
    writer: bool  # whether this rank writes the run folder; each node without a shared disk has one
    monitor: Monitor | None = None
    origin: Origin | None = None

    @property
    def ranks(self) -> Ranks:
        return self.context.ranks

    @property
    def console(self) -> Console:
        return self.context.console

    @property
    def step_limit(self) -> Limit:
        return Limit(self.config.timeouts.step, "If a micro-batch can take that long, raise timeouts.step.")


def other_limit(config: Config) -> Limit:
    return Limit(config.timeouts.other, "If reading or saving can take that long, raise timeouts.other.")
