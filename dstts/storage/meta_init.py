"""Build a module on the meta device, and fill it with stored weights one tensor at a time."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from dstts.storage.mapped import release_pages
from dstts.storage.tensors import check_tensors, named_tensors

S = TypeVar("S")
M = TypeVar("M", bound=nn.Module)

_INITIALISERS = (
    *(nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_, nn.init.constant_),
    *(Tensor.normal_, Tensor.uniform_, Tensor.fill_, Tensor.zero_),
)


def build_on_meta(build: Callable[[], M]) -> M:
    """Build a module with its parameters on the meta device, which skips their slow random initialisation.

    Buffers stay real, since filterbanks and rotary frequencies are computed and never stored. Accelerate's helper for
    this would untie tied weights.
    """
    with torch.random.fork_rng(devices=[]), _SkipMetaInitialisation():
        return _build_replacing_parameters(build, lambda data: data.to("meta"))


class _SkipMetaInitialisation(TorchFunctionMode):
    """Skip the operators that initialise a meta tensor, and give only the shapes of a weight norm's results.

    Torch implements them for the meta device in Python, and imports its compiler for that, which takes over a second.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensor = args[0] if args else kwargs.get("tensor")
        if isinstance(tensor, Tensor) and tensor.is_meta:
            if function in _INITIALISERS:
                return tensor
            # This operator is private. If torch renames it, a build only gets slower.
            if function.__name__ == "_weight_norm":
                return tensor.new_empty(tensor.shape)
            if function is torch.norm_except_dim and args[2:] == (0,):
                return tensor.new_empty(len(tensor), *[1] * (tensor.ndim - 1))
        return function(*args, **kwargs)


def build_selectively(build: Callable[[], nn.Module], wanted: Collection[torch.Size]) -> nn.Module:
    """Build a module in little memory, so that only parameters of the wanted shapes keep their initial values.

    All other parameters of the same shape share one tensor. They are still initialised, so that the random number
    generator advances exactly as it would in a normal build.
    """
    shared: dict[object, Tensor] = {}

    def share(data: Tensor) -> Tensor:
        return data if data.shape in wanted else shared.setdefault((data.shape, data.stride(), data.dtype), data)

    return _build_replacing_parameters(build, share)


def _build_replacing_parameters(build: Callable[[], M], substitute: Callable[[Tensor], Tensor]) -> M:
    """Build a module while replacing each parameter's data as it is registered. Tied parameters stay tied."""
    replaced = WeakIdKeyDictionary()

    def replace(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        if parameter.is_meta:  # In nested builds, replacing it a second time would untie it.
            return parameter
        if parameter not in replaced:
            new = nn.Parameter(substitute(parameter.data), parameter.requires_grad)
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
    """Load tensors into a module one at a time, allocating each on the device. The module may be on the meta device.

    Floating-point parameters are converted to `dtype`, and `after_each` is called on every parameter once it is loaded.
    """
    current = named_tensors(module)
    addresses = {name: tensor.data_ptr() for name, tensor in current.items()}
    largest_first = sorted(current, key=lambda name: -current[name].numel())
    real = {id(each): _emptied(each, device) for each in current.values()}
    for owner in module.modules():
        for members in (owner.named_parameters, owner.named_buffers):
            for name, each in list(members(recurse=False, remove_duplicate=False)):
                setattr(owner, name, real.get(id(each), each))
    filled = named_tensors(module.to(device))
    for name in largest_first:  # The largest temporary copies are then made while the most memory is free.
        tensor = filled[name]
        is_weight = isinstance(tensor, nn.Parameter) and tensor.is_floating_point()
        tensor.data = _loaded(tensors[name], device, dtype if dtype and is_weight else tensor.dtype, addresses[name])
        if after_each and isinstance(tensor, nn.Parameter):
            after_each(tensor)


def _loaded(tensor: Tensor, device: torch.device, dtype: torch.dtype, own_address: int) -> Tensor:
    """Copy a tensor to the device, unless it is the module's own tensor and needs no conversion."""
    is_foreign = tensor.data_ptr() != own_address or not tensor.is_contiguous()
    copy = tensor.detach().to(device, dtype, copy=is_foreign, memory_format=torch.contiguous_format)
    release_pages(tensor)
    return copy


def _emptied(tensor: Tensor, device: torch.device) -> Tensor:
    """Shrink a tensor to zero elements on the device. A meta tensor cannot be moved, so a new one replaces it."""
    empty = torch.empty(0, dtype=tensor.dtype, device=device)
    if tensor.is_meta:
        return nn.Parameter(empty, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else empty
    tensor.data = empty
    return tensor


def in_fp32(module: nn.Module) -> nn.Module:
    """Convert a module with 16-bit parameters to fp32, since transformers builds a model in the dtype of its files."""
    return module.float() if any(parameter.element_size() < 4 for parameter in module.parameters()) else module


def with_weights(build: Callable[[S], nn.Module], settings: S, weights: Mapping[str, Tensor], source: str) -> Any:
    """Build a network for inference that uses the given tensors without copying, after checking names and shapes."""
    module = in_fp32(build_on_meta(lambda: build(settings)))
    check_tensors(module, weights, source)
    real = {}
    for name, shell in named_tensors(module).items():
        tensor = weights[name].to(shell.dtype)
        real[id(shell)] = nn.Parameter(tensor) if isinstance(shell, nn.Parameter) else tensor
    # Tensors are matched by identity, so that tied weights stay tied.
    module.load_state_dict(
        {name: real[id(each)] for name, each in module.state_dict(keep_vars=True).items()}, assign=True
    )
    return module.eval().requires_grad_(False)


def for_inference(
    build: Callable[[], nn.Module], weights: Mapping[str, Tensor], source: str, device: torch.device, dtype: torch.dtype
) -> Any:
    """Build a large network for inference, copying its weights to the device one at a time in the given dtype."""
    module = build_on_meta(build)
    check_tensors(module, weights, source)
    fill(module, weights, device, dtype)
    return module.eval().requires_grad_(False)
