"""The run from its checkpoint to its end: phase by phase, step by step."""

import gc
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from dstts.checkpoint import Checkpoint, Position
from dstts.spec import derive_seed
from dstts.train.assembly import assemble, check_freezing
from dstts.train.features import cached_features
from dstts.train.feed import Feeder, Work, ahead_of_time
from dstts.train.job import Job
from dstts.train.precision import LossScale
from dstts.train.ranks import SharedError
from dstts.train.run_folder import MetricsLog, write_config
from dstts.train.sampler import ClipStream
from dstts.train.saving import Saver
from dstts.train.schedule import Stage, plan_stages
from dstts.train.step import Stepper, StepResult
from dstts.train.zero import start_deepspeed

MAX_FAULTS_IN_A_ROW = 5


class Trainer:
    def __init__(self, job: Job, checkpoint: Checkpoint | None) -> None:
        self.job, self.checkpoint = job, checkpoint
        self.position = checkpoint.manifest.position.model_copy(deep=True) if checkpoint else Position()
        self.stream = ClipStream(job.corpus.seconds[: job.corpus.training_clips], job.config.seed, job.corpus.mix)
        self.stages = job.ranks.together(partial(plan_stages, job.config, self.stream, self.position))
        self.remaining = [stage for stage in self.stages if stage.last_step > self.position.step]
        job.ranks.together(partial(check_freezing, job, self.remaining))
        job.ranks.together(partial(start_deepspeed, job.deepspeed, job.precision, job.ranks))
        self.metrics = job.ranks.together(self._open_folder)
        self.loss_scale = LossScale(job.precision == "fp16", self.position.loss_scale, self.position.steps_at_scale)
        self.faults_in_a_row = 0

    def run(self) -> None:
        job, say = self.job, self.job.console.say
        if not self.remaining:
            say(f"{job.config.run_dir} is finished at step {self.position.step}. Add steps or a phase to go on.")
            return
        self._announce()
        gc.freeze()  # Or every full collection would walk all the libraries and clips again, and stall all ranks.
        for stage in self.remaining:
            self._run_phase(stage)
            gc.collect()  # An engine is full of reference cycles, and the next phase needs its memory.
        say(f"finished. Next: dstts export {job.config.run_dir} --out DIR")

    def _announce(self) -> None:
        job, say = self.job, self.job.console.say
        stage_name = f"ZeRO-{job.deepspeed['zero_optimization']['stage']}"
        say(f"{job.ranks.size} {job.ranks.device.type} rank(s), {stage_name}, {job.precision}")
        lengths = ", ".join(f"{stage.phase.name} {stage.steps}" for stage in self.stages)
        say(f"{self.stages[-1].last_step} steps planned: {lengths}")
        for stage in self.remaining:
            for name, loss in stage.phase.losses.items():
                if loss.weight and loss.start >= stage.steps:
                    job.console.warn(
                        f"the {name} loss starts after {loss.start} steps, but the {stage.phase.name} phase has only "
                        f"{stage.steps}. Lower phases.{stage.index}.losses.{name}.start, or it has no effect."
                    )
        if self.checkpoint:
            say(f"resuming from {self.checkpoint.folder}")

    def _run_phase(self, stage: Stage) -> None:
        job, position = self.job, self.position
        phase = job.recipe.phases[stage.index]
        features = cached_features(job, phase, self.checkpoint)
        feeder = Feeder(phase, features, job.corpus, stage.batch, job.recipe.clip_overhead, job.config.seed, job.ranks)
        parts, updates = assemble(job, stage, self.checkpoint)
        stepper = Stepper(stage, updates, parts, self.loss_scale, job.ranks)
        saver = Saver(job, parts, self.checkpoint)

        title = f"{stage.phase.name} (phase {stage.index + 1} of {len(self.stages)})"
        with job.console.progress(title, stage.steps, position.step - stage.steps_before) as bar:
            started = time.perf_counter()
            for work in ahead_of_time(self._batches(feeder, stage, position.step, position.cursor), job.ranks.device):
                step = position.step + 1
                # Dropout is seeded anew at each step, so a checkpoint needs no generator state.
                torch.manual_seed(derive_seed(job.config.seed, "dropout", step, job.ranks.rank))
                result = stepper.step(work, step)
                self._advance(stage, work)
                self._log(stage, _step_metrics(job, stage, step, work, result, time.perf_counter() - started))
                self._watch_for_faults(result)
                bar.advance(1, "  ".join(f"{name} {value:.3g}" for name, value in result.losses.items()))
                if step % job.config.save.every == 0 or step == stage.last_step:
                    held_out = stepper.evaluate(self._held_out(feeder))
                    self._log(stage, {f"eval/{name}": value for name, value in held_out.items()})
                    self._save(saver)
                started = time.perf_counter()
        for part in parts.values():
            part.close()

    def _batches(self, feeder: Feeder, stage: Stage, done: int, cursor: int) -> Iterator[Work]:
        for step in range(done + 1, stage.last_step + 1):
            clips = self.stream.batch(cursor, stage.batch)
            cursor += len(clips)
            yield feeder.load(clips, step)

    def _held_out(self, feeder: Feeder) -> Iterator[Work]:
        """The same crops and references at every evaluation, so that the figures can be compared."""
        clips = range(self.job.corpus.training_clips, len(self.job.corpus.seconds))
        for start in range(0, len(clips), size := 64):
            yield feeder.load(clips[start : start + size], f"held-out {start}")

    def _advance(self, stage: Stage, work: Work) -> None:
        position = self.position
        if len(position.phase_steps) == stage.index:
            position.phase_cursor = position.cursor
        position.step += 1
        position.cursor += len(work.clips)
        position.phase_steps[stage.index :] = [(stage.phase.name, position.step - stage.steps_before)]

    def _watch_for_faults(self, result: StepResult) -> None:
        if not (culprits := result.not_finite()):
            self.faults_in_a_row = 0
            self.loss_scale.after_success()
            return
        if result.losses_are_finite() and self.loss_scale.back_off():
            return
        self.faults_in_a_row += 1
        problem = f"step {self.position.step} was skipped, since {' and '.join(culprits)} was not finite"
        if self.faults_in_a_row == MAX_FAULTS_IN_A_ROW:
            kept = f"{self.checkpoint.folder} is intact. " if self.checkpoint else ""
            raise SharedError(f"{problem}, and that makes {MAX_FAULTS_IN_A_ROW} in a row. {kept}Try a lower lr.")
        self.job.console.warn(f"{problem}.")

    def _save(self, saver: Saver) -> None:
        position, when = self.position, self.job.config.save.deepspeed
        position.loss_scale, position.steps_at_scale = self.loss_scale.scale, self.loss_scale.steps_at_scale
        if self.metrics:
            self.metrics.sync()
        native = when == "always" or (when == "last" and position.step == self.stages[-1].last_step)
        self.checkpoint = saver.save(position, native)

    def _log(self, stage: Stage, values: dict[str, Any]) -> None:
        if self.metrics:
            self.metrics.append({"step": self.position.step, "phase": stage.phase.name} | values)

    def _open_folder(self) -> MetricsLog | None:
        if not self.job.writer:
            return None
        write_config(self.job.config)
        return MetricsLog(self.job.config.run_dir, self.position.step)


def _step_metrics(job: Job, stage: Stage, step: int, work: Work, result: StepResult, seconds: float) -> dict[str, Any]:
    return {
        **{f"loss/{name}": value for name, value in result.losses.items()},
        **{f"lr/{name}": stage.lr(name, step) for name in result.gradient_norms},
        **{f"grad_norm/{name}": value for name, value in result.gradient_norms.items()},
        **({"skipped": True} if result.not_finite() else {}),
        "clips": len(work.clips),
        "audio_seconds": sum(job.corpus.seconds[clip] for clip in work.clips),
        "step_seconds": seconds,
    }
