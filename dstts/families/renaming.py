"""Between our names for a network's tensors and those of its original."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from dstts.errors import UserError

Rules = Mapping[str, str]  # from a pattern in our name to their words for it. They are applied in turn.
_COUNTER = "num_batches_tracked"  # Torch's batch norm has it, and never reads it.


def their_name(ours: str, rules: Rules) -> str:
    for pattern, replacement in rules.items():
        ours = re.sub(pattern, replacement, ours)
    return ours


def to_theirs(tensors: Mapping[str, Tensor], rules: Rules, step: int) -> dict[str, Tensor]:
    named = {their_name(name, rules): tensor.contiguous() for name, tensor in tensors.items()}
    norms = (name.removesuffix("running_mean") for name in named if name.endswith("running_mean"))
    return named | {norm + _COUNTER: torch.tensor(step) for norm in norms}


def to_ours(tensors: Mapping[str, Tensor], network: torch.nn.Module, rules: Rules) -> dict[str, Tensor]:
    """Those that the network lacks keep their names, for the error."""
    ours = {their_name(name, rules): name for name in network.state_dict()}
    return {ours.get(name, name): tensor.float() for name, tensor in tensors.items() if not name.endswith(_COUNTER)}


def shape_of(tensors: Mapping[str, Tensor], name: str, dims: int, source: Path, what: str) -> torch.Size:
    if not isinstance(tensor := tensors.get(name), Tensor) or tensor.ndim != dims:
        raise UserError(f"{source} holds no {what}: it lacks {name}.")
    return tensor.shape


def only_tensors(content: object, source: Path, what: str) -> dict[str, Tensor]:
    """Without the prefix that `DataParallel` adds."""
    if not isinstance(content, Mapping) or not all(isinstance(each, Tensor) for each in content.values()):
        raise UserError(f"{source} does not hold the weights of a {what}.")
    return {str(name).removeprefix("module."): tensor for name, tensor in content.items()}
