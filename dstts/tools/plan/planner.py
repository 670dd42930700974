"""Each phase's memory and time under each setting, and the fastest setting that fits."""

import gc
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean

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
from dstts.tools.plan.timing import Work, step_time
from dstts.tools.plan.trace import Tracer
from dstts.trainer.components import Size, measure_phases
from dstts.trainer.engine import ds_config
from dstts.trainer.engine.precision import DTYPES
from dstts.trainer.perf.room import safe_growth
from dstts.trainer.preflight import DiskUse, check_shares, disk_use, gigabytes
from dstts.trainer.sampler import ClipStream, MicroBatching, deal, relative
from dstts.trainer.schedule import PlannedPhase, plan_phases
from dstts.trainer.sizing import Search, Sizes

SHOWN = ("zero1", "zero2", "zero3", "zero2_offload", "zero3_offload")
HEADROOM = 0.9  # of the memory that a recommendation may fill
USEFUL_SECONDS = 30  # Under `auto`, a setting that leaves less for a micro-batch is worth trading for a slower one.
CLIPS_LOOKED_AT = 3000  # for the largest micro-batches, of each size
STEPS_LOOKED_AT = 20  # for how evenly they are dealt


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
    expected_micro_seconds: dict[str, float]  # likewise, what `auto` will choose. Empty if the config gives a number.
    seconds_of_audio: float  # for one rank in one step
    compute_seconds: float
    communication_seconds: float
    host_seconds: float
    step_seconds: float
    efficiency: float  # the share of the step that is useful arithmetic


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
        titles = (Path(name).name + "*" * (name == configured.deepspeed) for name in names)
        rows = [["phase", "updates", "efficiency", *titles]]
        for phase in self.phases:
            cells = (self._cell(phase, name) for name in names)
            rows.append([phase.name, str(phase.steps), f"{phase.efficiency:.0%}", *cells])
        auto = any(phase.expected_micro_seconds for phase in self.phases)
        lines = [
            f"Estimated GB on each of {hardware.ranks} {kind}(s), in {self.precision}, {recomputing} activation "
            f"checkpointing. * is the config's; ! is over {hardware.gigabytes:g} GB.",
            *["In brackets is the batch.micro_seconds that `auto` is expected to choose."] * auto,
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
            remedies = f"Use more or larger {kind}s, shorter clips, model.lora (XTTS and llm), or freeze more."
            lines.append(f"No setting fits. {remedies}")
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings())])

    def _cell(self, phase: PhasePlan, name: str) -> str:
        used, size = self.hardware.used(phase.memory[name]) / GB, phase.expected_micro_seconds.get(name)
        return f"{'!' * (used > self.hardware.gigabytes)}{used:.1f}{f' ({size:g} s)' if size else ''}"

    def warnings(self) -> list[str]:
        hardware = self.hardware
        return [
            f"in {phase.name}, each rank gets {phase.seconds_of_audio:.1f} s of audio a step. That is about "
            f"{phase.compute_seconds:.2g} s of work at {hardware.tflops:g} TFLOP/s, against "
            f"{phase.communication_seconds:.2g} s of communication at {hardware.bandwidth:g} GB/s. "
            f"Raise the batch's size{'' if phase.expected_micro_seconds else ' and batch.micro_seconds'}, "
            "or use fewer GPUs."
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
        assets, dataset, corpus = read_data(config, None)
        self._stream = stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed, corpus.mix)
        self._phases = plan_phases(config, stream, Position())
        check_shares(self._phases, hardware.ranks)
        self._precision = config.precision.replace("auto", "bf16" if hardware.on_gpu else "fp32")
        self._width = DTYPES[self._precision].itemsize
        recipe = family_named(config.family).recipe(config, assets, dataset)
        tracer = Tracer(recipe, stream, config.seed, DTYPES[self._precision])
        self._recipe, self._components = recipe, measure_phases(tracer.recipe, self._phases)
        self._sizes = [Sizes(stream, phase, recipe, hardware.ranks, CLIPS_LOOKED_AT) for phase in self._phases]
        self._cost = cache(lambda index, recompute: tracer.cost(self._phases[index], recompute))
        gc.freeze()  # Or tracing would spend much of its time in collections that walk all the libraries.

    def plan(self) -> RunPlan:
        config = self._config
        configured = Setting(config.deepspeed, config.activation_checkpointing)
        recommended = next(filter(self._fits, self._candidates()), None)
        if recommended and not any(phase.batch.given_micro_seconds for phase in self._phases):
            recommended = replace(recommended, micro_seconds=None)  # The trial finds that by itself.
        peaks = [self._memory(each, recommended, self._size(each, recommended)) for each in self._phases if recommended]
        return RunPlan(
            self._hardware,
            self._precision,
            configured,
            [self._plan_phase(phase, configured) for phase in self._phases],
            disk_use(config.save, self._phases, self._components),
            recommended,
            max(peaks, key=self._hardware.used, default=None),
        )

    def _candidates(self) -> Iterator[Setting]:
        """From the fastest to the slowest. Recomputing costs a third more arithmetic, and offload far more."""
        on_device = ["zero2", *["zero3"] * (self._hardware.ranks > 1)]
        offloaded = ["zero2_offload", "zero3_offload"] * self._hardware.on_gpu
        largest = max(phase.batch.given_micro_seconds or USEFUL_SECONDS for phase in self._phases)
        yield from (Setting(name, recompute) for name in on_device for recompute in (False, True))
        yield from (Setting(name, True, largest / 2) for name in on_device)
        yield from (Setting(name, True, micro) for micro in (None, largest / 2) for name in offloaded)
        yield Setting([*on_device, *offloaded][-1], True, 1)  # a clip at a time

    def _fits(self, setting: Setting) -> bool:
        def fits(phase: PlannedPhase, activations: bool) -> bool:
            seconds = setting.micro_seconds or phase.batch.given_micro_seconds or USEFUL_SECONDS
            memory = self._memory(phase, setting, MicroBatching(seconds, phase.batch.shares) if activations else None)
            return self._hardware.used(memory) <= HEADROOM * self._hardware.gigabytes * GB

        # Tracing is slow, so it waits until the weights alone fit.
        return all(fits(phase, activations) for activations in (False, True) for phase in reversed(self._phases))

    def _plan_phase(self, phase: PlannedPhase, setting: Setting) -> PhasePlan:
        hardware, zero = self._hardware, Zero.of(ds_config.read(setting.deepspeed), self._hardware.on_gpu)
        settings = {name: replace(setting, deepspeed=name) for name in (*SHOWN, setting.deepspeed)}
        sizes = {name: self._size(phase, each) for name, each in settings.items()}
        size = sizes[setting.deepspeed]
        work = self._work(phase, setting, size)
        link = hardware.bandwidth * GB
        time = step_time(self._used(phase), zero, work, hardware.ranks, self._width, link, hardware.on_gpu)
        return PhasePlan(
            phase.config.name,
            phase.steps,
            {name: self._memory(phase, each, sizes[name]) for name, each in settings.items()},
            {name: size.seconds for name, size in sizes.items() if not phase.batch.given_micro_seconds},
            self._sizes[phase.index].largest(size).seconds / hardware.ranks,
            work.even,
            time.communication,
            time.host,
            time.total,
            work.even / time.total,
        )

    def _work(self, phase: PlannedPhase, setting: Setting, size: MicroBatching) -> Work:
        ranks, recipe, cursor, steps = self._hardware.ranks, self._recipe, phase.cursor, []
        for _ in range(min(phase.steps, STEPS_LOOKED_AT)):
            lengths = [self._stream.seconds[clip] for clip in self._stream.batch(cursor, phase.batch)]
            cursor += len(lengths)
            dealt = deal(lengths, recipe.clip_overhead, ranks, size.seconds, size.shares, recipe.norm_clips)
            steps.append((lengths, dealt))
        speeds = [part * self._hardware.tflops * 1e12 for part in relative(size.shares, ranks)]
        return Work.of(steps, speeds, self._cost(phase.index, setting.activation_checkpointing).flops)

    def _size(self, phase: PlannedPhase, setting: Setting) -> MicroBatching:
        """For `auto`, the trial's own search on estimates."""
        hardware, given = self._hardware, setting.micro_seconds or phase.batch.given_micro_seconds

        def probe(size: MicroBatching) -> list[float]:
            memory = self._memory(phase, setting, size)
            cost = self._cost(phase.index, setting.activation_checkpointing)
            free, used = hardware.gigabytes * GB - memory.at_rest, hardware.used(memory) - memory.at_rest
            flops = fmean(cost.flops(pile) for pile in self._largest_piles(phase, size))
            return [safe_growth(free, used, flops, hardware.on_gpu)] * hardware.ranks

        if given:
            return MicroBatching(given, phase.batch.shares)
        return Search(self._sizes[phase.index], probe).most_that_fits(phase.batch.shares)

    def _memory(self, phase: PlannedPhase, setting: Setting, size: MicroBatching | None) -> Memory:
        """Without a size, it leaves out the activations."""
        held = 0
        if size:
            cost = self._cost(phase.index, setting.activation_checkpointing)
            held = max(map(cost.activation_bytes, self._largest_piles(phase, size)))
        zero, hardware = Zero.of(ds_config.read(setting.deepspeed), self._hardware.on_gpu), self._hardware
        used, recompute = self._used(phase), setting.activation_checkpointing
        memory = budget.memory(used, zero, hardware.ranks, self._width, held, hardware.on_gpu, recompute)
        evaluate = self._config.evaluate
        if self._recipe.speaks_alone and evaluate.speak and not (evaluate.on_cpu and hardware.on_gpu):
            return budget.with_speaker(memory, sum(each.total for each in used.values()), hardware.on_gpu)
        return memory

    def _largest_piles(self, phase: PlannedPhase, size: MicroBatching) -> list[list[float]]:
        """The clips' lengths, on the rank with the largest share."""
        piles = self._sizes[phase.index].largest(size).piles(size.shares.index(max(size.shares)) if size.shares else 0)
        return [[self._stream.seconds[clip] for clip in pile] for pile in piles]

    def _used(self, phase: PlannedPhase) -> dict[str, Size]:
        updates, sizes = self._recipe.phases[phase.index].updates, self._components[phase.index]
        return {name: sizes[name] for update in updates for name in update.trains + update.reads}
