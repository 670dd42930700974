"""Convert tensor names between dstts's modules and the checkpoints of the upstream implementations."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from dstts.errors import UserError

# Each rule maps a regex in a dstts name to its upstream replacement. They are applied in order.
Rules = Mapping[str, str]
_COUNTER = "num_batches_tracked"  # Torch's batch norm stores this buffer, but never reads it.


def upstream_name(name: str, rules: Rules) -> str:
    """Return the upstream implementation's name for a dstts tensor, by applying each regex rule in order."""
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def to_upstream_names(tensors: Mapping[str, Tensor], rules: Rules, step: int) -> dict[str, Tensor]:
    """Return a state dict under upstream names, with the step counter that torch's batch norm expects."""
    named = {upstream_name(name, rules): tensor.contiguous() for name, tensor in tensors.items()}
    norms = (name.removesuffix("running_mean") for name in named if name.endswith("running_mean"))
    return named | {norm + _COUNTER: torch.tensor(step) for norm in norms}


def from_upstream_names(tensors: Mapping[str, Tensor], network: torch.nn.Module, rules: Rules) -> dict[str, Tensor]:
    """Return an upstream state dict in fp32, under the tensor names of a dstts module.

    A tensor that the module lacks keeps its upstream name, so that the later error can show it.
    """
    local = {upstream_name(name, rules): name for name in network.state_dict()}
    return {local.get(name, name): tensor.float() for name, tensor in tensors.items() if not name.endswith(_COUNTER)}


def shape_of(tensors: Mapping[str, Tensor], name: str, dims: int, source: Path, what: str) -> torch.Size:
    """Return a tensor's shape, or raise an error if the checkpoint has no such tensor with `dims` dimensions."""
    tensor = tensors.get(name)
    if not isinstance(tensor, Tensor) or tensor.ndim != dims:
        raise UserError(f"{source} holds no {what}: it lacks {name}.")
    return tensor.shape


def only_tensors(content: object, source: Path, what: str) -> dict[str, Tensor]:
    """Check that a loaded checkpoint is a state dict, and strip the `module.` prefix that `DataParallel` adds."""
    if not isinstance(content, Mapping) or not all(isinstance(each, Tensor) for each in content.values()):
        raise UserError(f"{source} does not hold the weights of a {what}.")
    return {str(name).removeprefix("module."): tensor for name, tensor in content.items()}
