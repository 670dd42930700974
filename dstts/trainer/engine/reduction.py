"""Average gradients over the ranks in buckets, overlapping the communication with the backward pass."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.internals import Slice, add_in_place

REPLICA_BUCKET = 2**22  # A bucket is full at this many elements.
_BUCKETS_IN_FLIGHT = 2
_CHUNK = 1024


def squared_norm(flat: Tensor) -> Tensor:
    """Return a flat tensor's squared L2 norm in fp64, computed from the fp32 norms of short chunks.

    One fp32 sum over many million elements would lose digits, and an fp64 copy of the tensor would take too much
    memory.
    """
    chunks, rest = flat.split([len(flat) - len(flat) % _CHUNK, len(flat) % _CHUNK])
    norms = torch.cat([torch.linalg.vector_norm(chunks.view(-1, _CHUNK), dim=1), rest])
    return norms.double().square().sum()


class AllReduce:
    """Accumulate unsharded gradients in one buffer, and all-reduce it during a step's last backward pass."""

    def __init__(self, parameters: Sequence[nn.Parameter], ranks: Ranks) -> None:
        self._ranks = ranks
        # A backward pass produces the gradients in roughly the reverse order of the parameters.
        self._members: list[list[nn.Parameter]] = [[]]
        filled = 0
        for parameter in reversed(parameters):
            if filled >= REPLICA_BUCKET:
                self._members.append([])
                filled = 0
            self._members[-1].append(parameter)
            filled += parameter.numel()
        self.gradients = torch.zeros(sum(parameter.numel() for parameter in parameters), device=ranks.device)
        self._buckets = self.gradients.split([sum(parameter.numel() for parameter in each) for each in self._members])
        for members, bucket in zip(self._members, self._buckets, strict=True):
            for parameter, gradient in zip(members, bucket.split([each.numel() for each in members]), strict=True):
                parameter.grad = gradient.view_as(parameter)
        self._waits: list[Callable[[], None]] = []

    def during(self, backward: Callable[[], None]) -> None:
        """Run a backward pass, and start each bucket's all-reduce as soon as its gradients are ready.

        All ranks send the buckets in the same order, whichever is complete first.
        """
        missing = [set(members) for members in self._members]

        def arrived(bucket: int, parameter: Tensor) -> None:
            missing[bucket].discard(parameter)
            while len(self._waits) < len(missing) and not missing[len(self._waits)]:
                self._waits.append(self._ranks.start_sum(self._buckets[len(self._waits)]))

        # The last bucket could not start before the pass ends.
        early = enumerate(self._members[:-1] if self._ranks.size > 1 else [])
        hooks = [p.register_post_accumulate_grad_hook(partial(arrived, n)) for n, members in early for p in members]
        backward()
        for hook in hooks:
            hook.remove()
        self._waits += map(self._ranks.start_sum, self._buckets[len(self._waits) :])

    def finish(self) -> None:
        """Wait for the all-reduces, and turn the summed gradients into their mean over the ranks."""
        while self._waits:
            self._waits.pop(0)()
        if self._ranks.size > 1:
            self.gradients.div_(self._ranks.size)


@dataclass(frozen=True)
class _Sent:
    wait: Callable[[], None]
    bucket: Tensor
    local_slices: Sequence[Slice]  # These are the slices in the bucket if this rank owns it, and otherwise none.


@dataclass
class ReduceScatter:
    """Send each slice of a gradient to the rank that owns it under ZeRO-2, and add it to that rank's shard.

    DeepSpeed's own implementations either send twice as much data or synchronise the device at every bucket.
    """

    _partition: Callable[[int], Tensor]
    _bucket_size: int
    _ranks: Ranks
    _queued: dict[int, list[tuple[Slice, Tensor]]] = field(default_factory=dict)  # The key is the owning rank.
    _queued_elements: int = 0
    _sent: deque[list[_Sent]] = field(default_factory=deque)

    def take(self, gradient: Tensor, slices: Sequence[Slice]) -> None:
        """Queue a parameter's gradient for the ranks that own its slices, and send the queue once it fills a bucket."""
        flat = gradient.reshape(-1)
        for each in slices:
            self._queued.setdefault(each.owner, []).append(
                (each, flat if len(slices) == 1 else flat.narrow(0, each.start, each.size))
            )
        self._queued_elements += len(flat)
        if self._queued_elements >= self._bucket_size:
            self.send()

    def send(self) -> None:
        """Start sending the queued gradients to their owners. The transfer may overlap with the next micro-batch."""
        if not self._queued:
            return
        if self._ranks.size == 1:
            self._add(*zip(*self._queued[0], strict=True))
        else:
            self._receive(still_in_flight=_BUCKETS_IN_FLIGHT - 1)
            self._sent.append(
                [self._start(owner, *zip(*queued, strict=True)) for owner, queued in self._queued.items()]
            )
        self._queued.clear()
        self._queued_elements = 0

    def finish(self) -> None:
        """Wait for all transfers, after which each rank's gradient shard holds the mean over the ranks."""
        self._receive(still_in_flight=0)

    def _start(self, owner: int, slices: Sequence[Slice], gradients: Sequence[Tensor]) -> _Sent:
        bucket = torch.cat(list(gradients)).float()
        return _Sent(self._ranks.start_sum(bucket, owner), bucket, slices if owner == self._ranks.rank else ())

    def _receive(self, still_in_flight: int) -> None:
        while len(self._sent) > still_in_flight:
            for sent in self._sent.popleft():
                sent.wait()
                if sent.local_slices:
                    self._add(sent.local_slices, sent.bucket.split([each.size for each in sent.local_slices]))

    def _add(self, slices: Sequence[Slice], gradients: Sequence[Tensor]) -> None:
        sums = [self._partition(each.group).narrow(0, each.place, each.size) for each in slices]
        add_in_place(sums, gradients, 1 / self._ranks.size)
