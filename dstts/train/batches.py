"""Turning global batches into this rank's micro-batches, one step ahead of their use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from dstts.api.spec import Batch, Features, Phase
from dstts.config.schema import BatchSize
from dstts.errors import UserError
from dstts.train.job import Job
from dstts.train.sampler import Hand, deal, draw

T = TypeVar("T")


@dataclass(frozen=True)
class MicroBatch:
    batch: Batch
    weight: float  # 1, or 0 for a filler
    clips: Sequence[int]


@dataclass(frozen=True)
class Work:
    """This rank's part of one global batch."""

    clips: Sequence[int]  # of all ranks
    counts: Mapping[str, float]
    micro_batches: list[MicroBatch]
    problem: str | None = None  # why it could not be loaded


@dataclass(frozen=True)
class Feeder:
    job: Job
    phase: Phase
    features: Features
    size: BatchSize

    def load(self, clips: Sequence[int], step: int | str) -> Work:
        job, size = self.job, self.size
        assert size.micro_seconds is not None
        seconds = [job.corpus.seconds[clip] for clip in clips]
        hands = deal(
            seconds, job.recipe.clip_overhead, job.ranks.size, size.micro_seconds, size.shares, job.recipe.norm_clips
        )
        try:
            return self.load_hands(clips, step, hands[job.ranks.rank])
        except UserError as error:  # Only this rank knows, so it must not act alone.
            return Work(clips, {}, [], problem=str(error))

    def load_hands(self, clips: Sequence[int], step: int | str, hands: Sequence[Hand]) -> Work:
        draws, shared = draw(clips, self.job.config.seed, step)
        plan = self.phase.plan(draws, shared, self.features)
        micro_batches = [
            MicroBatch(
                to_device(plan.load([draws[slot] for slot in hand.slots]), self.job.ranks.device),
                float(hand.counts),
                [clips[slot] for slot in hand.slots],
            )
            for hand in hands
        ]
        return Work(clips, plan.counts, micro_batches)


def to_device(batch: Batch, device: torch.device) -> Batch:
    def move(tensor: Tensor) -> Tensor:
        # A copy from memory that is not pinned would wait for all that the GPU has yet to do.
        return (tensor.contiguous().pin_memory() if torch.cuda.is_available() else tensor).to(device, non_blocking=True)

    return batch if device.type == "cpu" else _map_tensors(move, batch)


def _map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{each.name: _map_tensors(change, getattr(value, each.name)) for each in fields(value)})
    if isinstance(value, dict):
        return {key: _map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_map_tensors(change, item) for item in value)
    return value


def ahead_of_time(items: Iterable[T], device: torch.device) -> Iterator[T]:
    """Make the next item in a thread while a GPU works on this one. On a CPU that would only compete for the cores."""
    if device.type == "cpu":
        yield from items
        return
    source = iter(items)
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,)) as thread:
        upcoming = thread.submit(next, source, None)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(next, source, None)
            yield item
