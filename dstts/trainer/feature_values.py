"""Compute a feature for many clips, with loading in worker processes and with padded batches on a GPU."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from typing import Any

import torch
from torch import Tensor, nn

from dstts.api.spec import Feature
from dstts.errors import UserError
from dstts.trainer.job import Job
from dstts.trainer.packing import to_device
from dstts.trainer.workers import in_workers, worker_count

# A batch's input has at most this many elements, by device type. That is 87 s of audio at 24 kHz.
# A CPU gets no batches, since one clip already keeps it busy, and padding would only add work.
BATCH_ELEMENTS = {"cuda": 1 << 21}
_LENGTH_BITS = 4  # A padded length has this many significant bits, so padding adds at most an eighth.

Loaded = tuple[int, Any]  # This is a clip's index and its input.


def compute_values(
    job: Job, feature: Feature, module: nn.Module, clips: Sequence[int]
) -> Generator[tuple[int, Tensor], None, None]:
    """Yield each clip's index with its value on the host, in any order.

    The copies from a GPU are asynchronous, so synchronise with the device before reading a value.
    """
    device = job.ranks.device
    elements = BATCH_ELEMENTS.get(device.type) if feature.compute_padded else None
    if elements:
        clips = sorted(clips, key=job.corpus.seconds.__getitem__, reverse=True)
    with closing(_load(job, feature, clips)) as inputs:
        if elements:
            values = _in_batches(feature, module, inputs, elements, device)
        else:
            values = ((clip, compute_value(feature, module, loaded, device)) for clip, loaded in inputs)
        for clip, value in values:
            yield clip, value.to("cpu", non_blocking=device.type == "cuda")


@torch.no_grad()
def compute_value(feature: Feature, module: nn.Module, loaded: Any, device: torch.device) -> Tensor:
    """Compute one clip's value from its loaded input. The value may be on the device."""
    if feature.component is None:
        return loaded
    return feature.compute(module, to_device(loaded, device) if isinstance(loaded, Tensor) else loaded.to(device))


def _load(job: Job, feature: Feature, clips: Sequence[int]) -> Generator[Loaded, None, None]:
    """Yield the clips' inputs in order, prefetched by any worker processes."""
    workers = min(worker_count(job.config.data.workers, job.ranks), len(clips))

    def load_share(worker: int) -> Iterator[Any]:
        try:
            yield from map(feature.load, clips[worker::workers])
        except UserError as error:  # The rank raises it when it comes to that clip.
            yield UserError(str(error))

    if workers:
        with in_workers(load_share, workers, torch.device("cpu")) as inputs:
            yield from zip(clips, inputs, strict=False)
    else:
        yield from ((clip, feature.load(clip)) for clip in clips)


@torch.no_grad()
def _in_batches(
    feature: Feature, module: nn.Module, inputs: Iterator[Loaded], elements: int, device: torch.device
) -> Iterator[tuple[int, Tensor]]:
    """Compute values in padded batches whose shape depends only on each clip's own length.

    Kernels are chosen by shape and differ in rounding, which can change a discrete code. So a batch that lacks clips is
    filled with zeros, and a clip meets the same kernels whatever the other clips are.
    """
    assert feature.compute_padded is not None
    for shape, group in groupby(inputs, key=lambda each: _padded_shape(each[1])):
        rows = max(1, elements // shape.numel())
        while members := dict(islice(group, rows)):
            batch = next(iter(members.values())).new_zeros(rows, *shape)
            for row, loaded in zip(batch, members.values(), strict=False):
                row[..., : loaded.shape[-1]] = loaded
            lengths = [loaded.shape[-1] for loaded in members.values()]
            yield from zip(members, feature.compute_padded(module, to_device(batch, device), lengths), strict=True)


def _padded_shape(loaded: Tensor) -> torch.Size:
    *others, length = loaded.shape
    step = 1 << max(0, length.bit_length() - _LENGTH_BITS)
    return torch.Size([*others, length + -length % step])
