"""Both originals have fixed widths. A narrower network, filled up with zeros, computes the same in theirs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dstts.api.spec import matches
from dstts.errors import UserError
from dstts.families.tacotron.bases import Trained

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
        shells = model.design.build(wide, model.facts.inventory).state_dict()
    tensors = dict(model.weights)
    for name, shell in shells.items():
        for dim, size in enumerate(shell.shape):
            own = _sizes(blocks(model.settings), name, dim, tensors[name].shape[dim])
            parts = zip(tensors[name].split(own, dim), _sizes(blocks(wide), name, dim, size), strict=True)
            tensors[name] = torch.cat([_filled(part, wanted, dim) for part, wanted in parts], dim)
    return tensors


def _sizes(blocks: Blocks, name: str, dim: int, total: int) -> list[int]:
    by_dim = next((sizes for pattern, sizes in blocks.items() if matches(name, pattern)), ())
    leading = by_dim[dim] if dim < len(by_dim) else ()
    return [*leading, total - sum(leading)]


def _filled(part: Tensor, size: int, dim: int) -> Tensor:
    shape = list(part.shape)
    shape[dim] = size - shape[dim]
    return torch.cat([part, part.new_zeros(shape)], dim)
