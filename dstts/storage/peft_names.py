"""Migrate the LoRA tensors of XTTS checkpoints that earlier releases wrote through peft.

peft wrapped each adapted layer, and stored its matrices for a weight of shape (out, in). XTTS's weights are (in, out),
so peft's A is the transpose of `lora_B`, and its B is the transpose of `lora_A`.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

_RENAMED = {".base_layer.": ".", ".lora_A.default.weight": ".lora_B", ".lora_B.default.weight": ".lora_A"}


def without_peft_names(family: str, by_name: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a checkpoint's weights, optimizer state or step counts from peft's LoRA layout to that of dstts."""
    if family != "xtts":  # A family of another package may still use peft.
        return dict(by_name)
    migrated = {}
    for name, value in by_name.items():
        is_adapter = isinstance(value, Tensor) and name.endswith(".default.weight")
        for old, new in _RENAMED.items():
            name = name.replace(old, new)
        migrated[name] = value.T.contiguous() if is_adapter else value
    return migrated
