"""Estimate a run's memory and compute under a given DeepSpeed setting, without allocating its weights."""

import gc
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

from dstts.api.registry import family_named
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import Position
from dstts.tools.plan.budget import GB, Memory, ZeroConfig, rank_memory, with_generation
from dstts.tools.plan.hardware import Hardware
from dstts.tools.plan.timing import Work
from dstts.tools.plan.trace import Cost, Tracer
from dstts.trainer.components import ComponentSize, measure_phases
from dstts.trainer.engine import ds_config
from dstts.trainer.engine.precision import DTYPES
from dstts.trainer.perf.headroom import safe_growth
from dstts.trainer.preflight import check_shares
from dstts.trainer.sampler import ClipStream, MicroBatching, assign_micro_batches, relative_shares
from dstts.trainer.schedule import PlannedPhase, plan_phases
from dstts.trainer.sizing import MicroBatchSearch, MicroBatchSizes

SAMPLED_CLIPS = 3000  # The largest micro-batch of each size is sought among this many clips.
SAMPLED_STEPS = 20  # The load balance between ranks is averaged over this many steps.


@dataclass(frozen=True)
class Setting:
    """Hold the config keys that change a run's memory and speed but not its result, such as the ZeRO stage."""

    deepspeed: str
    activation_checkpointing: bool
    micro_seconds: float | None = None  # None keeps the config's value.

    def __str__(self) -> str:
        """Format the setting as command-line overrides, such as `deepspeed=zero2`."""
        keys = f"deepspeed={self.deepspeed} activation_checkpointing={str(self.activation_checkpointing).lower()}"
        return f"{keys} batch.micro_seconds={self.micro_seconds:g}" if self.micro_seconds else keys


class Workload:
    """Load the parts of a run that do not depend on the hardware: its data, its phases and its component sizes."""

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
        tracer = Tracer(self.recipe, self.stream, config.seed)
        self.components = measure_phases(tracer.recipe, self.phases)
        self.cost = cache(lambda phase, recompute, dtype: tracer.cost(self.phases[phase], recompute, dtype))
        gc.freeze()  # Otherwise garbage collection would walk all the libraries' objects many times during a trace.

    def used(self, phase: PlannedPhase) -> dict[str, ComponentSize]:
        """Return the sizes of the components that a phase holds in memory."""
        sizes = self.components[phase.index]
        updates = self.recipe.phases[phase.index].updates
        return {name: sizes[name] for update in updates for name in update.trains + update.reads}


class Estimator:
    """Estimate the memory, micro-batch size and compute of a training run on given hardware."""

    def __init__(self, workload: Workload, hardware: Hardware) -> None:
        check_shares(workload.phases, hardware.ranks)
        self.workload = workload
        self.hardware = hardware
        wanted = family_named(workload.config.family).precision(workload.config)
        self.precision = hardware.auto_precision if wanted == "auto" else wanted
        self.dtype = DTYPES[self.precision]
        self.sizes = [
            MicroBatchSizes(workload.stream, phase, workload.recipe, hardware.ranks, SAMPLED_CLIPS)
            for phase in workload.phases
        ]

    def zero(self, setting: Setting) -> ZeroConfig:
        return ZeroConfig.of(ds_config.read(setting.deepspeed), self.hardware.on_gpu)

    def peak(self, setting: Setting) -> Memory:
        """Return a rank's memory in the phase that needs the most."""
        peaks = [self.memory(phase, setting, self.micro_batching(phase, setting)) for phase in self.workload.phases]
        return max(peaks, key=self.hardware.used)

    def memory(self, phase: PlannedPhase, setting: Setting, size: MicroBatching | None) -> Memory:
        """Return a rank's memory in a phase. Without a micro-batch size, leave out the activations."""
        micro_batches = self._largest_micro_batches(phase, size) if size else []
        activations = max((self._cost(phase, setting).activation_bytes(each) for each in micro_batches), default=0)
        used = self.workload.used(phase)
        memory = rank_memory(
            used,
            self.zero(setting),
            self.hardware.ranks,
            self.dtype.itemsize,
            activations,
            self.hardware.on_gpu,
            setting.activation_checkpointing,
        )
        evaluate = self.workload.config.evaluate
        if self.workload.recipe.speaks_alone and evaluate.speak and not (evaluate.on_cpu and self.hardware.on_gpu):
            return with_generation(memory, sum(each.total for each in used.values()), self.hardware.on_gpu)
        return memory

    def micro_batching(self, phase: PlannedPhase, setting: Setting) -> MicroBatching:
        """Return the configured micro-batch size. For `auto`, run the trainer's search on estimated memory."""

        def probe(size: MicroBatching) -> list[float]:
            memory = self.memory(phase, setting, size)
            free = self.hardware.gigabytes * GB - memory.at_rest
            used = self.hardware.used(memory) - memory.at_rest
            flops = fmean(map(self._cost(phase, setting).flops, self._largest_micro_batches(phase, size)))
            return [safe_growth(free, used, flops, self.hardware.on_gpu)] * self.hardware.ranks

        if given := setting.micro_seconds or phase.batch.given_micro_seconds:
            return MicroBatching(given, phase.batch.shares)
        return MicroBatchSearch(self.sizes[phase.index], probe).largest_that_fits(phase.batch.shares)

    def work(self, phase: PlannedPhase, setting: Setting, size: MicroBatching) -> Work:
        """Estimate the compute time of a typical training step."""
        ranks = self.hardware.ranks
        recipe = self.workload.recipe
        cursor = phase.cursor
        steps = []
        for _ in range(min(phase.steps, SAMPLED_STEPS)):
            lengths = [self.workload.stream.seconds[clip] for clip in self.workload.stream.batch(cursor, phase.batch)]
            cursor += len(lengths)
            dealt = assign_micro_batches(
                lengths, recipe.clip_overhead, ranks, size.seconds, size.shares, recipe.norm_clips
            )
            steps.append((lengths, dealt))
        speeds = [part * self.hardware.tflops * 1e12 for part in relative_shares(size.shares, ranks)]
        return Work.of(steps, speeds, self._cost(phase, setting).flops)

    def _cost(self, phase: PlannedPhase, setting: Setting) -> Cost:
        return self.workload.cost(phase.index, setting.activation_checkpointing, self.dtype)

    def _largest_micro_batches(self, phase: PlannedPhase, size: MicroBatching) -> list[list[float]]:
        """Return the clip lengths of the largest micro-batches, on the rank that gets the most work."""
        rank = size.shares.index(max(size.shares)) if size.shares else 0
        micro_batches = self.sizes[phase.index].largest(size).clips_by_micro_batch(rank)
        return [[self.workload.stream.seconds[clip] for clip in clips] for clips in micro_batches]


@contextmanager
def estimating(path: Path, overrides: Sequence[str], hardware: Hardware) -> Iterator[Estimator]:
    """Read a config and its dataset, and yield an estimator for them."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Estimator(Workload(path, overrides, Path(scratch)), hardware)
