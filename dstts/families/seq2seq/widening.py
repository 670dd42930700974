"""Both originals have fixed widths. A narrower network, filled up with zeros, computes the same in theirs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dstts.errors import UserError
from dstts.families.seq2seq.trained import Trained
from dstts.spec import matches

# By the first pattern that a tensor's name fits: for each dimension, the sizes of its parts but the last.
Blocks = Mapping[str, tuple[Sequence[int], ...]]


def widened(
    model: Trained, widths: Mapping[str, int], blocks: Callable[[Any], Blocks], theirs: str
) -> dict[str, Tensor]:
    for key, most in widths.items():
        if (own := getattr(model.settings, key)) > most:
            raise UserError(f"{theirs} has room for a {key} of {most}, and this model has {own}. Use --format dstts.")
    wide = model.settings.model_copy(update=widths)
    with torch.device("meta"):
        shapes = {
            name: each.shape for name, each in model.design.build(wide, model.facts.inventory).state_dict().items()
        }
    tensors, narrow_blocks, wide_blocks = {}, blocks(model.settings), blocks(wide)
    for name, tensor in model.weights.items():
        pattern = next((pattern for pattern in narrow_blocks if matches(name, pattern)), None)
        for dim, size in enumerate(shapes[name]):
            own, wanted = (
                list(of[pattern][dim]) if pattern and dim < len(of[pattern]) else []
                for of in (narrow_blocks, wide_blocks)
            )
            parts = tensor.split([*own, tensor.shape[dim] - sum(own)], dim)
            tensor = torch.cat(
                [_filled(*pair, dim) for pair in zip(parts, [*wanted, size - sum(wanted)], strict=True)], dim
            )
        tensors[name] = tensor
    return tensors


def _filled(part: Tensor, size: int, dim: int) -> Tensor:
    shape = list(part.shape)
    shape[dim] = size - shape[dim]
    return torch.cat([part, part.new_zeros(shape)], dim)
