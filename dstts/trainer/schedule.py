"""Work out which steps each phase covers, and the learning rates and loss weights at each step."""

import math
from dataclasses import dataclass, replace

from dstts.api.spec import name_matches
from dstts.config.schema import BatchSize, Config, LossWeight, PhaseConfig
from dstts.errors import UserError
from dstts.storage.checkpoint import Position
from dstts.trainer.sampler import ClipStream


@dataclass(frozen=True)
class PlannedPhase:
    """Hold a phase's config together with its range of steps in the run. Steps count from 1 across all phases."""

    index: int
    config: PhaseConfig
    batch: BatchSize
    steps_before: int
    steps: int
    cursor: int  # The phase's remaining steps begin at this position in the stream of clips.
    longest_warmup: float | None = None  # None limits the warm-up to the length of the phase.

    @property
    def last_step(self) -> int:
        return self.steps_before + self.steps

    @property
    def warmup(self) -> int:
        """Return the number of learning-rate warm-up steps, shortened if necessary so that the warm-up ends in time."""
        return int(min(self.config.schedule.warmup, self.longest_warmup or self.steps))

    def trains(self, parameter: str, by_default: bool) -> bool:
        """Return whether this phase trains a parameter, after applying its `unfreeze` patterns and then `freeze`."""
        # A bare component name switches the component on. It does not unfreeze what the component itself freezes.
        thawed = any("." in pattern and name_matches(parameter, pattern) for pattern in self.config.unfreeze)
        return (by_default or thawed) and not any(name_matches(parameter, pattern) for pattern in self.config.freeze)

    def lr(self, component: str, step: int) -> float:
        """Return a component's learning rate at a step of the run."""
        schedule = self.config.schedule
        done = step - self.steps_before - 1
        if schedule.kind == "noam":  # It counts from the run's first step, so that it goes on through the phases.
            peak = max(self.warmup, 1)
            return self.config.lr[component] * min(step / peak, math.sqrt(peak / step))
        if done < self.warmup:
            return self.config.lr[component] * (done + 1) / self.warmup
        decay_start = max(self.warmup, schedule.hold * self.steps)
        decayed = (done - decay_start) / (self.steps - decay_start) if done > decay_start else 0.0
        left = {"constant": 1.0, "linear": 1 - decayed, "cosine": (1 + math.cos(math.pi * decayed)) / 2}[schedule.kind]
        return self.config.lr[component] * (schedule.floor + (1 - schedule.floor) * left)

    def loss_weight(self, name: str, step: int) -> float:
        """Return a loss's weight at a step of the run, after its delayed start and its linear warm-up."""
        loss = self.config.losses.get(name) or LossWeight()
        active = step - self.steps_before - loss.start
        return loss.weight * min(1.0, max(0.0, active / max(loss.warmup, 1)))


def out_of_patience(config: Config, position: Position, one_more: bool = False) -> bool:
    """Return whether early stopping ends the current phase, optionally assuming one more unimproved evaluation."""
    patience = config.evaluate.patience
    return patience is not None and position.evaluations_since_best + one_more >= patience


def plan_phases(config: Config, stream: ClipStream, position: Position) -> list[PlannedPhase]:
    """Assign a range of steps to every phase of the config. Finished phases keep the length that they had."""
    listed = config.phase_list
    begun = position.phase_steps
    if [name for name, _ in begun] != [phase.name for phase in listed[: len(begun)]]:
        raise UserError(
            f"{config.run_dir} has been through the phases {', '.join(name for name, _ in begun)}, but the config "
            f"lists {', '.join(phase.name for phase in listed)}. Append new phases at the end, or use another run_dir."
        )
    current = len(begun) - 1
    phases: list[PlannedPhase] = []
    cursor = position.cursor
    for index, phase in enumerate(listed):
        batch = phase.batch.over(config.batch)
        first = cursor
        done = begun[index][1] if index <= current else 0
        if index < current:
            if phase.steps not in (None, done) and index not in position.stopped_early:
                raise UserError(
                    f"phases.{index}.steps is {phase.steps}, but {config.run_dir} left that phase after {done} steps. "
                    f"Set it back to {done} and append another {phase.name} phase, or use another run_dir."
                )
            ahead = 0
        elif index == current and out_of_patience(config, position):
            ahead = 0
        elif phase.epochs:
            drawn = cursor - position.phase_cursor if index == current else 0
            ahead, cursor = stream.steps_to_draw(cursor, math.ceil(phase.epochs * len(stream)) - drawn, batch)
        else:
            assert phase.steps is not None
            ahead = max(0, phase.steps - done)
            if index < len(listed) - 1:
                cursor = stream.after(cursor, ahead, batch)
        phases.append(PlannedPhase(index, phase, batch, phases[-1].last_step if phases else 0, done + ahead, first))
    if position.whole_warmups:
        return [replace(phase, longest_warmup=math.inf) for phase in phases]
    noam = [phase for phase in phases if phase.config.schedule.kind == "noam"]  # They share one warm-up.
    return [replace(phase, longest_warmup=noam[-1].last_step) if phase in noam else phase for phase in phases]
