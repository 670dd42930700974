"""A run's memory and compute under a given setting, estimated without building its weights."""

import gc
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

import torch

from dstts.api.registry import family_named
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import Position
from dstts.tools.plan import budget
from dstts.tools.plan.budget import GB, Memory, Zero
from dstts.tools.plan.hardware import Hardware
from dstts.tools.plan.timing import Work
from dstts.tools.plan.trace import Cost, Tracer
from dstts.trainer.components import Size, measure_phases
from dstts.trainer.engine import ds_config
from dstts.trainer.engine.precision import DTYPES
from dstts.trainer.perf.room import safe_growth
from dstts.trainer.preflight import check_shares
from dstts.trainer.sampler import ClipStream, MicroBatching, deal, relative
from dstts.trainer.schedule import PlannedPhase, plan_phases
from dstts.trainer.sizing import Search, Sizes

CLIPS_LOOKED_AT = 3000  # for the largest micro-batches, of each size
STEPS_LOOKED_AT = 20  # for how evenly they are dealt


@dataclass(frozen=True)
class Setting:
    """The keys that change memory and speed, but not the result."""

    deepspeed: str
    activation_checkpointing: bool
    micro_seconds: float | None = None  # None: as in the config

    def __str__(self) -> str:
        """Return the setting as overrides."""
        keys = f"deepspeed={self.deepspeed} activation_checkpointing={str(self.activation_checkpointing).lower()}"
        return f"{keys} batch.micro_seconds={self.micro_seconds:g}" if self.micro_seconds else keys


class Workload:
    """A run's data, phases and components, which are the same on any hardware."""

    def __init__(self, path: Path, overrides: Sequence[str], scratch: Path) -> None:
        self.path = path
        self.overrides = overrides
        self.scratch = scratch
        config = resolve_config(path, overrides)
        if config.data.cache is None and not config.run_dir.exists():  # Planning a run does not create it.
            config = config.model_copy(update={"data": config.data.model_copy(update={"cache": scratch})})
        self.config = config
        assets, dataset, corpus = read_data(config, None)
        self.stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed, corpus.mix)
        self.phases = plan_phases(config, self.stream, Position())
        self.recipe = family_named(config.family).recipe(config, assets, dataset)
        self._tracer = Tracer(self.recipe, self.stream, config.seed)
        self.components = measure_phases(self._tracer.recipe, self.phases)
        self.cost = cache(self._cost)
        gc.freeze()  # Or tracing would spend much of its time in collections that walk all the libraries.

    def _cost(self, phase: int, recompute: bool, dtype: torch.dtype) -> Cost:
        return self._tracer.cost(self.phases[phase], recompute, dtype)

    def used(self, phase: PlannedPhase) -> dict[str, Size]:
        """Return the sizes of the components that a phase holds in memory."""
        sizes = self.components[phase.index]
        updates = self.recipe.phases[phase.index].updates
        return {name: sizes[name] for update in updates for name in update.trains + update.reads}


class Estimator:
    """A workload on given hardware."""

    def __init__(self, workload: Workload, hardware: Hardware) -> None:
        check_shares(workload.phases, hardware.ranks)
        self.workload = workload
        self.hardware = hardware
        wanted = family_named(workload.config.family).precision(workload.config)
        self.precision = hardware.auto_precision if wanted == "auto" else wanted
        self.dtype = DTYPES[self.precision]
        self.sizes = [
            Sizes(workload.stream, phase, workload.recipe, hardware.ranks, CLIPS_LOOKED_AT) for phase in workload.phases
        ]

    def zero(self, setting: Setting) -> Zero:
        return Zero.of(ds_config.read(setting.deepspeed), self.hardware.on_gpu)

    def peak(self, setting: Setting) -> Memory:
        """Return a rank's memory in the phase that needs the most."""
        phases = self.workload.phases
        peaks = [self.memory(phase, setting, self.micro_batching(phase, setting)) for phase in phases]
        return max(peaks, key=self.hardware.used)

    def memory(self, phase: PlannedPhase, setting: Setting, size: MicroBatching | None) -> Memory:
        """Return a rank's memory in a phase. Without a size of micro-batches, leave out the activations."""
        hardware = self.hardware
        activations = 0
        if size:
            activations = max(map(self._cost(phase, setting).activation_bytes, self._largest_piles(phase, size)))
        used = self.workload.used(phase)
        memory = budget.memory(
            used,
            self.zero(setting),
            hardware.ranks,
            self.dtype.itemsize,
            activations,
            hardware.on_gpu,
            setting.activation_checkpointing,
        )
        evaluate = self.workload.config.evaluate
        if self.workload.recipe.speaks_alone and evaluate.speak and not (evaluate.on_cpu and hardware.on_gpu):
            return budget.with_speaker(memory, sum(each.total for each in used.values()), hardware.on_gpu)
        return memory

    def micro_batching(self, phase: PlannedPhase, setting: Setting) -> MicroBatching:
        """Return the given size of micro-batches, or for `auto` run the trial's own search on estimates."""
        hardware = self.hardware

        def probe(size: MicroBatching) -> list[float]:
            memory = self.memory(phase, setting, size)
            free = hardware.gigabytes * GB - memory.at_rest
            used = hardware.used(memory) - memory.at_rest
            flops = fmean(map(self._cost(phase, setting).flops, self._largest_piles(phase, size)))
            return [safe_growth(free, used, flops, hardware.on_gpu)] * hardware.ranks

        if given := setting.micro_seconds or phase.batch.given_micro_seconds:
            return MicroBatching(given, phase.batch.shares)
        return Search(self.sizes[phase.index], probe).most_that_fits(phase.batch.shares)

    def work(self, phase: PlannedPhase, setting: Setting, size: MicroBatching) -> Work:
        """Return the compute of a typical step."""
        ranks = self.hardware.ranks
        recipe = self.workload.recipe
        stream = self.workload.stream
        cursor = phase.cursor
        steps = []
        for _ in range(min(phase.steps, STEPS_LOOKED_AT)):
            lengths = [stream.seconds[clip] for clip in stream.batch(cursor, phase.batch)]
            cursor += len(lengths)
            dealt = deal(lengths, recipe.clip_overhead, ranks, size.seconds, size.shares, recipe.norm_clips)
            steps.append((lengths, dealt))
        speeds = [part * self.hardware.tflops * 1e12 for part in relative(size.shares, ranks)]
        return Work.of(steps, speeds, self._cost(phase, setting).flops)

    def _cost(self, phase: PlannedPhase, setting: Setting) -> Cost:
        return self.workload.cost(phase.index, setting.activation_checkpointing, self.dtype)

    def _largest_piles(self, phase: PlannedPhase, size: MicroBatching) -> list[list[float]]:
        """Return the clip lengths of the largest micro-batches, on the rank with the largest share."""
        rank = size.shares.index(max(size.shares)) if size.shares else 0
        piles = self.sizes[phase.index].largest(size).piles(rank)
        return [[self.workload.stream.seconds[clip] for clip in pile] for pile in piles]


@contextmanager
def estimating(path: Path, overrides: Sequence[str], hardware: Hardware) -> Iterator[Estimator]:
    """Read a config and its dataset, and yield an estimator for them."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Estimator(Workload(path, overrides, Path(scratch)), hardware)
