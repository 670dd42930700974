"""Provide a language model's initial weights one tensor at a time, so that no rank has to hold the whole model."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from dstts.api.spec import Randomness
from dstts.errors import UserError
from dstts.lm.lora import is_lora
from dstts.storage.mapped import LazyTensors, release_pages
from dstts.storage.tensors import named_tensors

_ROWS_FOR_STATISTICS = 8192


def initial_weights(
    model: nn.Module,
    base: Mapping[str, Tensor],
    source: str,
    randomness: Randomness,
    vocab_size: int = 0,
    new_tokens: int = 0,
) -> LazyTensors:
    """Return a model's initial tensors for `Component.pretrained`: the base model's, and freshly drawn LoRA adapters.

    If `base` is empty, every tensor is drawn. In each tensor with `vocab_size` rows, the last `new_tokens` rows are
    drawn too. `source` names the base model in error messages.
    """
    wanted = named_tensors(model)
    shapes = {name: tensor.shape for name, tensor in wanted.items()}
    missing = [name for name in wanted if name not in base and not is_lora(name)]
    if base and missing:
        raise UserError(f"model.base: {source} lacks {missing[0]}.")

    def make(name: str) -> Tensor:
        shape = shapes[name]
        if name in base and new_tokens and shape[:1] == (vocab_size,):
            return _extend_embeddings(base[name][: vocab_size - new_tokens], vocab_size, randomness.generator(name))
        if name in base:
            return base[name]
        if name.endswith(("lora_B", "lora_rows", "bias")):
            return torch.zeros(shape)
        if len(shape) == 1:
            return torch.ones(shape)
        return torch.randn(shape, generator=randomness.generator(name)).mul_((3 * shape[1]) ** -0.5)

    return LazyTensors(wanted, make)


def _extend_embeddings(matrix: Tensor, rows: int, generator: torch.Generator) -> Tensor:
    """Append random embeddings with the old ones' mean and deviation, so that their logits start in the same range."""
    sample = matrix[:: max(1, len(matrix) // _ROWS_FOR_STATISTICS)].float()
    noise = torch.randn(rows - len(matrix), *matrix.shape[1:], generator=generator)
    extended = torch.cat([matrix, noise.mul_(sample.std(0)).add_(sample.mean(0)).to(matrix.dtype)])
    release_pages(matrix)
    return extended
