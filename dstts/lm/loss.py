"""Compute cross-entropy and log-probabilities in chunks of tokens, so that the full logits are never in memory.

With a vocabulary of 150,000 tokens, a micro-batch's logits would take more memory than the model.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

LOGITS_PER_CHUNK = 2**25  # This is 128 MB in fp32.
_GPU_CHUNK_FACTOR = 4  # With smaller chunks, a GPU would be bound by memory bandwidth.
_CPU_VOCABULARY_SLICE = 512


class LogitSoftcap(NamedTuple):
    """Describe the transformation `cap * tanh(slope * logits / cap)`, which some models apply to their logits.

    Gemma caps its logits. Other models only scale them, which is the same formula with a very large cap.
    """

    slope: Tensor | float
    cap: Tensor | float


def chunked_cross_entropy(
    states: Tensor, targets: Tensor, *weights: Tensor, bias: Tensor | None = None, softcap: LogitSoftcap | None = None
) -> Tensor:
    """Apply a linear output head to hidden states, and return the cross-entropy summed over all tokens.

    `states` is (tokens, width) and `targets` is (tokens,). The first of `weights` is the head's (vocabulary, width)
    matrix, and a shorter matrix after it is added to its last rows. The gradients are computed in the forward pass,
    so the logits are neither stored nor recomputed.
    """
    return _CrossEntropy.apply(targets, softcap, torch.is_grad_enabled(), states.to(weights[0].dtype), bias, *weights)


def chunked_log_probs(
    states: Tensor, targets: Tensor, *weights: Tensor, bias: Tensor | None = None, softcap: LogitSoftcap | None = None
) -> Tensor:
    """Apply a linear output head to hidden states, and return the log-probability of each target token.

    The arguments are those of `chunked_cross_entropy`. The backward pass recomputes the logits, because the weight
    of each token in the loss is not known before then.
    """
    return _LogProbs.apply(targets, softcap, states.to(weights[0].dtype), bias, *weights)


def use_chunked_loss(head: Any) -> None:
    """Make a linear output head return its summed cross-entropy, instead of logits, from `head(states, targets)`.

    With `log_probs=True`, the call returns each target's log-probability. The loss has to be the head's own forward
    pass, because ZeRO-3 gathers a module's weight only while that module runs.
    """
    head.forward = partial(_head_forward, head)


def _head_forward(
    head: Any, states: Tensor, targets: Tensor, softcap: LogitSoftcap | None = None, log_probs: bool = False
) -> Tensor:
    weights = [head.weight, head.lora_rows] if hasattr(head, "lora_rows") else [head.weight]
    compute = chunked_log_probs if log_probs else chunked_cross_entropy
    return compute(states, targets, *weights, bias=head.bias, softcap=softcap)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, targets: Tensor, softcap: LogitSoftcap | None, grad_enabled: bool, *inputs: Any) -> Tensor:
        ctx.dtype = inputs[0].dtype
        ctx.grads = _zero_grads(inputs, [grad_enabled and needed for needed in ctx.needs_input_grad[3:]])
        chunks = _chunk_losses(inputs, targets, softcap, ctx.grads)
        return sum((losses.sum() for losses in chunks), torch.zeros((), device=targets.device))

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> Any:
        grads = ctx.grads
        ctx.grads = None
        return None, None, None, *(None if grad is None else grad.mul_(grad_loss).to(ctx.dtype) for grad in grads)


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, targets: Tensor, softcap: LogitSoftcap | None, *inputs: Any) -> Tensor:
        ctx.softcap = softcap
        ctx.save_for_backward(targets, *inputs)
        return -torch.cat(_chunk_losses(inputs, targets, softcap, [None] * len(inputs)))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_log_probs: Tensor) -> Any:
        targets, *inputs = ctx.saved_tensors
        grads = _zero_grads(inputs, ctx.needs_input_grad[2:])
        _chunk_losses(inputs, targets, ctx.softcap, grads, token_weights=-grad_log_probs)
        return None, None, *grads


def _zero_grads(inputs: Sequence[Any], needed: Sequence[bool]) -> list[Tensor | None]:
    """Allocate an fp32 gradient of zeros for each input that needs a gradient."""
    pairs = zip(inputs, needed, strict=True)
    return [torch.zeros(tensor.shape, device=tensor.device) if is_needed else None for tensor, is_needed in pairs]


def _chunk_losses(
    inputs: Sequence[Any],
    targets: Tensor,
    softcap: LogitSoftcap | None,
    grads: Sequence[Tensor | None],
    token_weights: Tensor | None = None,
) -> list[Tensor]:
    """Return the per-token cross-entropy of each chunk, and add the gradients of its weighted sum to `grads`.

    Both `inputs` and `grads` list the hidden states, the bias and then the weight matrices.
    """
    states, bias, *weights = inputs
    grad_states, grad_bias, *grad_weights = grads
    chunk_size = max(1, LOGITS_PER_CHUNK // len(weights[0])) * (_GPU_CHUNK_FACTOR if states.is_cuda else 1)
    # All chunks share these buffers, because allocating this much memory costs a CPU as much as the computation.
    buffer = states.new_empty(min(chunk_size, len(states)), len(weights[0]))
    fp32_buffer = buffer.float()
    losses = []
    for start in range(0, len(states), chunk_size):
        chunk = slice(start, start + chunk_size)
        hidden = states[chunk]
        logits = _logits(hidden, weights[0], out=buffer[: len(hidden)])
        for weight in weights[1:]:
            _add_product(logits[:, -len(weight) :], hidden, weight.T)
        fp32 = fp32_buffer[: len(hidden)].copy_(logits)
        losses.append(_cross_entropy_in_place(fp32 if bias is None else fp32.add_(bias), targets[chunk, None], softcap))
        grad_logits = logits.copy_(fp32 if token_weights is None else fp32.mul_(token_weights[chunk, None]))
        if grad_bias is not None:
            grad_bias += fp32.sum(0)
        for weight, grad_weight in zip(weights, grad_weights, strict=True):
            if grad_states is not None:
                _add_product(grad_states[chunk], grad_logits[:, -len(weight) :], weight)
            if grad_weight is not None:
                _add_product(grad_weight, grad_logits[:, -len(weight) :].T, hidden)
    return losses


def _logits(hidden: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    # A CPU's fp32 matrix product is a third faster on slices of the vocabulary, whose results stay in its cache.
    size = _CPU_VOCABULARY_SLICE if out.is_cpu and out.dtype == torch.float32 else len(weight)
    for rows, columns in zip(weight.split(size), out.split(size, dim=1), strict=True):
        torch.matmul(hidden, rows.T, out=columns)
    return out


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:  # Gradients accumulate in fp32.
        total += left @ right


def _cross_entropy_in_place(logits: Tensor, targets: Tensor, softcap: LogitSoftcap | None) -> Tensor:
    """Return each token's cross-entropy, and overwrite `logits` with the gradient of that loss."""
    if softcap:
        logits.mul_(softcap.slope / softcap.cap).tanh_()
        slopes = logits.square().sub_(1).mul_(-softcap.slope)
        logits.mul_(softcap.cap)
    logits -= logits.amax(1, keepdim=True)
    target_logits = logits.gather(1, targets)
    sums = logits.exp_().sum(1, keepdim=True)
    logits.scatter_add_(1, targets, -sums).div_(sums)
    if softcap:
        logits.mul_(slopes)
    return (sums.log() - target_logits).flatten()
