"""Find the GPUs that torch can use, and never fall back to the CPU unless the user asks for it."""

import os

import torch

from dstts.drivers import explain_unusable_gpus, gpus_are_hidden, nvidia_smi_gpus
from dstts.errors import UserError


def count_gpus() -> int:
    """Return the number of visible GPUs. Raise a `UserError` if there are some that torch cannot use."""
    # `device_count` asks NVML, which also counts the GPUs of a driver that is too old for torch's CUDA.
    count = torch.cuda.device_count()
    if torch.cuda.is_available():
        return count
    if count or (not gpus_are_hidden() and nvidia_smi_gpus()):
        problem = explain_unusable_gpus(str(torch.__version__), torch.version.cuda)
        raise UserError(f"{problem} To use the CPU instead, set CUDA_VISIBLE_DEVICES=-1.")
    return 0


def disable_native_jit() -> None:
    """Keep eager operators on torch's prebuilt kernels, because its Triton kernels need a C compiler.

    torch reads TORCH_DISABLE_NATIVE_JIT only on import, so this is for programs that import torch before dstts.
    """
    if os.environ.get("TORCH_DISABLE_NATIVE_JIT") == "1" and hasattr(torch.backends, "python_native"):
        torch.backends.python_native.triton.disable()  # type: ignore[attr-defined]


def choose_device(name: str | None) -> torch.device:
    """Return the named device, ready for use. The default is a GPU if there is one."""
    disable_native_jit()
    try:
        device = torch.device(name or ("cuda" if count_gpus() else "cpu"))
    except RuntimeError as error:
        raise UserError(f"unknown device '{name}'. Use cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= count_gpus():
        raise UserError(f"there is no device '{device}': {count_gpus()} GPU(s) are visible.")
    return device
