"""Tensors by name: taking them out of a module, putting them back, and storing them."""

import json
import struct
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.weak import WeakIdKeyDictionary

from dstts.devices import count_gpus, disable_native_jit
from dstts.errors import UserError, some
from dstts.storage.mapped import layout_of, release_pages

S = TypeVar("S")
_CONVERTED_AT_ONCE = 1 << 24  # numbers, in writing
_SAFETENSORS_TYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.complex64: "C64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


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
    tensors = {start + name: tensor for name, tensor in layout_of(tensors).items()}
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
        given = tensors[name]
        tensor.copy_(given)
        release_pages(given)


def build_shell(build: Callable[[], nn.Module]) -> nn.Module:
    """Parameters on the meta device, since drawing them would take seconds.

    Buffers stay real, since filterbanks and rotary frequencies are computed and never stored. Accelerate's helper for
    this would untie tied weights.
    """
    with torch.random.fork_rng(devices=[]):
        return _build_around(build, lambda data: data.to("meta"))


def build_sparingly(build: Callable[[], nn.Module], wanted: Collection[torch.Size]) -> nn.Module:
    """Only the parameters of the wanted shapes get their first values. All others of one shape share their memory.

    Those are drawn all the same, since the generator must stand where it would in a whole build.
    """
    shared: dict[object, Tensor] = {}

    def share(data: Tensor) -> Tensor:
        return data if data.shape in wanted else shared.setdefault((data.shape, data.stride(), data.dtype), data)

    return _build_around(build, share)


def _build_around(build: Callable[[], nn.Module], stand_in: Callable[[Tensor], Tensor]) -> nn.Module:
    """Each parameter is replaced as soon as its module gets it. One that several modules get stays one."""
    replaced = WeakIdKeyDictionary()

    def replace(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        if parameter.is_meta:  # A second replacement, by a shell around this one, would untie it.
            return parameter
        if parameter not in replaced:
            new = nn.Parameter(stand_in(parameter.data), parameter.requires_grad)
            replaced[parameter] = replaced[new] = new
        return replaced[parameter]

    with register_module_parameter_registration_hook(replace):  # type: ignore[arg-type]
        return build()


def fill(
    module: nn.Module,
    tensors: Mapping[str, Tensor],
    device: torch.device,
    dtype: torch.dtype | None = None,
    after_each: Callable[[nn.Parameter], None] | None = None,
) -> None:
    """Give a shell copies of its tensors, one at a time. `dtype` and `after_each` are for the parameters."""
    own = named_tensors(module)
    largest_first = sorted(own, key=lambda name: -own[name].numel())
    real = {id(each): _emptied(each, device) for each in own.values()}
    for owner in module.modules():
        for members in (owner.named_parameters, owner.named_buffers):
            for name, each in list(members(recurse=False, remove_duplicate=False)):
                setattr(owner, name, real.get(id(each), each))
    filled = named_tensors(module.to(device))
    for name in largest_first:  # so that the copies which pass meanwhile find the most room
        tensor = filled[name]
        is_weight = isinstance(tensor, nn.Parameter) and tensor.is_floating_point()
        kind = dtype if dtype and is_weight else tensor.dtype
        tensor.data = _copy(tensors[name], device, kind)
        if after_each and isinstance(tensor, nn.Parameter):
            after_each(tensor)


def _copy(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    copy = tensor.detach().to(device, dtype, copy=True, memory_format=torch.contiguous_format)
    release_pages(tensor)
    return copy


def _emptied(tensor: Tensor, device: torch.device) -> Tensor:
    """The same object if it can be, which one on the meta device cannot."""
    empty = torch.empty(0, dtype=tensor.dtype, device=device)
    if tensor.is_meta:
        return nn.Parameter(empty, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else empty
    tensor.data = empty
    return tensor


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


def for_inference(
    build: Callable[[], nn.Module], weights: Mapping[str, Tensor], source: str, device: torch.device, dtype: torch.dtype
) -> Any:
    """Like `with_weights`, for a large network: its tensors go to the device one at a time, and in this precision."""
    module = build_shell(build)
    check_tensors(module, weights, source)
    fill(module, weights, device, dtype)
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
    found = []
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            found.append(name)
        release_pages(tensor)
    return found


def fingerprint(module: nn.Module) -> str:
    digest = xxhash.xxh3_128()
    for name, tensor in named_tensors(module).items():
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def read_tensors(path: Path) -> dict[str, Tensor]:
    """They are mapped, so each is read when it is used."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot read {path}: {error}. The file is missing or damaged.") from error


def tensor_names(path: Path) -> set[str]:
    with safe_open(path, framework="pt") as file:
        return set(file.keys())


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    stream_tensors(path, dict(sorted(layout_of(tensors).items())), tensors.__getitem__)


def stream_tensors(path: Path, layout: Mapping[str, Tensor], fetch: Callable[[str], Tensor]) -> str:
    """Write a safetensors file with one tensor in memory at a time, which its library cannot. Returns the checksum.

    `layout` gives only shapes and types. Tensors whose numbers are equally wide are fetched in its order.
    """
    names = sorted(layout, key=lambda name: -layout[name].element_size())  # so that each is aligned
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}  # Older transformers refuse a file without it.
    end = 0
    for name in names:
        like, start = layout[name], end
        end += like.nbytes
        entries[name] = {"dtype": _SAFETENSORS_TYPES[like.dtype], "shape": like.shape, "data_offsets": (start, end)}
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    digest = xxhash.xxh3_128()
    with path.open("wb") as file:

        def write(content: Any) -> None:
            file.write(content)
            digest.update(content)

        def write_tensor(tensor: Tensor, like: Tensor) -> None:
            assert tensor.shape == like.shape, f"{path} was laid out for {like.shape}, and got {tensor.shape}"
            for piece in tensor.detach().reshape(-1).split(_CONVERTED_AT_ONCE):
                dense = piece.to("cpu", like.dtype).contiguous()
                write(dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy())
            release_pages(tensor)

        write(struct.pack("<Q", len(header)) + header)
        for name in names:
            write_tensor(fetch(name), layout[name])
    return digest.hexdigest()
