"""Choose a run's floating-point precision, store frozen weights in it, and manage the loss scale for fp16."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from dstts.trainer.cluster.ranks import Ranks, SharedError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
GROWTH_INTERVAL = 1000


def best_precision(capabilities: Iterable[tuple[int, int]]) -> str:
    """Return the best precision that GPUs of all the given compute capabilities support.

    DeepSpeed refuses fp16 on GPUs without tensor cores, such as GTX 10 cards.
    """
    oldest = min(capabilities)
    if oldest >= (8, 0):
        return "bf16"
    return "fp16" if oldest >= (7, 0) else "fp32"


def choose_precision(wanted: str, ranks: Ranks) -> str:
    """Choose the precision for all ranks, and turn off the cuDNN kernels that are inexact or slow for training."""
    # On newer GPUs, cuDNN would round the inputs of an fp32 convolution to TF32, which has a 10-bit mantissa.
    torch.backends.cudnn.allow_tf32 = False
    # Newer GPUs prefer cuDNN's attention, which builds a plan for each shape, and nearly every step has a new shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    on_gpu = ranks.device.type == "cuda"
    capabilities = ranks.gather(torch.cuda.get_device_capability(ranks.device) if on_gpu else None)
    return precision_for(wanted, [each for each in capabilities if each])


def avoid_wrong_convolutions(module: nn.Module, precision: str, device: torch.device) -> None:
    """Turn off oneDNN if a module runs bf16 convolutions on a CPU, since it gets some shapes wrong under AMX.

    oneDNN stays on for other modules, because matrix products are up to 300 times slower without it.
    """
    kinds = nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.ConvTranspose2d
    if precision == "bf16" and device.type == "cpu" and any(isinstance(each, kinds) for each in module.modules()):
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]


def weights_to_round(module: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters that a frozen module stores in 16 bits under mixed precision, by name.

    They belong to the layers that have a weight matrix, such as linear, convolution and embedding layers. Norms stay in
    fp32, and so do recurrent layers, whose rounding errors add up, and layers that compute with fp32 buffers.
    """
    chosen: set[nn.Parameter] = set()
    for layer in module.modules():
        parameters = [each for each in layer.parameters(recurse=False) if each.dtype == torch.float32]
        has_matrix = any(each.squeeze().ndim > 1 for each in parameters)
        has_buffers = any(each.is_floating_point() for each in layer.buffers())
        if has_matrix and not has_buffers and not isinstance(layer, nn.RNNBase | nn.RNNCellBase):
            chosen.update(parameters)
    return {name: parameter for name, parameter in module.named_parameters() if parameter in chosen}


class _Upcasting(nn.Module):
    """Give a layer fp32 copies of its 16-bit parameters wherever autocast is off, since its inputs are fp32 there."""

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        if not isinstance(value, nn.Parameter) or value.dtype not in (torch.bfloat16, torch.float16):
            return value
        return value if torch.is_autocast_enabled("cuda" if value.is_cuda else "cpu") else value.float()


def round_frozen(module: nn.Module, dtype: torch.dtype) -> list[str]:
    """Convert a frozen module's weight matrices and their biases to a 16-bit dtype, and return their names."""
    rounded = weights_to_round(module) if dtype != torch.float32 else {}
    for parameter in rounded.values():
        parameter.data = parameter.data.to(dtype)
    for layer in module.modules() if rounded else ():
        if any(parameter.dtype == dtype for parameter in layer.parameters(recurse=False)):
            layer.__class__ = type(type(layer).__name__, (_Upcasting, type(layer)), {})
    return list(rounded)


def precision_for(wanted: str, capabilities: list[tuple[int, int]]) -> str:
    """Resolve `auto` to a precision, or check a named precision, given the compute capability of every GPU."""
    if not capabilities:
        return "fp32" if wanted == "auto" else wanted
    best = best_precision(capabilities)
    if wanted == "auto":
        return best
    # This variable is DeepSpeed's own switch for fp16 on older GPUs.
    insists = os.environ.get("DS_ALLOW_DEPRECATED_FP16") == "1" and min(capabilities) >= (6, 0)
    if (wanted == "bf16" and best != "bf16") or (wanted == "fp16" and best == "fp32" and not insists):
        raise SharedError(f"precision: not every GPU of this run supports {wanted}. Use {best}, or auto.")
    return wanted


@dataclass
class LossScale:
    """Track the dynamic loss scale for fp16. All components share it, since one loss passes through several."""

    active: bool
    scale: float
    steps_at_scale: int

    @property
    def factor(self) -> float:
        return self.scale if self.active else 1.0

    def after_success(self) -> None:
        """Count a step without overflow, and double the loss scale after enough such steps in a row."""
        if self.active:
            self.steps_at_scale += 1
            if self.steps_at_scale >= GROWTH_INTERVAL:
                self.scale *= 2
                self.steps_at_scale = 0

    def back_off(self) -> bool:
        """Halve the loss scale after an overflow. Return False instead if the scale cannot have caused the overflow."""
        if self.factor <= 1:
            return False
        self.scale /= 2
        self.steps_at_scale = 0
        return True
