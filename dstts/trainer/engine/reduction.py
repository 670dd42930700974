"""Summing gradients over the ranks in buckets, while the backward pass goes on."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.internals import Slice, add_in_place

REPLICA_BUCKET = 2**22  # elements
_IN_FLIGHT = 2  # buckets
_ROW = 1024


def squared_norm(flat: Tensor) -> Tensor:
    """One fp32 sum over many million elements loses digits, and a copy in fp64 would take memory."""
    rows, rest = flat.split([len(flat) - len(flat) % _ROW, len(flat) % _ROW])
    norms = torch.cat([torch.linalg.vector_norm(rows.view(-1, _ROW), dim=1), rest])
    return norms.double().square().sum()


class AllReduce:
    """For whole gradients. They add up in one buffer, which is reduced during the step's last backward pass."""

    def __init__(self, parameters: Sequence[nn.Parameter], ranks: Ranks) -> None:
        self._ranks = ranks
        # A backward pass meets the parameters in about the reverse of their order.
        buckets: list[list[nn.Parameter]] = [[]]
        filled = 0
        for parameter in reversed(parameters):
            if filled >= REPLICA_BUCKET:
                buckets.append([])
                filled = 0
            buckets[-1].append(parameter)
            filled += parameter.numel()
        self.gradients = torch.zeros(sum(parameter.numel() for parameter in parameters), device=ranks.device)
        self._buckets = self.gradients.split([sum(parameter.numel() for parameter in each) for each in buckets])
        for members, bucket in zip(buckets, self._buckets, strict=True):
            for parameter, gradient in zip(members, bucket.split([each.numel() for each in members]), strict=True):
                parameter.grad = gradient.view_as(parameter)
        self._members = buckets
        self._waits: list[Callable[[], None]] = []

    def during(self, backward: Callable[[], None]) -> None:
        """Buckets go in one order on all ranks, whichever is complete first."""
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
        """The gradients are then the mean over the ranks."""
        while self._waits:
            self._waits.pop(0)()
        if self._ranks.size > 1:
            self.gradients.div_(self._ranks.size)


@dataclass(frozen=True)
class _Sent:
    wait: Callable[[], None]
    bucket: Tensor
    own: Sequence[Slice]  # what it holds, if this rank is its owner


class ReduceScatter:
    """For ZeRO-2. Each slice of a gradient goes to the rank that owns it, and is added to that rank's partition.

    DeepSpeed's own way either sends twice as much, or makes the host wait for the device at every bucket.
    """

    def __init__(self, partition: Callable[[int], Tensor], bucket_size: int, ranks: Ranks) -> None:
        self._partition = partition
        self._bucket_size = bucket_size
        self._ranks = ranks
        self._held: dict[int, list[tuple[Slice, Tensor]]] = defaultdict(list)  # by owner
        self._held_elements = 0
        self._sent: deque[list[_Sent]] = deque()

    def take(self, gradient: Tensor, slices: Sequence[Slice]) -> None:
        flat = gradient.reshape(-1)
        for each in slices:
            self._held[each.owner].append((each, flat if len(slices) == 1 else flat.narrow(0, each.start, each.size)))
        self._held_elements += len(flat)
        if self._held_elements >= self._bucket_size:
            self.send()

    def send(self) -> None:
        """What is held. It is still on its way while the next micro-batch begins."""
        if not self._held:
            return
        if self._ranks.size == 1:
            self._add(*zip(*self._held[0], strict=True))
        else:
            self._receive(leaving=_IN_FLIGHT - 1)
            self._sent.append([self._start(owner, *zip(*held, strict=True)) for owner, held in self._held.items()])
        self._held.clear()
        self._held_elements = 0

    def finish(self) -> None:
        """The partitions are then the mean over the ranks."""
        self._receive(leaving=0)

    def _start(self, owner: int, slices: Sequence[Slice], gradients: Sequence[Tensor]) -> _Sent:
        bucket = torch.cat(list(gradients)).float()
        return _Sent(self._ranks.start_sum(bucket, owner), bucket, slices if owner == self._ranks.rank else ())

    def _receive(self, leaving: int) -> None:
        while len(self._sent) > leaving:
            for sent in self._sent.popleft():
                sent.wait()
                if sent.own:
                    self._add(sent.own, sent.bucket.split([each.size for each in sent.own]))

    def _add(self, slices: Sequence[Slice], gradients: Sequence[Tensor]) -> None:
        sums = [self._partition(each.group).narrow(0, each.place, each.size) for each in slices]
        add_in_place(sums, gradients, 1 / self._ranks.size)
