"""The scheduler: which steps each phase covers, and the rates and loss weights at each step."""

import math
from dataclasses import dataclass, replace

from dstts.api.spec import matches
from dstts.config.schema import BatchSize, Config, LossWeight, PhaseConfig
from dstts.errors import UserError
from dstts.storage.checkpoint import Position
from dstts.trainer.sampler import ClipStream


@dataclass(frozen=True)
class PlannedPhase:
    """A phase of the config, placed in the run. Steps count from 1 through all phases."""

    index: int
    config: PhaseConfig
    batch: BatchSize
    steps_before: int
    steps: int
    cursor: int  # into the stream of clips, where the steps that remain begin
    longest_warmup: float | None = None  # None: its own length

    @property
    def last_step(self) -> int:
        return self.steps_before + self.steps

    @property
    def warmup(self) -> int:
        return int(min(self.config.schedule.warmup, self.longest_warmup or self.steps))

    def trains(self, parameter: str, by_default: bool) -> bool:
        """After the phase's `unfreeze`, then its `freeze`."""
        # A bare component name switches the component on. It does not reach what that component keeps frozen.
        thawed = any("." in pattern and matches(parameter, pattern) for pattern in self.config.unfreeze)
        return (by_default or thawed) and not any(matches(parameter, pattern) for pattern in self.config.freeze)

    def lr(self, component: str, step: int) -> float:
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
        loss = self.config.losses.get(name) or LossWeight()
        active = step - self.steps_before - loss.start
        return loss.weight * min(1.0, max(0.0, active / max(loss.warmup, 1)))


def out_of_patience(config: Config, position: Position, one_more: bool = False) -> bool:
    """Whether the current phase ends early, or would after one more evaluation without a new best."""
    patience = config.evaluate.patience
    return patience is not None and position.evaluations_since_best + one_more >= patience


def plan_phases(config: Config, stream: ClipStream, position: Position) -> list[PlannedPhase]:
    """All phases of the run. Those that lie behind the position keep the length that they had."""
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
