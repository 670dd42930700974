"""Who follows a run: its evaluation, its trackers and its report."""

import traceback
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from dstts.api.registry import family_named
from dstts.config.schema import Config
from dstts.data.dataset import Dataset
from dstts.errors import describe
from dstts.evaluation.in_run import Evaluator
from dstts.evaluation.report import write_report
from dstts.evaluation.report.history import History
from dstts.evaluation.trackers import Trackers
from dstts.storage.checkpoint import Checkpoint
from dstts.train.cluster.stopping import Stopped
from dstts.train.cluster.supervision import RankContext


class RunMonitor:
    def __init__(
        self, config: Config, dataset: Dataset, context: RankContext, writer: bool, resumed: Checkpoint | None
    ) -> None:
        self._config, self._context, self._writer = config, context, writer
        self._resumed_step = step = resumed.manifest.position.step if resumed else 0
        speaks = config.evaluate.speak and family_named(config.family).speaker
        self._evaluator = Evaluator(config, dataset, context, writer, step) if speaks else None
        self._trackers: Trackers | None = None
        self._history = History()

    def __enter__(self) -> Self:
        if self._context.ranks.rank == 0:
            self._trackers = Trackers(self._config, self._resumed_step, self._context.console)
        return self

    def __exit__(self, kind: object, error: BaseException | None, where: TracebackType | None) -> None:
        if self._trackers:
            self._trackers.close(failed=error is not None and not isinstance(error, Stopped))

    def hear(self, line: Mapping[str, Any]) -> None:
        if self._trackers:
            self._trackers.scalars(line)

    def score(self, checkpoint: Checkpoint) -> Mapping[str, float]:
        return self._evaluator.score(checkpoint) if self._evaluator else {}

    def show(self, step: int) -> None:
        if self._trackers:
            self._trackers.samples(step)
        if not self._config.report:
            return
        problem = None
        try:
            if self._writer:
                write_report(self._config.run_dir, self._history)
        except Exception as error:  # noqa: BLE001 (a page is not worth the run)
            self._context.console.log(traceback.format_exc())
            problem = describe(error)
        if problem := self._context.ranks.first_problem(problem):
            self._context.console.warn(f"the report was not written, and training goes on: {problem}")
