"""Run a rank's evaluation on its GPU, or on the CPU if the GPU runs out of memory."""

import gc
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import torch

from dstts.config.evaluation import Evaluate
from dstts.evaluation.judge import Judge
from dstts.trainer.perf.room import free_memory

T = TypeVar("T")
_CPU = torch.device("cpu")


class Placement:
    """Hold the device and the scoring models for the evaluation of one checkpoint."""

    def __init__(self, settings: Evaluate, device: torch.device, model_bytes: int, ranks_on_node: int) -> None:
        self._settings = settings
        self._model_bytes = model_bytes
        self._ranks_on_node = ranks_on_node
        self.device = _CPU if settings.on_cpu else device
        self.moved = False

    @cached_property
    def judge(self) -> Judge:
        return Judge(self._settings, self.device)

    def run(self, work: Callable[[], T]) -> T:
        """Run a function, and retry it on the CPU if the GPU runs out of memory. It must not call any collective."""
        try:
            return work()
        except torch.OutOfMemoryError:
            # Running out of the host's memory would kill the run, which is worse than missing scores.
            if self.device == _CPU or free_memory(_CPU, self._ranks_on_node) < self._model_bytes:
                raise
        # Retry outside the `except` block, whose traceback keeps the failed attempt's tensors alive.
        self.device = _CPU
        self.moved = True
        self.__dict__.pop("judge", None)
        gc.collect()
        torch.cuda.empty_cache()
        return work()
