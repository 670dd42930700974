"""Tensors by name: taking them out of a module, putting them back, and storing them."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from dstts.errors import UserError, some

S = TypeVar("S")


def choose_device(name: str | None) -> torch.device:
    """The default is a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise UserError(f"unknown device '{name}'. Use cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"there is no device '{device}': {torch.cuda.device_count()} GPU(s) are visible.")
    return device


def stored_buffers(module: nn.Module) -> dict[str, Tensor]:
    persistent = module.state_dict().keys()
    return {name: buffer for name, buffer in module.named_buffers() if name in persistent}


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Like `state_dict`, but a tied parameter appears once."""
    return {**dict(module.named_parameters()), **stored_buffers(module)}


def check_tensors(module: nn.Module, tensors: Mapping[str, Tensor], source: str, prefix: str = "") -> None:
    """Require exactly the module's names and shapes. The prefix is where the module stands in the source."""
    start = f"{prefix}." if prefix else ""
    expected = {start + name: tensor for name, tensor in named_tensors(module).items()}
    tensors = {start + name: tensor for name, tensor in tensors.items()}
    problems = {
        "lacks": [name for name in expected if name not in tensors],
        "has the unexpected": [name for name in tensors if name not in expected],
        "has the wrong shape for": [
            f"{name} ({list(tensors[name].shape)}, not {list(tensor.shape)})"
            for name, tensor in expected.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ],
    }
    if found := [f"{problem} {some(names)}" for problem, names in problems.items() if names]:
        raise UserError(f"{source} does not fit the model: it {'; it '.join(found)}.")


@torch.no_grad()
def load_tensors(module: nn.Module, tensors: Mapping[str, Tensor], source: str) -> None:
    check_tensors(module, tensors, source)
    for name, tensor in named_tensors(module).items():
        tensor.copy_(tensors[name])


def build_shell(build: Callable[[], nn.Module]) -> nn.Module:
    """Parameters on the meta device, since drawing them would take seconds.

    Buffers stay real, since filterbanks and rotary frequencies are computed and never stored. Accelerate's helper for
    this would untie tied weights.
    """

    def hollow(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with register_module_parameter_registration_hook(hollow), torch.random.fork_rng(devices=[]):  # type: ignore[arg-type]
        return build()


def in_fp32(module: nn.Module) -> nn.Module:
    """Transformers builds a model in the precision that its files have."""
    return module.float() if any(parameter.element_size() < 4 for parameter in module.parameters()) else module


def with_weights(build: Callable[[S], nn.Module], settings: S, weights: Mapping[str, Tensor], source: str) -> Any:
    """A network for inference around these tensors, after checking every name and shape."""
    module = in_fp32(build_shell(lambda: build(settings)))
    check_tensors(module, weights, source)
    real = {}
    for name, shell in named_tensors(module).items():
        tensor = weights[name].to(shell.dtype)
        real[id(shell)] = nn.Parameter(tensor) if isinstance(shell, nn.Parameter) else tensor
    # By identity, so that tied weights stay tied.
    module.load_state_dict(
        {name: real[id(each)] for name, each in module.state_dict(keep_vars=True).items()}, assign=True
    )
    return module.eval().requires_grad_(False)


def map_tensors(change: Callable[[Tensor], Tensor], value: Any, in_dataclasses: bool = True) -> Any:
    """Through dictionaries, lists, tuples and dataclasses. What holds no changed tensor stays the same object."""
    if isinstance(value, Tensor):
        return change(value)
    if is_dataclass(value) and not isinstance(value, type):
        items = {each.name: getattr(value, each.name) for each in fields(value)} if in_dataclasses else {}
    elif isinstance(value, dict | list | tuple):
        items = value if isinstance(value, dict) else dict(enumerate(value))  # type: ignore[arg-type]
    else:
        return value
    mapped = {key: map_tensors(change, item, in_dataclasses) for key, item in items.items()}
    if all(mapped[key] is item for key, item in items.items()):
        return value
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(mapped.values())
    return replace(value, **mapped) if is_dataclass(value) and not isinstance(value, type) else mapped


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of one submodule, named as that submodule names them."""
    return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}


def not_finite(tensors: Mapping[str, Tensor]) -> list[str]:
    return [name for name, tensor in tensors.items() if not tensor.isfinite().all()]


def fingerprint(module: nn.Module) -> str:
    digest = xxhash.xxh3_128()
    for name, tensor in named_tensors(module).items():
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot read {path}: {error}. The file is missing or damaged.") from error


def tensor_names(path: Path) -> set[str]:
    with safe_open(path, framework="pt") as file:
        return set(file.keys())


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    try:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, path)
    except SafetensorError as error:  # how safetensors reports a full disk
        raise OSError(str(error)) from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes files private, whatever the umask
