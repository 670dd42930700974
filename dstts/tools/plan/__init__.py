"""`dstts plan`: what a run will need on given hardware, worked out on any machine."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch

from dstts.api.registry import family_named
from dstts.config.schema import Config
from dstts.errors import UserError
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import Position
from dstts.tools.plan import budget
from dstts.tools.plan.budget import GB, Memory, Zero
from dstts.tools.plan.trace import Cost, blank_features, trace
from dstts.train.batches import largest_batch
from dstts.train.components import Size, measure_phases
from dstts.train.engine import ds_config
from dstts.train.engine.precision import DTYPES
from dstts.train.preflight import DiskUse, check_shares, disk_use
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
        largest = max(phase.batch.micro_seconds or 0 for phase in self._phases)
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
        largest = largest_batch(
            self._stream, phase, phase.cursor, self._recipe.clip_overhead, hardware.ranks, self._recipe.norm_clips
        )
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
        held = (
            self._traced(phase.index, setting.activation_checkpointing, setting.micro_seconds)[0] if activations else 0
        )
        zero, hardware = Zero.of(ds_config.read(setting.deepspeed)), self._hardware
        return budget.memory(self._used(phase), zero, hardware.ranks, self._width, held, hardware.on_gpu)

    def _used(self, phase: PlannedPhase) -> dict[str, Size]:
        updates = self._recipe.phases[phase.index].updates
        return {name: self._sizes[phase.index][name] for update in updates for name in update.trains + update.reads}

    def _trace(self, index: int, recompute: bool, micro_seconds: float | None) -> tuple[int, float]:
        """The most bytes of activations, and the operations for a second of audio."""
        phase, spec, hardware = self._phases[index], self._recipe.phases[index], self._hardware
        if micro_seconds:
            phase = replace(phase, batch=phase.batch.model_copy(update={"micro_seconds": micro_seconds}))
        largest = largest_batch(
            self._stream, phase, phase.cursor, self._recipe.clip_overhead, hardware.ranks, self._recipe.norm_clips
        )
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
