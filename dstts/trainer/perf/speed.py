"""Measure each training step's throughput and waiting times. docs/performance.md defines the metrics."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np
import torch

from dstts.trainer.batches import StepBatch
from dstts.trainer.engine.precision import DTYPES
from dstts.trainer.job import Job
from dstts.trainer.perf.flops import FlopCounter, matmul_rate
from dstts.trainer.perf.memory import peak_memory

# Counting FLOPs slows the host, so the steps between two counts are estimated from their seconds of audio.
COUNT_EVERY = 100


class Speedometer:
    """Measure the duration, throughput, FLOPs and peak memory of the training steps in one phase."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._peak_rate = 0.0  # This is the sum of the FLOP rates of all ranks.
        self._counter: FlopCounter | None = None
        self._flops_per_cost = self._padding = 0.0
        self._peak_memory = 0
        self._steps = count()
        job.ranks.waiting.take()
        self.begin_step()

    def begin_step(self) -> None:
        self._started = time.monotonic()
        self._data_seconds = 0.0
        self._waited = 0.0

    def data_arrived(self) -> None:
        self._data_seconds = time.monotonic() - self._started

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time spent inside this block out of the current step's duration."""
        since = time.monotonic()
        yield
        self._job.ranks.waiting.take()
        self._started += time.monotonic() - since

    @contextmanager
    def counting(self) -> Iterator[FlopCounter | None]:
        """Wrap a training step, and yield a FLOP counter if this step is to be counted, and otherwise None."""
        if next(self._steps) % COUNT_EVERY:
            yield None
            return
        self._counter = FlopCounter()
        with torch.compiler.set_stance("force_eager"):  # The counter cannot look into compiled code.
            yield self._counter

    def readings(self) -> Sequence[float]:
        """Return this rank's waiting times, FLOP counts and peak memory so far in the step.

        Any waiting after this call counts towards the next step.
        """
        self._waited += self._job.ranks.waiting.take(wait=False)
        counted = (self._counter.useful, self._counter.total) if self._counter else (0, 0)
        return self._data_seconds, self._waited, *counted, peak_memory(self._job.ranks.device)

    def figures(self, batch: StepBatch, readings: Sequence[float]) -> dict[str, float]:
        """Return the speed metrics of the step that has just ended. Every rank must call this.

        `readings` holds the readings of all ranks if the step has already gathered them, and is otherwise empty.
        """
        ranks = self._job.ranks
        table = np.reshape(readings or ranks.gather_rows(self.readings()).tolist(), (ranks.size, -1))
        data, communication, useful, total = table[:, :-1].sum(axis=0).tolist()
        self._counter = None
        seconds = time.monotonic() - self._started
        audio = sum(self._job.corpus.seconds[clip] for clip in batch.clips)
        cost = audio + self._job.recipe.clip_overhead * len(batch.clips)
        self._peak_memory = max(self._peak_memory, int(table[:, -1].max()))
        if total:
            self._flops_per_cost = useful / cost
            self._padding = 1 - useful / total
        if total or not self._peak_rate:
            own_rate = matmul_rate(ranks.device, DTYPES[self._job.precision], budget=min(1.0, seconds / 10))
            self._peak_rate = max(self._peak_rate, ranks.gather_rows([own_rate]).sum().item())
        return {
            "clips": len(batch.clips),
            "audio_seconds": audio,
            "step_seconds": seconds,
            "peak_memory_bytes": self._peak_memory,
            "speed/audio_per_second": audio / seconds,
            "speed/flops_per_second": self._flops_per_cost * cost / seconds,
            "speed/matmul_share": self._flops_per_cost * cost / seconds / self._peak_rate,
            "speed/padding": self._padding,
            "speed/data_wait": data / ranks.size / seconds,
            "speed/communication_wait": min(1.0, communication / ranks.size / seconds),
        }
