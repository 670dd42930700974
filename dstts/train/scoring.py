"""When a checkpoint is scored, and which one is the best."""

import math
from collections.abc import Mapping

from dstts.checkpoint import Best, Position
from dstts.config.evaluation import RATINGS, SIMILARITIES
from dstts.config.schema import Config
from dstts.train.schedule import Stage


def scoring_is_due(config: Config, stage: Stage, step: int) -> bool:
    """At a phase's end, and at the first checkpoint at or after each multiple of `evaluate.every`."""
    every = config.evaluate.every or config.save.every
    return config.evaluate.speak and (step == stage.last_step or step % every < config.save.every)


def judge_of_best(config: Config) -> str | None:
    """A model that the config names may move between launches, so only the default one is told apart."""
    return "resemblyzer" if config.save.best in SIMILARITIES and config.evaluate.speaker_model is None else None


def keep_best(position: Position, measure: str | None, values: Mapping[str, float], judge: str | None = None) -> None:
    """An evaluation that lacks the measure counts for nothing. Of two equal ones, the earlier stays."""
    if measure is None or measure not in values:
        return
    value, sign, best = values[measure], -1 if measure in RATINGS else 1, position.best
    if sign * value < (sign * best.value if best and (best.measure, best.judge) == (measure, judge) else math.inf):
        position.best = Best(measure=measure, step=position.step, value=value, judge=judge)
        position.evaluations_since_best = 0
    else:
        position.evaluations_since_best += 1
