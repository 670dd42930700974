"""Add low-rank adapters (LoRA) to a network, and merge them into its weights.

An adapted layer keeps its class and its tensor names, and gains the parameters `lora_A` and `lora_B`. Since one module
holds the weight and its adapter, ZeRO-3 gathers them together. `lora_B @ lora_A` always has the stored weight's shape.
"""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from dstts.api import Section
from dstts.api.nn import LazyTensors, layout_of, release_pages

_PARAMETERS = ("lora_A", "lora_B", "lora_rows")


class Lora(Section):
    """Hold the rank and scale of LoRA adapters, as the `model.lora` section of a config gives them."""

    rank: PositiveInt = 16
    alpha: PositiveInt | None = None  # None means twice the rank.

    @property
    def scale(self) -> float:
        return (self.alpha or 2 * self.rank) / self.rank


def is_lora(name: str) -> bool:
    """Return whether a tensor name belongs to a LoRA adapter and not to the base model."""
    return name.endswith(_PARAMETERS)


def add_lora(network: nn.Module, lora: Lora, layers: Iterable[Any]) -> None:
    """Freeze a network, and add a trainable LoRA adapter to each of the given linear layers.

    A layer that is not an `nn.Linear` must store its weight as (in, out), as GPT-2's layers do. The matrix that reads
    the input starts at random and the other one at zero, so the network's outputs do not change at first.
    """
    network.requires_grad_(False)
    for layer in layers:
        layer.lora_A = nn.Parameter(torch.zeros(lora.rank, layer.weight.shape[1]))
        layer.lora_B = nn.Parameter(torch.zeros(layer.weight.shape[0], lora.rank))
        down = layer.lora_A.data if isinstance(layer, nn.Linear) else layer.lora_B.data.T
        # peft discards this many random numbers for each layer. Doing so too gives a seed the same adapters as there.
        down.new_empty(layer.lora_A.numel() + layer.lora_B.numel()).uniform_()
        down.copy_(nn.init.kaiming_uniform_(down.new_empty(down.shape), a=math.sqrt(5)))
        layer.register_forward_hook(partial(_add_adapter_output, lora.scale))


def _add_adapter_output(scale: float, layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return output.add(F.linear(F.linear(inputs[0], layer.lora_A), layer.lora_B), alpha=scale)  # type: ignore[arg-type]
    return output.add(inputs[0] @ layer.lora_B @ layer.lora_A, alpha=scale)


def train_new_embeddings(embedding: Any, head: Any, new_tokens: int) -> None:
    """Make the last `new_tokens` embeddings of a frozen model trainable, at its input and in its output head.

    Both layers gain a parameter `lora_rows`, which is added to their last rows. The other embeddings then need neither
    gradients nor optimizer state. The head applies its parameter only after `use_chunked_loss`.
    """
    first_new_token = len(embedding.weight) - new_tokens

    def add_offsets(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        indices = inputs[0] - first_new_token
        offsets = F.embedding(indices.clamp(min=0), layer.lora_rows) * (indices >= 0)[..., None]
        return output + (offsets * getattr(layer, "embed_scale", 1)).to(output.dtype)

    embedding.lora_rows = nn.Parameter(torch.zeros(new_tokens, embedding.weight.shape[1]))
    is_tied = head.weight is embedding.weight
    head.lora_rows = embedding.lora_rows if is_tied else nn.Parameter(torch.zeros(new_tokens, head.weight.shape[1]))
    embedding.register_forward_hook(add_offsets)


def merge_lora(weights: Mapping[str, Tensor], lora: Lora | None) -> Mapping[str, Tensor]:
    """Merge LoRA adapters into the base weights, and return tensors that a network without adapters can load.

    Each tensor is computed when it is read, so only one is in memory at a time. Without `lora`, nothing changes.
    """
    if lora is None:
        return weights

    def merge(name: str) -> Tensor:
        lora_a, lora_b, offsets = (weights.get(name.removesuffix("weight") + suffix) for suffix in _PARAMETERS)
        if lora_a is not None and lora_b is not None:
            merged = torch.addmm(weights[name], lora_b, lora_a, alpha=lora.scale)
        elif offsets is not None:
            merged = weights[name].clone()
            merged[-len(offsets) :] += offsets
        else:
            return weights[name]
        release_pages(weights[name])
        return merged

    return LazyTensors({name: tensor for name, tensor in layout_of(weights).items() if not is_lora(name)}, merge)
