"""When a checkpoint is scored, and which one is the best."""

import math
from collections.abc import Mapping

from dstts.config.evaluation import RATINGS, SCORES, SIMILARITIES
from dstts.config.schema import Config
from dstts.storage.checkpoint import Best, Position
from dstts.trainer.schedule import PlannedPhase


def scoring_is_due(config: Config, phase: PlannedPhase, step: int) -> bool:
    """At a phase's end, and at the first checkpoint at or after each multiple of `evaluate.every`."""
    every = config.evaluate.every or config.save.every
    return config.evaluate.speak and (step == phase.last_step or step % every < config.save.every)


def judge_of_best(config: Config) -> str | None:
    """A model that the config names may move between launches, so only the default one is told apart."""
    return "resemblyzer" if config.save.best in SIMILARITIES and config.evaluate.speaker_model is None else None


def keep_best(position: Position, measure: str | None, values: Mapping[str, float], judge: str | None = None) -> None:
    """An evaluation that lacks the measure counts for nothing. Of two equal ones, the earlier stays."""
    if not (terms := [name for name in (measure or "").split("+") if name in values]):
        return
    # A loss hears only some of what a phase trains, so an earlier kind of phase cannot compete by it.
    phase = None if terms[0] in SCORES else position.phase_steps[-1][0]
    value = sum(values[name] for name in terms)
    now = Best(measure="+".join(terms), step=position.step, value=value, judge=judge, phase=phase)
    best = position.best
    sign = -1 if measure in RATINGS else 1
    rival = (
        best.value * sign
        if best and (best.measure, best.judge, best.phase) == (now.measure, judge, phase)
        else math.inf
    )
    if now.value * sign < rival:
        position.best = now
        position.evaluations_since_best = 0
    else:
        position.evaluations_since_best += 1
