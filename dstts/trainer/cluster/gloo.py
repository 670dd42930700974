"""Implement ZeRO's collectives for CPU ranks so that only shards travel, since gloo's versions move whole tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Works:
    """Combine several asynchronous collectives, and a function to call after them, into one handle to wait on."""

    works: Sequence[Any]
    afterwards: Callable[[], object] = lambda: None

    def wait(self) -> None:
        for work in self.works:
            work.wait()
        self.afterwards()


def start_reduce(tensor: Tensor, owner: int) -> Works:
    """Start summing a flat tensor over all ranks, with the result going into the owning rank's tensor only."""
    size = dist.get_world_size()
    owns = dist.get_rank() == owner
    others = tensor.new_empty((size - 1) * owns, len(tensor))
    sent = [len(tensor) * (rank == owner and not owns) for rank in range(size)]
    received = [len(tensor) * (rank != owner and owns) for rank in range(size)]
    work = dist.all_to_all_single(others.view(-1), tensor[: sum(sent)], received, sent, async_op=True)
    return Works([work], lambda: [tensor.add_(other) for other in others])


def reduce_scatter(output_tensor: Tensor, input_tensor: Tensor, op: Any, group: Any, async_op: bool) -> Works | None:
    shards = input_tensor.new_empty(dist.get_world_size(group), output_tensor.numel())
    work = dist.all_to_all_single(shards.view(-1), input_tensor.view(-1), group=group, async_op=True)

    def add_up() -> None:
        output_tensor.view(-1).copy_(shards[0])
        for shard in shards[1:]:
            output_tensor.view(-1).add_(shard)

    return _finished(Works([work], add_up), async_op)


def all_gather(output_tensor: Tensor, input_tensor: Tensor, group: Any, async_op: bool) -> Works | None:
    shards = output_tensor.detach().view(dist.get_world_size(group), -1)
    shards[dist.get_rank(group)].copy_(input_tensor.detach().view(-1))
    works = [dist.broadcast(shard, group=group, async_op=True, group_src=rank) for rank, shard in enumerate(shards)]
    return _finished(Works(works), async_op)


def _finished(works: Works, async_op: bool) -> Works | None:
    if async_op:
        return works
    works.wait()
    return None
