"""Cross-entropy over a vocabulary so large that a micro-batch's logits would outweigh the model.

A few rows of logits are made at a time. Their gradients are taken at once, so they are neither kept nor made again.
"""

from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

LOGITS_AT_ONCE = 2**26  # 256 MB in fp32
_SMALL, _LARGE = 2.0**-20, 2.0**60


class Squash(NamedTuple):
    """`cap * tanh(slope * x / cap)`. Gemma caps its logits. Others scale them, which is the same with a vast cap."""

    slope: Tensor
    cap: Tensor

    @staticmethod
    def probe(device: torch.device) -> Tensor:
        return torch.stack([torch.full((1, 1), value, device=device) for value in (_SMALL, _LARGE)], dim=2)

    @classmethod
    def of(cls, answer: Tensor) -> Self:
        """From what a model has made of the probe."""
        small, large = answer.detach().flatten()
        return cls(small / _SMALL, large)


def summed_nll(states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, squash: Squash | None) -> Tensor:
    return _SummedNll.apply(states.to(weight.dtype), weight, bias, targets, squash, torch.is_grad_enabled())


class _SummedNll(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Any, targets: Tensor, squash: Squash | None, trains: bool
    ) -> Tensor:
        ctx.dtype = weight.dtype
        ctx.gradients = of_states, of_weight, of_bias = [
            torch.zeros(each.shape, device=each.device) if trains and is_needed else None
            for each, is_needed in zip((states, weight, bias), ctx.needs_input_grad, strict=False)
        ]
        total, step = torch.zeros((), device=states.device), max(1, LOGITS_AT_ONCE // len(weight))
        for start in range(0, len(states), step):
            own = slice(start, start + step)
            nll, of_logits = _nll_and_gradient(F.linear(states[own], weight, bias).float(), targets[own, None], squash)
            total += nll
            if of_bias is not None:
                of_bias += of_logits.sum(0)
            of_logits = of_logits.to(weight.dtype)
            if of_states is not None:
                of_states[own] = of_logits @ weight
            if of_weight is not None and weight.dtype == torch.float32:
                of_weight.addmm_(of_logits.T, states[own])
            elif of_weight is not None:
                of_weight += of_logits.T @ states[own]
            del of_logits
        return total

    @staticmethod
    def backward(ctx: Any, of_total: Tensor) -> Any:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if each is None else each.mul_(of_total).to(ctx.dtype) for each in gradients), None, None, None


def _nll_and_gradient(logits: Tensor, targets: Tensor, squash: Squash | None) -> tuple[Tensor, Tensor]:
    """In place, since fresh memory of this size costs as much as the arithmetic."""
    if squash:
        bent = logits.mul_(squash.slope / squash.cap).tanh_()
        slopes, logits = (1 - bent.square()).mul_(squash.slope), bent.mul_(squash.cap)
    logits -= logits.amax(1, keepdim=True)
    chosen = logits.gather(1, targets)
    sums = logits.exp_().sum(1, keepdim=True)
    gradient = logits.scatter_add_(1, targets, -sums).div_(sums)
    return (sums.log() - chosen).sum(), gradient.mul_(slopes) if squash else gradient
