"""Run the training loop from a run's newest checkpoint to its end, phase by phase and step by step."""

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
from dstts.errors import short_list
from dstts.storage.checkpoint import Checkpoint, Position
from dstts.storage.run_folder import MetricsLog, write_config
from dstts.trainer import assembly, preflight, requirements, scoring, trial
from dstts.trainer.batches import BatchLoader, StepBatch
from dstts.trainer.cluster.ranks import SharedError
from dstts.trainer.cluster.stopping import Stopped
from dstts.trainer.engine.precision import LossScale
from dstts.trainer.engine.zero import start_deepspeed
from dstts.trainer.features import cached_features
from dstts.trainer.job import Job, non_step_limit
from dstts.trainer.perf.memory import release_freed_memory, reset_peak_memory, tune_allocator
from dstts.trainer.perf.speed import Speedometer
from dstts.trainer.sampler import ClipStream, MicroBatching
from dstts.trainer.saving import Saver, amend
from dstts.trainer.schedule import PlannedPhase, out_of_patience, plan_phases
from dstts.trainer.step import Stepper, StepResult

MAX_SKIPPED_IN_A_ROW = 5  # All ranks skip a failed step together, and this many skipped steps in a row end the run.
VALIDATION_BATCH_CLIPS = 64


@dataclass
class Streak:
    """Track a series of consecutive training steps that had to be skipped."""

    before: Position  # This is where the run stood before the first skipped step.
    length: int = 0
    only_unreadable: bool = True  # If only unreadable audio was to blame, the weights are unchanged and sound.


class Trainer:
    """Train a job on this rank: take its steps, evaluate, save checkpoints, and respond to stop requests."""

    def __init__(self, job: Job, checkpoint: Checkpoint | None) -> None:
        self.job = job
        self.checkpoint = checkpoint
        self.position = checkpoint.manifest.position.model_copy(deep=True) if checkpoint else Position()
        self.stream = ClipStream(job.corpus.seconds[: job.corpus.training_clips], job.config.seed, job.corpus.mix)
        self.phases = self._plan()
        job.ranks.run_on_all_ranks(partial(preflight.check_phases, job, self.remaining, self.position.step))
        job.ranks.run_on_all_ranks(partial(start_deepspeed, job.deepspeed, job.precision, job.ranks))
        self.metrics = job.ranks.run_on_all_ranks(self._open_folder)
        self.loss_scale = LossScale(job.precision == "fp16", self.position.loss_scale, self.position.steps_at_scale)
        self.streak: Streak | None = None
        self.saved_step = self.position.step
        self.saved_at = time.monotonic()
        self.save_seconds: list[float] = []
        self.micro_batching: dict[int, MicroBatching] = {}  # The key is the index of the phase.

    @property
    def remaining(self) -> list[PlannedPhase]:
        """Return the phases that still have steps to take."""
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
        requirements.check_requirements(job, self.remaining, self.checkpoint)
        preflight.announce(job, self.phases, self.checkpoint)
        tune_allocator(job.ranks.device, frugal=job.config.activation_checkpointing)
        gc.freeze()  # Otherwise every full collection would walk all the libraries and clips, and stall all ranks.
        self.micro_batching = trial.size_micro_batches(job, self.stream, self.remaining, self.checkpoint)
        while self.remaining:
            phase = self.remaining[0]
            with trial.explaining_out_of_memory(job, phase, self.micro_batching[phase.index]):
                self._run_phase(phase)
            gc.collect()  # An engine is full of reference cycles, and what comes next needs its memory.
            if self.position.unscored:
                reset_peak_memory(job.ranks.device)
                self._conclude_evaluation()

    def _plan(self) -> list[PlannedPhase]:
        return self.job.ranks.run_on_all_ranks(partial(plan_phases, self.job.config, self.stream, self.position))

    def _run_phase(self, phase: PlannedPhase) -> None:
        spec = self.job.recipe.phases[phase.index]
        features = cached_features(self.job, spec, self.checkpoint)
        loader = BatchLoader(self.job, spec, features, self.micro_batching[phase.index])
        # The workers are forked before the parts exist, or they would keep a copy of the offloaded tensors.
        with loader.steps(self.stream, phase, self.position.step, self.position.cursor) as batches:
            self._train(phase, loader, batches)

    def _train(self, phase: PlannedPhase, loader: BatchLoader, batches: Iterator[StepBatch]) -> None:
        job = self.job
        position = self.position
        reset_peak_memory(job.ranks.device)
        parts, updates = assembly.assemble(job, phase, self.checkpoint)
        stepper = Stepper(phase, updates, parts, self.loss_scale, job.ranks, job.watchdog.progress)
        saver = Saver(job, parts, self.checkpoint)

        title = f"{phase.config.name} (phase {phase.index + 1} of {len(self.phases)})"
        progress = job.console.progress(title, phase.steps, position.step - phase.steps_before)
        with job.watchdog.unsaved_work(True), job.watchdog.limiting(job.step_limit), progress as bar:
            self.saved_at = time.monotonic()
            self.speed = Speedometer(job)
            for batch in batches:
                self.speed.data_arrived()
                save_is_due = time.monotonic() - self.saved_at > 60 * job.config.save.minutes
                stop, overdue, unreadable = job.ranks.all_reduce_max(
                    job.watchdog.stops.cause, save_is_due, bool(batch.problem)
                )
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
        """Return whether `save.every` or `save.epochs` asks for a checkpoint after the step just taken."""
        save = self.job.config.save
        cursor = self.position.cursor
        period = save.epochs * len(self.stream) if save.epochs else math.inf
        return self.position.step % save.every == 0 or cursor // period > (cursor - clips) // period

    def _step(
        self, phase: PlannedPhase, stepper: Stepper, batch: StepBatch, unreadable: int, saver: Saver
    ) -> StepResult:
        step = self.position.step + 1
        if unreadable:
            result = StepResult()
            fault = self.job.ranks.first_problem(batch.problem)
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
        if self.streak and self.streak.length == MAX_SKIPPED_IN_A_ROW:
            self._give_up(self.streak, f"step {step} was skipped: {fault}", saver)
        if fault:
            self.job.console.warn(f"step {step} was skipped: {fault}")
        return result

    def _fault(self, batch: StepBatch, result: StepResult) -> str | None:
        """Update the loss scale after a step, and describe the step's non-finite values, or return None if it is sound.

        An fp16 overflow that a lower loss scale can cure does not count as a fault.
        """
        if not result.not_finite():
            self.streak = None
            self.loss_scale.after_success()
            return None
        if result.losses_are_finite() and self.loss_scale.back_off():
            return None
        return _describe_fault(self.job, batch, result)

    def _give_up(self, streak: Streak, problem: str, saver: Saver) -> NoReturn:
        """End the run with an error after too many consecutive skipped steps."""
        # If a phase has ended since the streak began, its checkpoint stays the newest.
        if streak.only_unreadable:
            self._save(saver, streak.before)
        intact = f"{self.checkpoint.folder} is intact. " if self.checkpoint else ""
        remedy = "Bring the audio back, and start again." if streak.only_unreadable else "Try a lower lr."
        raise SharedError(f"{problem} That makes {streak.length} in a row. {intact}{remedy}")

    def _evaluate_and_save(self, phase: PlannedPhase, stepper: Stepper, loader: BatchLoader, saver: Saver) -> None:
        try:
            losses = stepper.evaluate(self._validation_batches(loader))
            self._record(losses)
            shown = ", ".join(f"{name} {value:.4g}" for name, value in losses.items())
            self.job.console.say(f"step {self.position.step}, validation losses: {shown}")
        except SharedError as error:
            self.job.console.warn(f"the evaluation at step {self.position.step} was left out: {error}")
        self.position.unscored = loader.phase.scored and scoring.scoring_is_due(
            self.job.config, phase, self.position.step
        )
        self._save(saver, self.position)
        # A model that does not fit twice is scored by `run`, after the parts have been freed.
        if not (self.position.unscored and self.job.recipe.speaks_alone):
            self._conclude_evaluation()

    def _conclude_evaluation(self) -> None:
        """Score the newest checkpoint if that is due, publish the results, and apply early stopping.

        Scores come from the saved files, so they need no engine, and a failure cannot lose any weights.
        """
        job = self.job
        position = self.position
        assert self.checkpoint is not None
        with job.watchdog.limiting(non_step_limit(job.config)):
            if position.unscored:
                with job.watchdog.unsaved_work(False):
                    scores = job.monitor.score(self.checkpoint) if job.monitor else {}
                gc.collect()
                reset_peak_memory(job.ranks.device)
                self._record(scores)
                self._sync_metrics()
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
        scoring.keep_best(self.position, self.job.config.save.best, values, scoring.best_metric_model(self.job.config))

    def _validation_batches(self, loader: BatchLoader) -> Iterator[StepBatch]:
        """Yield the validation batches, with the same crops and references each time so that losses are comparable."""
        clips = range(self.job.corpus.training_clips, len(self.job.corpus.seconds))
        for start in range(0, len(clips), VALIDATION_BATCH_CLIPS):
            yield loader.load(clips[start : start + VALIDATION_BATCH_CLIPS], f"held-out {start}")

    def _advance(self, phase: PlannedPhase, batch: StepBatch) -> None:
        """Move the run's position past the step just taken, recording the start of a new phase if there is one."""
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
        """Save a checkpoint, unless this step already has one."""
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
            with job.watchdog.limiting(non_step_limit(job.config)):
                self._sync_metrics()
                # While steps are failing, the older checkpoints may be the good ones.
                self.checkpoint = saver.save(position, native, prune=self.streak is None)
            release_freed_memory()
            self.saved_step = position.step
            self.save_seconds.append(time.monotonic() - started)
        self.saved_at = time.monotonic()

    def _sync_metrics(self) -> None:
        self.job.ranks.run_on_all_ranks(lambda: self.metrics.sync() if self.metrics else None)

    def _log(self, values: dict[str, Any]) -> None:
        line = {"step": self.position.step, "phase": self.position.phase_steps[-1][0]} | values
        if self.metrics:
            self.metrics.append(line)
        if self.job.monitor:
            self.job.monitor.log_metrics(line)

    def _open_folder(self) -> MetricsLog | None:
        """Write the run's config.yaml and open its metrics log, on the ranks that write the run's folder."""
        if not self.job.writer:
            return None
        config = self.job.config
        stored = self.checkpoint.manifest if self.checkpoint else None
        if stored and not self.remaining:  # A finished run takes only the decoding settings, which exports read.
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


def _describe_fault(job: Job, batch: StepBatch, result: StepResult) -> str:
    """Describe which loss or gradient was not finite, and which clips may be the cause. Every rank must call this."""
    suspects = sorted(set().union(*job.ranks.gather(result.suspect_clips))) or batch.clips
    names = list(dict.fromkeys(map(job.clip_name, suspects)))
    problem = f"{' and '.join(result.not_finite())} was not finite"
    job.console.log(f"{problem}, with the clips {', '.join(names)}\n")
    return f"{problem}, with the clips {short_list(names, 8)}."
