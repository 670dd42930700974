"""Multiply fp32 inputs by 16-bit weights on x86 CPUs, where decoding is bound by reading the weights from memory."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from dstts.storage.mapped import release_pages


def has_half_linear(device: torch.device) -> bool:
    """Return whether a device can run `HalfLinear`, which needs the FBGEMM library in torch."""
    return device.type == "cpu" and torch.backends.quantized.engine in ("x86", "fbgemm")


class HalfLinear(nn.Module):
    """Apply a linear layer whose (out, in) weight is stored in fp16, and compute in fp32.

    Unlike torch's own 16-bit products on most CPUs, this reads the weight once for a whole batch. fp16 holds bf16
    weights to within 3e-8.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None if bias is None else bias.float())

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x, self._packed)


def use_half_linear(network: nn.Module, transposed: type[nn.Module]) -> None:
    """Replace a network's linear layers by `HalfLinear`. Layers of the type `transposed` have (in, out) weights."""

    def replace(name: str) -> None:
        layer = network.get_submodule(name)
        weight = layer.get_parameter("weight")
        bias = dict(layer.named_parameters()).get("bias")
        network.set_submodule(name, HalfLinear(weight.T if type(layer) is transposed else weight, bias))
        release_pages(weight)

    names = [name for name, layer in network.named_modules() if type(layer) in (nn.Linear, transposed)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # FBGEMM rearranges a weight on one thread.
        list(pool.map(replace, names))
