"""Build the report of `dstts plan`: each phase's memory under each DeepSpeed config, and a recommended setting."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dstts.console import format_table
from dstts.tools.plan.budget import GB, Memory
from dstts.tools.plan.estimator import Estimator, Setting, estimating
from dstts.tools.plan.hardware import Hardware
from dstts.tools.plan.recommendation import Recommendation, recommend
from dstts.tools.plan.timing import step_time
from dstts.trainer.preflight import DiskUse, disk_use, gigabytes
from dstts.trainer.schedule import PlannedPhase

SHOWN = ("zero1", "zero2", "zero3", "zero2_offload", "zero3_offload")


@dataclass(frozen=True)
class PhasePlan:
    """Hold the estimated memory and step time of one training phase."""

    name: str
    steps: int
    memory: dict[str, Memory]  # by DeepSpeed config
    expected_micro_seconds: dict[str, float]  # what `auto` will choose, by DeepSpeed config, if it is used
    seconds_of_audio: float  # for one rank in one step
    compute_seconds: float
    communication_seconds: float
    host_seconds: float
    step_seconds: float
    efficiency: float  # the fraction of the step that is useful compute
    larger_batch: str | None  # If communication takes longer than compute, these overrides balance the two.


@dataclass(frozen=True)
class RunPlan:
    """Hold the results of `dstts plan`, and format them as text or JSON."""

    hardware: Hardware
    precision: str
    configured: Setting
    phases: list[PhasePlan]
    disk: DiskUse
    recommended: Setting | None
    recommended_peak: Memory | None
    advice: str

    def as_json(self) -> str:
        return json.dumps(asdict(self) | {"warnings": self.warnings()}, indent=2)

    def as_text(self) -> str:
        hardware = self.hardware
        recomputing = "with" if self.configured.activation_checkpointing else "without"
        names = list(self.phases[0].memory)
        titles = (Path(name).name + "*" * (name == self.configured.deepspeed) for name in names)
        rows = [["phase", "updates", "efficiency", *titles]]
        for phase in self.phases:
            cells = (self._cell(phase, name) for name in names)
            rows.append([phase.name, str(phase.steps), f"{phase.efficiency:.0%}", *cells])
        auto = any(phase.expected_micro_seconds for phase in self.phases)
        lines = [
            f"Estimated GB on each of {hardware.ranks} {hardware.kind}(s), in {self.precision}, {recomputing} "
            f"activation checkpointing. * marks the configured setting, and ! needs over {hardware.gigabytes:g} GB.",
            *["Brackets show the batch.micro_seconds that `auto` is expected to choose."] * auto,
            "",
            format_table(rows),
            "",
            f"{sum(phase.steps for phase in self.phases)} updates in all.",
            f"Disk: {gigabytes(self.disk.checkpoint)} for a checkpoint, and {gigabytes(self.disk.peak)} at the peak.",
            self.advice,
        ]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings())])

    def _cell(self, phase: PhasePlan, name: str) -> str:
        used = self.hardware.used(phase.memory[name]) / GB
        size = phase.expected_micro_seconds.get(name)
        return f"{'!' * (used > self.hardware.gigabytes)}{used:.1f}{f' ({size:g} s)' if size else ''}"

    def warnings(self) -> list[str]:
        return [
            f"in {phase.name}, each rank gets {phase.seconds_of_audio:.1f} s of audio a step. That is about "
            f"{phase.compute_seconds:.2g} s of work at {self.hardware.tflops:g} TFLOP/s, against "
            f"{phase.communication_seconds:.2g} s of communication at {self.hardware.bandwidth:g} GB/s. "
            f"Raise the batch's size with {phase.larger_batch}, which changes the result, or use fewer GPUs."
            for phase in self.phases
            if phase.larger_batch
        ]


def make_plan(path: Path, overrides: Sequence[str], hardware: Hardware) -> RunPlan:
    """Estimate the memory, time and disk space of a config's run on given hardware, and recommend a setting."""
    with estimating(path, overrides, hardware) as estimator:
        workload = estimator.workload
        configured = Setting(workload.config.deepspeed, workload.config.activation_checkpointing)
        recommendation = recommend(estimator)
        return RunPlan(
            hardware,
            estimator.precision,
            configured,
            [_plan_phase(estimator, phase, configured) for phase in workload.phases],
            disk_use(workload.config.save, workload.phases, workload.components),
            recommendation.setting if recommendation.fits else None,
            recommendation.peak if recommendation.fits else None,
            str(recommendation),
        )


def make_recommendation(path: Path, overrides: Sequence[str], hardware: Hardware) -> Recommendation:
    """Find the fastest DeepSpeed setting that fits a config's run on given hardware, without making a full plan."""
    with estimating(path, overrides, hardware) as estimator:
        return recommend(estimator)


def _plan_phase(estimator: Estimator, phase: PlannedPhase, setting: Setting) -> PhasePlan:
    hardware = estimator.hardware
    settings = {name: replace(setting, deepspeed=name) for name in (*SHOWN, setting.deepspeed)}
    sizes = {name: estimator.micro_batching(phase, each) for name, each in settings.items()}
    size = sizes[setting.deepspeed]
    work = estimator.work(phase, setting, size)
    time = step_time(
        estimator.workload.used(phase),
        estimator.zero(setting),
        work,
        hardware.ranks,
        estimator.dtype.itemsize,
        hardware.bandwidth * GB,
        hardware.on_gpu,
    )
    return PhasePlan(
        phase.config.name,
        phase.steps,
        {name: estimator.memory(phase, each, sizes[name]) for name, each in settings.items()},
        {name: size.seconds for name, size in sizes.items() if not phase.batch.given_micro_seconds},
        estimator.sizes[phase.index].largest(size).seconds / hardware.ranks,
        work.even,
        time.communication,
        time.host,
        time.total,
        work.even / time.total,
        _larger_batch(phase, time.communication / work.even),
    )


def _larger_batch(phase: PlannedPhase, factor: float) -> str | None:
    """Return the overrides that multiply a phase's batch size by a factor, if that is above 1."""
    if factor <= 1:
        return None
    section = f"phases.{phase.index}.batch" if phase.config.batch.clips or phase.config.batch.seconds else "batch"
    unit = "clips" if phase.batch.clips else "seconds"
    override = f"{section}.{unit}={math.ceil(factor * getattr(phase.batch, unit))}"
    # ZeRO-2 and 3 communicate in every micro-batch, so those have to grow too.
    if phase.batch.given_micro_seconds:
        override += f" phases.{phase.index}.batch.micro_seconds=auto"
    return override
