"""Decide when a checkpoint is scored on generated speech, and keep track of the best checkpoint."""

import math
from collections.abc import Mapping

from dstts.config.evaluation import RATINGS, SCORES, SIMILARITIES
from dstts.config.schema import Config
from dstts.storage.checkpoint import Best, Position
from dstts.trainer.schedule import PlannedPhase


def scoring_is_due(config: Config, phase: PlannedPhase, step: int) -> bool:
    """Return whether to score this step's checkpoint on generated speech.

    That happens at the end of a phase, and at the first checkpoint at or after each multiple of `evaluate.every`.
    """
    every = config.evaluate.every or config.save.every
    return config.evaluate.speak and (step == phase.last_step or step % every < config.save.every)


def best_metric_model(config: Config) -> str | None:
    """Return the name of the default speaker model if it computes the `save.best` metric, and otherwise None.

    A model that the config names may move to another path between launches, so its name is not recorded.
    """
    return "resemblyzer" if config.save.best in SIMILARITIES and config.evaluate.speaker_model is None else None


def keep_best(position: Position, measure: str | None, values: Mapping[str, float], judge: str | None = None) -> None:
    """Record the current step as the best if its metric has improved, or else count one unimproved evaluation.

    An evaluation that lacks the metric is ignored. In a tie, the earlier checkpoint stays the best.
    """
    if not (terms := [name for name in (measure or "").split("+") if name in values]):
        return
    # A loss reflects only part of what a phase trains, so losses are compared only between phases of the same name.
    phase = None if terms[0] in SCORES else position.phase_steps[-1][0]
    value = sum(values[name] for name in terms)
    now = Best(measure="+".join(terms), step=position.step, value=value, judge=judge, phase=phase)
    best = position.best
    sign = -1 if measure in RATINGS else 1
    is_comparable = best and (best.measure, best.judge, best.phase) == (now.measure, judge, phase)
    rival = best.value * sign if best and is_comparable else math.inf
    if now.value * sign < rival:
        position.best = now
        position.evaluations_since_best = 0
    else:
        position.evaluations_since_best += 1
