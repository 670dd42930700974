"""Count the FLOPs of a training step's matrix products, and measure a device's peak rate for such products."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dstts.api.spec import USEFUL_SHARE
from dstts.trainer.internals import packed_attention_operator, releasing_linear

_LARGEST_MATRIX = 8192


class FlopCounter(TorchFunctionMode):
    """Count the FLOPs of forward passes, adding those of the backward pass that each matrix product will need.

    Activations that are recomputed in the backward pass are therefore never counted. Torch's own counter works below
    autograd, where it changes the choice of kernels and so the rounding.
    """

    def __init__(self, forward_only: bool = False) -> None:
        super().__init__()
        self.useful = self.total = 0.0
        self._weight = 1.0
        self._forward_only = forward_only
        self._formulas = _FORMULAS | {packed_attention_operator(): _packed_attention}

    def weighing(self, weight: float) -> Self:
        """Set the weight with which the next micro-batch's FLOPs count as useful work.

        A dummy micro-batch, which only keeps a rank in step with the others, has the weight 0, so all its compute
        counts as padding.
        """
        self._weight = weight
        return self

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        function = getattr(function, "counts_as", function)  # A faster algorithm names the operator that it replaces.
        if function in self._formulas:
            with torch.no_grad() if self._forward_only else nullcontext():
                flops = self._formulas[function](result, *args, **kwargs)
            self.total += flops
            self.useful += flops * USEFUL_SHARE.get() * self._weight
        return result


def _passes(*factors: Tensor) -> int:
    """Count the matrix products that one forward product implies: itself, and one for each factor's gradient."""
    return 1 + torch.is_grad_enabled() * sum(factor.requires_grad for factor in factors)


def _product(result: Tensor, left: Tensor, right: Tensor, *_: Any, **__: Any) -> float:
    return 2 * result.numel() * left.shape[-1] * _passes(left, right)


def _convolution(result: Tensor, signal: Tensor, weight: Tensor, *_: Any, **__: Any) -> float:
    return 2 * result.numel() * weight.shape[1:].numel() * _passes(signal, weight)


def _transposed_convolution(result: Tensor, signal: Tensor, weight: Tensor, *_: Any, **__: Any) -> float:
    return 2 * signal.numel() * weight.shape[1:].numel() * _passes(signal, weight)


def _attention(result: Tensor, query: Tensor, key: Tensor, *_: Any, is_causal: bool = False, **__: Any) -> float:
    return (2 if is_causal else 4) * query.numel() * key.shape[-2] * _passes(query, key)


def _packed_attention(result: Any, query: Tensor, key: Tensor, value: Tensor, bounds: Tensor, *rest: Any) -> float:
    pairs = int(bounds.diff().square().sum())
    is_causal = rest[3]
    return (2 if is_causal else 4) * pairs * query.shape[1:].numel() * _passes(query, key)


def _attention_layer(result: Any, query: Tensor, key: Tensor, *_: Any, **options: Any) -> float:
    """Count the FLOPs of self-attention and its four projections on (time, clips, width), as WavLM calls it."""
    projections = 8 * query.shape[-1] * _passes(query, options["q_proj_weight"])
    return query.numel() * (projections + 4 * len(key) * _passes(result[0], result[0]))


def _recurrent(result: Any, steps: Tensor, first: Any, weights: Sequence[Tensor], *_: Any) -> float:
    matrices = sum(weight.numel() for weight in weights if weight.ndim == 2)
    return 2 * steps.shape[:-1].numel() * matrices * _passes(result[0], weights[0])


def _cell(result: Any, step: Tensor, state: Any, from_input: Tensor, from_state: Tensor, *_: Any) -> float:
    return 2 * len(step) * (from_input.numel() + from_state.numel()) * _passes(step, from_input)


_FORMULAS: dict[Any, Callable[..., float]] = {
    **dict.fromkeys((F.linear, releasing_linear, torch.matmul, torch.bmm, Tensor.matmul, Tensor.__matmul__), _product),
    **dict.fromkeys(
        (torch.addmm, Tensor.addmm_, torch.baddbmm), lambda result, _, left, right, **__: _product(result, left, right)
    ),
    **dict.fromkeys((F.conv1d, F.conv2d), _convolution),
    F.conv_transpose1d: _transposed_convolution,
    F.scaled_dot_product_attention: _attention,
    F.multi_head_attention_forward: _attention_layer,
    **dict.fromkeys((torch.lstm, torch.gru), _recurrent),
    **dict.fromkeys((torch.lstm_cell, torch.gru_cell), _cell),
}


def matmul_rate(device: torch.device, dtype: torch.dtype, budget: float) -> float:
    """Measure a device's peak FLOPs per second, by timing ever larger matrix products for about `budget` seconds."""

    def seconds(matrix: Tensor, result: Tensor) -> float:
        started = time.perf_counter()
        torch.mm(matrix, matrix, out=result)
        result[0, 0].item()  # Reading a value waits for the GPU.
        return time.perf_counter() - started

    generator = torch.Generator(device)
    deadline = time.perf_counter() + budget
    size = 256
    best = 0.0
    while True:
        matrix = torch.randn(size, size, generator=generator, device=device, dtype=dtype)
        result = torch.zeros_like(matrix)
        taken = min(seconds(matrix, result) for _ in range(3))
        best = max(best, 2 * size**3 / taken)
        if time.perf_counter() > deadline:
            return best
        if taken < 0.005 and size < _LARGEST_MATRIX:
            size *= 2
