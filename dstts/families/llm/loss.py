"""Cross-entropy over a vocabulary so large that a micro-batch's logits would outweigh the model.

A few rows of logits are made at a time. Their gradients are taken at once, so they are neither kept nor made again.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

LOGITS_AT_ONCE = 2**25  # 128 MB in fp32
_MORE_ON_A_GPU = 4  # With fewer rows, it would wait for its memory.
_SMALL = 2.0**-20
_LARGE = 2.0**60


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


def summed_nll(states: Tensor, targets: Tensor, squash: Squash | None, bias: Tensor | None, *weights: Tensor) -> Tensor:
    """The head's matrix is the first of `weights`. A shorter one after it is added to its last rows."""
    return _SummedNll.apply(targets, squash, torch.is_grad_enabled(), states.to(weights[0].dtype), bias, *weights)


class _SummedNll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, targets: Tensor, squash: Squash | None, trains: bool, *inputs: Any) -> Tensor:
        states, bias, *weights = inputs
        ctx.dtype = states.dtype
        ctx.gradients = of_states, of_bias, *of_weights = [
            torch.zeros(each.shape, device=each.device) if trains and is_needed else None
            for each, is_needed in zip(inputs, ctx.needs_input_grad[3:], strict=True)
        ]
        total = torch.zeros((), device=states.device)
        step = max(1, LOGITS_AT_ONCE // len(weights[0])) * (_MORE_ON_A_GPU if states.is_cuda else 1)
        # Used again and again, since fresh memory of this size costs a CPU as much as the arithmetic.
        buffer = states.new_empty(min(step, len(states)), len(weights[0]))
        buffer_in_fp32 = buffer.float()
        for start in range(0, len(states), step):
            own = slice(start, start + step)
            some = states[start : start + step]
            logits = torch.matmul(some, weights[0].T, out=buffer[: len(some)])
            for weight in weights[1:]:
                _add_product(logits[:, -len(weight) :], some, weight.T)
            in_fp32 = buffer_in_fp32[: len(some)].copy_(logits)
            total += _nll(in_fp32 if bias is None else in_fp32.add_(bias), targets[own, None], squash)
            of_logits = logits.copy_(in_fp32)
            if of_bias is not None:
                of_bias += in_fp32.sum(0)
            for weight, of_weight in zip(weights, of_weights, strict=True):
                if of_states is not None:
                    _add_product(of_states[own], of_logits[:, -len(weight) :], weight)
                if of_weight is not None:
                    _add_product(of_weight, of_logits[:, -len(weight) :].T, some)
        return total

    @staticmethod
    def backward(ctx: Any, of_total: Tensor) -> Any:
        gradients = ctx.gradients
        ctx.gradients = None
        return None, None, None, *(None if each is None else each.mul_(of_total).to(ctx.dtype) for each in gradients)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:  # Gradients add up in fp32.
        total += left @ right


def _nll(logits: Tensor, targets: Tensor, squash: Squash | None) -> Tensor:
    """It leaves its gradient in `logits`."""
    if squash:
        logits.mul_(squash.slope / squash.cap).tanh_()
        slopes = logits.square().sub_(1).mul_(-squash.slope)
        logits.mul_(squash.cap)
    logits -= logits.amax(1, keepdim=True)
    chosen = logits.gather(1, targets)
    sums = logits.exp_().sum(1, keepdim=True)
    logits.scatter_add_(1, targets, -sums).div_(sums)
    if squash:
        logits.mul_(slopes)
    return (sums.log() - chosen).sum()
