"""Define the validated inputs of a training run, and the interface through which its progress is monitored."""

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
from dstts.trainer.cluster.watchdog import Limit, Watchdog


class Monitor(Protocol):
    """Receive a run's metrics, and score its checkpoints.

    Every rank makes each call. No method may raise an exception or affect the training.
    """

    def log_metrics(self, line: Mapping[str, Any]) -> None:
        """Record one line of metrics, as it is written to metrics.jsonl."""

    def score(self, checkpoint: Checkpoint) -> Mapping[str, float]:
        """Generate samples from a checkpoint, and return their evaluation metrics."""

    def publish(self, position: Position) -> None:
        """Publish the results of the evaluation that has just finished."""


@dataclass(frozen=True)
class Job:
    """Hold everything that the trainer needs for a run: its config, recipe, data, precision and process group."""

    config: Config
    recipe: Recipe
    corpus: Corpus
    clip_name: Callable[[int], str]
    assets: Mapping[str, bytes]  # These are the family's files, which every checkpoint stores.
    deepspeed: dict[str, Any]
    precision: str
    context: RankContext
    writer: bool  # This rank writes the run's folder. Each node without a shared disk has one such rank.
    monitor: Monitor | None = None
    origin: Origin | None = None

    @property
    def ranks(self) -> Ranks:
        return self.context.ranks

    @property
    def console(self) -> Console:
        return self.context.console

    @property
    def watchdog(self) -> Watchdog:
        return self.context.watchdog

    @property
    def step_limit(self) -> Limit:
        return Limit(self.config.timeouts.step, "If a micro-batch can take that long, raise timeouts.step.")


def non_step_limit(config: Config) -> Limit:
    """Return the time-out for work other than training steps, such as reading data and saving checkpoints."""
    return Limit(config.timeouts.other, "If reading or saving can take that long, raise timeouts.other.")
