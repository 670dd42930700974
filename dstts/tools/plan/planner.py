"""Each phase's memory and time under each setting, and the fastest setting that fits."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import torch

from dstts.api.registry import family_named
from dstts.config.schema import Config
from dstts.console import format_table
from dstts.errors import UserError
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import Position
from dstts.tools.plan import budget
from dstts.tools.plan.budget import GB, Memory, Zero
from dstts.tools.plan.trace import Cost, blank_features, trace
from dstts.train.components import Size, measure_phases
from dstts.train.engine import ds_config
from dstts.train.engine.precision import DTYPES
from dstts.train.largest import LargestBatch, largest_batch
from dstts.train.preflight import DiskUse, check_shares, disk_use, gigabytes
from dstts.train.sampler import ClipStream, draw
from dstts.train.schedule import PlannedPhase, plan_phases

SHOWN = ("zero1", "zero2", "zero3", "zero2_offload", "zero3_offload")
HEADROOM = 0.9  # of the memory that a recommendation may fill


@dataclass(frozen=True)
class Hardware:
    ranks: int
    gigabytes: float
    tflops: float
    bandwidth: float
    on_gpu: bool

    @classmethod
    def described(cls, ranks: int, gigabytes: float | None, tflops: float, bandwidth: float, cpu: bool) -> "Hardware":
        if gigabytes is None:
            if cpu or not torch.cuda.is_available():
                raise UserError("say how much memory each rank has, such as --gpu-memory 24.")
            gigabytes = torch.cuda.get_device_properties(0).total_memory / GB
        return cls(ranks, gigabytes, tflops, bandwidth, not cpu)

    def used(self, memory: Memory) -> float:
        return memory.device if self.on_gpu else memory.host


@dataclass(frozen=True)
class Setting:
    """The keys that change memory and speed, but not the result."""

    deepspeed: str
    activation_checkpointing: bool
    micro_seconds: float | None = None  # None: as in the config

    def __str__(self) -> str:
        """As overrides."""
        keys = f"deepspeed={self.deepspeed} activation_checkpointing={str(self.activation_checkpointing).lower()}"
        return f"{keys} batch.micro_seconds={self.micro_seconds:g}" if self.micro_seconds else keys


@dataclass(frozen=True)
class PhasePlan:
    name: str
    steps: int
    memory: dict[str, Memory]  # by DeepSpeed config
    seconds_of_audio: float  # for one rank in one step
    compute_seconds: float
    communication_seconds: float


@dataclass(frozen=True)
class RunPlan:
    hardware: Hardware
    precision: str
    configured: Setting
    phases: list[PhasePlan]
    disk: DiskUse
    recommended: Setting | None
    recommended_peak: Memory | None

    def as_json(self) -> str:
        return json.dumps(asdict(self) | {"warnings": self.warnings()}, indent=2)

    def as_text(self) -> str:
        hardware, configured = self.hardware, self.configured
        kind = "GPU" if hardware.on_gpu else "CPU rank"
        recomputing = "with" if configured.activation_checkpointing else "without"
        names = list(self.phases[0].memory)
        rows = [["phase", "updates", *(Path(name).name + "*" * (name == configured.deepspeed) for name in names)]]
        for phase in self.phases:
            used = (hardware.used(phase.memory[name]) / GB for name in names)
            rows.append([phase.name, str(phase.steps), *(f"{'!' * (gb > hardware.gigabytes)}{gb:.1f}" for gb in used)])
        lines = [
            f"Estimated GB on each of {hardware.ranks} {kind}(s), in {self.precision}, {recomputing} activation "
            f"checkpointing. * is the config's; ! is over {hardware.gigabytes:g} GB.",
            "",
            format_table(rows),
            "",
            f"{sum(phase.steps for phase in self.phases)} updates in all.",
            f"Disk: {gigabytes(self.disk.checkpoint)} for a checkpoint, and {gigabytes(self.disk.peak)} at the most.",
        ]
        if self.recommended and self.recommended_peak:
            peak = self.recommended_peak
            host = f", and {gigabytes(peak.host)} of host memory for each" if hardware.on_gpu else ""
            lines.append(f"Recommended: {self.recommended} ({gigabytes(hardware.used(peak))} a {kind}{host}).")
        else:
            remedies = f"Use more or larger {kind}s, shorter clips, XTTS's model.lora, or freeze more."
            lines.append(f"No setting fits. {remedies}")
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings())])

    def warnings(self) -> list[str]:
        hardware = self.hardware
        return [
            f"in {phase.name}, each rank gets {phase.seconds_of_audio:.1f} s of audio a step. That is about "
            f"{phase.compute_seconds:.2g} s of work at {hardware.tflops:g} TFLOP/s, against "
            f"{phase.communication_seconds:.2g} s of communication at {hardware.bandwidth:g} GB/s. "
            "Raise the batch's size and batch.micro_seconds, or use fewer GPUs."
            for phase in self.phases
            if phase.communication_seconds > phase.compute_seconds
        ]


def make_plan(path: Path, overrides: Sequence[str], hardware: Hardware) -> RunPlan:
    config = resolve_config(path, overrides)
    with tempfile.TemporaryDirectory() as scratch:
        if config.data.cache is None and not config.run_dir.exists():  # Planning a run does not create it.
            config = config.model_copy(update={"data": config.data.model_copy(update={"cache": Path(scratch)})})
        return _Planner(config, hardware).plan()


class _Planner:
    def __init__(self, config: Config, hardware: Hardware) -> None:
        self._config, self._hardware = config, hardware
        assets, dataset, self._corpus = read_data(config, None)
        self._recipe = family_named(config.family).recipe(config, assets, dataset)
        self._stream = ClipStream(self._corpus.seconds[: self._corpus.training_clips], config.seed, self._corpus.mix)
        self._phases = plan_phases(config, self._stream, Position())
        check_shares(self._phases, hardware.ranks)
        self._sizes = measure_phases(self._recipe, self._phases)
        self._precision = config.precision.replace("auto", "bf16" if hardware.on_gpu else "fp32")
        self._width = DTYPES[self._precision].itemsize
        self._traced = cache(self._trace)

    def plan(self) -> RunPlan:
        config = self._config
        configured = Setting(config.deepspeed, config.activation_checkpointing)
        room = HEADROOM * self._hardware.gigabytes * GB
        recommended = next((each for each in self._candidates() if self._fits(each, room)), None)
        peaks = [self._memory(phase, recommended) for phase in self._phases if recommended]
        return RunPlan(
            self._hardware,
            self._precision,
            configured,
            [self._plan_phase(phase, configured) for phase in self._phases],
            disk_use(config.save, self._phases, self._sizes),
            recommended,
            max(peaks, key=self._hardware.used, default=None),
        )

    def _candidates(self) -> Iterator[Setting]:
        """From the fastest to the slowest. Recomputing costs a third more arithmetic, and offload far more."""
        on_device = ["zero2", *["zero3"] * (self._hardware.ranks > 1)]
        offloaded = ["zero2_offload", "zero3_offload"] * self._hardware.on_gpu
        largest = max(phase.batch.given_micro_seconds or 720 for phase in self._phases)
        yield from (Setting(name, recompute) for name in on_device for recompute in (False, True))
        yield from (Setting(name, True, largest / 2) for name in on_device)
        yield from (Setting(name, True, micro) for micro in (None, largest / 2) for name in offloaded)
        yield Setting([*on_device, *offloaded][-1], True, 1)  # a clip at a time

    def _fits(self, setting: Setting, room: float) -> bool:
        # Tracing is slow, so it waits until the weights alone fit.
        return all(
            self._hardware.used(self._memory(phase, setting, activations)) <= room
            for activations in (False, True)
            for phase in reversed(self._phases)
        )

    def _plan_phase(self, phase: PlannedPhase, setting: Setting) -> PhasePlan:
        hardware, zero = self._hardware, Zero.of(ds_config.read(setting.deepspeed))
        largest = self._largest_batch(phase)
        _, flops_per_second = self._traced(phase.index, setting.activation_checkpointing, None)
        audio = largest.seconds / hardware.ranks
        sent = budget.traffic(self._used(phase), zero, hardware.ranks, self._width, largest.micro_batches)
        return PhasePlan(
            phase.config.name,
            phase.steps,
            {name: self._memory(phase, replace(setting, deepspeed=name)) for name in (*SHOWN, setting.deepspeed)},
            audio,
            audio * flops_per_second / (hardware.tflops * 1e12),
            sent / (hardware.bandwidth * GB),
        )

    def _memory(self, phase: PlannedPhase, setting: Setting, activations: bool = True) -> Memory:
        held = 0
        if activations:
            held, _ = self._traced(phase.index, setting.activation_checkpointing, setting.micro_seconds)
        zero, hardware = Zero.of(ds_config.read(setting.deepspeed)), self._hardware
        return budget.memory(self._used(phase), zero, hardware.ranks, self._width, held, hardware.on_gpu)

    def _largest_batch(self, phase: PlannedPhase) -> LargestBatch:
        recipe, ranks = self._recipe, self._hardware.ranks
        return largest_batch(self._stream, phase, phase.cursor, recipe.clip_overhead, ranks, recipe.norm_clips)

    def _used(self, phase: PlannedPhase) -> dict[str, Size]:
        updates = self._recipe.phases[phase.index].updates
        return {name: self._sizes[phase.index][name] for update in updates for name in update.trains + update.reads}

    def _trace(self, index: int, recompute: bool, micro_seconds: float | None) -> tuple[int, float]:
        """The most bytes of activations, and the operations for a second of audio."""
        phase, spec = self._phases[index], self._recipe.phases[index]
        if micro_seconds:
            phase = replace(phase, batch=phase.batch.model_copy(update={"micro_seconds": micro_seconds}))
        largest = self._largest_batch(phase)
        draws, shared = draw(largest.clips, self._config.seed, "plan")
        plan = spec.plan(draws, shared, blank_features(self._recipe, spec.features))
        shares = phase.batch.shares or (1,)
        costs: list[Cost] = []
        seconds = 0.0
        for assignment in largest.assignments[shares.index(max(shares))]:
            batch = plan.load([draws[slot] for slot in assignment.slots])
            costs.append(trace(self._recipe, phase, batch, DTYPES[self._precision], recompute))
            seconds += sum(self._corpus.seconds[largest.clips[slot]] for slot in assignment.slots)
        return max(cost.activation_bytes for cost in costs), sum(cost.flops for cost in costs) / seconds
