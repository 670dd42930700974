"""The run from its checkpoint to its end: phase by phase, step by step."""

import gc
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from dstts.config.relocation import Relocation
from dstts.config.schema import Config
from dstts.errors import some
from dstts.storage.checkpoint import Checkpoint, Position
from dstts.storage.run_folder import MetricsLog, write_config
from dstts.trainer.assembly import assemble
from dstts.trainer.batches import BatchLoader, StepBatch
from dstts.trainer.cluster.ranks import SharedError
from dstts.trainer.cluster.stopping import Stopped
from dstts.trainer.engine.precision import LossScale
from dstts.trainer.engine.zero import start_deepspeed
from dstts.trainer.features import cached_features
from dstts.trainer.job import Job, other_limit
from dstts.trainer.perf.memory import forget_peak, release_freed_memory, tune_allocator
from dstts.trainer.perf.speed import Speedometer
from dstts.trainer.preflight import announce, check_phases
from dstts.trainer.requirements import check_requirements
from dstts.trainer.sampler import ClipStream, MicroBatching
from dstts.trainer.saving import Saver, amend
from dstts.trainer.schedule import PlannedPhase, out_of_patience, plan_phases
from dstts.trainer.scoring import judge_of_best, keep_best, scoring_is_due
from dstts.trainer.step import Stepper, StepResult
from dstts.trainer.trial import explaining_out_of_memory, size_micro_batches

MOST_IN_A_ROW = 5  # steps that cannot be taken. All ranks skip them together, and this many end the run.
HELD_OUT_CLIPS_AT_ONCE = 64


@dataclass
class Streak:
    """Skipped steps in a row."""

    before: Position  # where the run stood when it began
    length: int = 0
    only_unreadable: bool = True  # Then no weight has changed since, and none is suspect.


class Trainer:
    def __init__(self, job: Job, checkpoint: Checkpoint | None) -> None:
        self.job = job
        self.checkpoint = checkpoint
        self.position = checkpoint.manifest.position.model_copy(deep=True) if checkpoint else Position()
        self.stream = ClipStream(job.corpus.seconds[: job.corpus.training_clips], job.config.seed, job.corpus.mix)
        self.phases = self._plan()
        job.ranks.together(partial(check_phases, job, self.remaining, self.position.step))
        job.ranks.together(partial(start_deepspeed, job.deepspeed, job.precision, job.ranks))
        self.metrics = job.ranks.together(self._open_folder)
        self.loss_scale = LossScale(job.precision == "fp16", self.position.loss_scale, self.position.steps_at_scale)
        self.streak: Streak | None = None
        self.saved_step = self.position.step
        self.saved_at = time.monotonic()
        self.save_seconds: list[float] = []
        self.micro_batching: dict[int, MicroBatching] = {}  # by the index of the phase

    @property
    def remaining(self) -> list[PlannedPhase]:
        return [phase for phase in self.phases if phase.last_step > self.position.step]

    def run(self) -> None:
        job = self.job
        if self.position.unscored:
            self._conclude_evaluation()
        if not self.remaining:
            early = out_of_patience(job.config, self.position)
            remedy = "Raise evaluate.patience or add a phase" if early else "Add steps or a phase"
            job.console.say(f"{job.config.run_dir} is finished at step {self.position.step}. {remedy} to go on.")
            return
        check_requirements(job, self.remaining, self.checkpoint)
        announce(job, self.phases, self.checkpoint)
        tune_allocator(job.ranks.device, frugal=job.config.activation_checkpointing)
        gc.freeze()  # Or every full collection would walk all the libraries and clips again, and stall all ranks.
        self.micro_batching = size_micro_batches(job, self.stream, self.remaining, self.checkpoint)
        while self.remaining:
            phase = self.remaining[0]
            with explaining_out_of_memory(job, phase, self.micro_batching[phase.index]):
                self._run_phase(phase)
            gc.collect()  # An engine is full of reference cycles, and what comes next needs its memory.
            if self.position.unscored:
                forget_peak(job.ranks.device)
                self._conclude_evaluation()

    def _plan(self) -> list[PlannedPhase]:
        return self.job.ranks.together(partial(plan_phases, self.job.config, self.stream, self.position))

    def _run_phase(self, phase: PlannedPhase) -> None:
        job = self.job
        spec = self.job.recipe.phases[phase.index]
        loader = BatchLoader(job, spec, cached_features(job, spec, self.checkpoint), self.micro_batching[phase.index])
        # Before the parts exist, or the forked workers would keep a copy of what is offloaded.
        with loader.steps(self.stream, phase, self.position.step, self.position.cursor) as batches:
            self._train(phase, loader, batches)

    def _train(self, phase: PlannedPhase, loader: BatchLoader, batches: Iterator[StepBatch]) -> None:
        job = self.job
        position = self.position
        watchdog = self.job.context.watchdog
        forget_peak(job.ranks.device)
        parts, updates = assemble(job, phase, self.checkpoint)
        stepper = Stepper(phase, updates, parts, self.loss_scale, job.ranks, watchdog.progress)
        saver = Saver(job, parts, self.checkpoint)

        title = f"{phase.config.name} (phase {phase.index + 1} of {len(self.phases)})"
        progress = job.console.progress(title, phase.steps, position.step - phase.steps_before)
        with watchdog.training(), watchdog.limiting(job.step_limit), progress as bar:
            self.saved_at = time.monotonic()
            self.speed = Speedometer(job)
            for batch in batches:
                self.speed.data_arrived()
                late_here = time.monotonic() - self.saved_at > 60 * job.config.save.minutes
                stop, overdue, unreadable = job.ranks.highest(watchdog.stops.cause, late_here, bool(batch.problem))
                if stop or overdue:
                    with self.speed.paused():
                        self._save(saver, position)
                if stop:
                    raise Stopped(stop, f"Step {position.step} is saved." if position.step else "No step was taken.")

                result = self._step(phase, stepper, batch, unreadable, saver)
                bar.advance(1, "  ".join(f"{name} {value:.3g}" for name, value in result.losses.items()))
                if position.step == phase.last_step or self._is_periodic(len(batch.clips)):
                    with self.speed.paused():
                        self._evaluate_and_save(phase, stepper, loader, saver)
                    if position.unscored or out_of_patience(job.config, position):
                        break
                self.speed.begin_step()
        for part in parts.values():
            part.close()

    def _is_periodic(self, clips: int) -> bool:
        """Whether the step just taken, of this many clips, is one that `save.every` or `save.epochs` names."""
        save = self.job.config.save
        cursor = self.position.cursor
        period = save.epochs * len(self.stream) if save.epochs else math.inf
        return self.position.step % save.every == 0 or cursor // period > (cursor - clips) // period

    def _step(
        self, phase: PlannedPhase, stepper: Stepper, batch: StepBatch, unreadable: int, saver: Saver
    ) -> StepResult:
        job = self.job
        step = self.position.step + 1
        if unreadable:
            result = StepResult()
            fault = job.ranks.first_problem(batch.problem)
        else:
            with self.speed.counting() as counter:
                result = stepper.step(batch, step, counter, self.speed.readings)
            fault = self._fault(batch, result)
        if fault:
            self.streak = self.streak or Streak(self.position.model_copy(deep=True))
            self.streak.length += 1
            self.streak.only_unreadable &= bool(unreadable)
        self._advance(phase, batch)
        line = _step_metrics(phase, step, result) | self.speed.figures(batch, result.readings)
        line |= {"loss_scale": self.loss_scale.scale} if self.loss_scale.active else {}
        self._log(line | ({"skipped": True} if unreadable or result.not_finite() else {}))
        if self.streak and self.streak.length == MOST_IN_A_ROW:
            self._give_up(self.streak, f"step {step} was skipped: {fault}", saver)
        if fault:
            job.console.warn(f"step {step} was skipped: {fault}")
        return result

    def _fault(self, batch: StepBatch, result: StepResult) -> str | None:
        """What was wrong with a step. An overflow that a lower loss scale can mend is no fault."""
        if not result.not_finite():
            self.streak = None
            self.loss_scale.after_success()
            return None
        if result.losses_are_finite() and self.loss_scale.back_off():
            return None
        return _name_the_fault(self.job, batch, result)

    def _give_up(self, streak: Streak, problem: str, saver: Saver) -> NoReturn:
        # What a phase's end has saved since then stays the newest.
        if streak.only_unreadable:
            self._save(saver, streak.before)
        kept = f"{self.checkpoint.folder} is intact. " if self.checkpoint else ""
        remedy = "Bring the audio back, and start again." if streak.only_unreadable else "Try a lower lr."
        raise SharedError(f"{problem} That makes {streak.length} in a row. {kept}{remedy}")

    def _evaluate_and_save(self, phase: PlannedPhase, stepper: Stepper, loader: BatchLoader, saver: Saver) -> None:
        try:
            losses = stepper.evaluate(self._held_out(loader))
            self._record(losses)
            shown = ", ".join(f"{name} {value:.4g}" for name, value in losses.items())
            self.job.console.say(f"step {self.position.step}, held-out losses: {shown}")
        except SharedError as error:
            self.job.console.warn(f"the evaluation at step {self.position.step} was left out: {error}")
        self.position.unscored = loader.phase.scored and scoring_is_due(self.job.config, phase, self.position.step)
        self._save(saver, self.position)
        if not (self.position.unscored and self.job.recipe.speaks_alone):  # Or else `run` does, without the parts.
            self._conclude_evaluation()

    def _conclude_evaluation(self) -> None:
        """Scores come from the saved checkpoint. So they need no engine, and a failure cannot cost the weights."""
        job = self.job
        position = self.position
        watchdog = self.job.context.watchdog
        assert self.checkpoint is not None
        with watchdog.limiting(other_limit(job.config)):
            if position.unscored:
                with watchdog.all_saved():
                    scores = job.monitor.score(self.checkpoint) if job.monitor else {}
                gc.collect()
                forget_peak(job.ranks.device)
                self._record(scores)
                job.ranks.together(lambda: self.metrics.sync() if self.metrics else None)
                position.unscored = False
                self.checkpoint = amend(job, self.checkpoint, position, prune=self.streak is None)
            if job.monitor:
                job.monitor.publish(position)
            if out_of_patience(job.config, position):
                job.console.say(
                    f"the {position.phase_steps[-1][0]} phase ends at step {position.step}, since "
                    f"{job.config.save.best} has not improved in {position.evaluations_since_best} evaluation(s)."
                )
                self.phases = self._plan()

    def _record(self, values: Mapping[str, float]) -> None:
        if values:
            self._log({f"eval/{name}": value for name, value in values.items()})
        keep_best(self.position, self.job.config.save.best, values, judge_of_best(self.job.config))

    def _held_out(self, loader: BatchLoader) -> Iterator[StepBatch]:
        """The same crops and references at every evaluation, so that the figures can be compared."""
        clips = range(self.job.corpus.training_clips, len(self.job.corpus.seconds))
        for start in range(0, len(clips), HELD_OUT_CLIPS_AT_ONCE):
            batch = loader.load(clips[start : start + HELD_OUT_CLIPS_AT_ONCE], f"held-out {start}")
            if problem := self.job.ranks.first_problem(batch.problem):
                raise SharedError(problem)
            yield batch

    def _advance(self, phase: PlannedPhase, batch: StepBatch) -> None:
        position = self.position
        if len(position.phase_steps) == phase.index:
            if out_of_patience(self.job.config, position):
                position.stopped_early.append(phase.index - 1)
            position.phase_cursor = position.cursor
            position.evaluations_since_best = 0
        position.step += 1
        position.cursor += len(batch.clips)
        position.phase_steps[phase.index :] = [(phase.config.name, position.step - phase.steps_before)]

    def _save(self, saver: Saver, position: Position) -> None:
        """Unless that step is saved already."""
        job = self.job
        started = time.monotonic()
        if position.step > self.saved_step:
            position.loss_scale = self.loss_scale.scale
            position.steps_at_scale = self.loss_scale.steps_at_scale
            release_freed_memory()
            when = job.config.save.deepspeed
            may_be_last = position.step == self.phases[-1].last_step or (
                len(position.phase_steps) == len(self.phases)
                and out_of_patience(job.config, position, position.unscored)
            )
            native = when == "always" or (when == "last" and may_be_last)
            with job.context.watchdog.limiting(other_limit(job.config)):
                job.ranks.together(lambda: self.metrics.sync() if self.metrics else None)
                # While steps are failing, the older checkpoints may be the good ones.
                self.checkpoint = saver.save(position, native, prune=self.streak is None)
            release_freed_memory()
            self.saved_step = position.step
            self.save_seconds.append(time.monotonic() - started)
        self.saved_at = time.monotonic()

    def _log(self, values: dict[str, Any]) -> None:
        line = {"step": self.position.step, "phase": self.position.phase_steps[-1][0]} | values
        if self.metrics:
            self.metrics.append(line)
        if self.job.monitor:
            self.job.monitor.log_metrics(line)

    def _open_folder(self) -> MetricsLog | None:
        if not self.job.writer:
            return None
        config = self.job.config
        stored = self.checkpoint.manifest if self.checkpoint else None
        if stored and not self.remaining:  # Of this launch, only what exports read has any effect.
            decoding = {key: value for key, value in config.model.items() if key == "decoding"}
            moved = Relocation.of_run(Path(stored.config["run_dir"]), config.run_dir).apply(stored.config)
            config = Config.model_validate(moved | {"model": moved["model"] | decoding})
        write_config(config, stored.changes if stored else [])
        return MetricsLog(self.job.config.run_dir, self.position.step)


def _step_metrics(phase: PlannedPhase, step: int, result: StepResult) -> dict[str, Any]:
    return {
        **{f"loss/{name}": value for name, value in result.losses.items()},
        **{f"lr/{name}": phase.lr(name, step) for name in result.gradient_norms},
        **{f"grad_norm/{name}": value for name, value in result.gradient_norms.items()},
    }


def _name_the_fault(job: Job, batch: StepBatch, result: StepResult) -> str:
    """Every rank calls this."""
    suspects = sorted(set().union(*job.ranks.gather(result.suspect_clips))) or batch.clips
    names = list(dict.fromkeys(map(job.clip_name, suspects)))
    problem = f"{' and '.join(result.not_finite())} was not finite"
    job.console.log(f"{problem}, with the clips {', '.join(names)}\n")
    return f"{problem}, with the clips {some(names, 8)}."
