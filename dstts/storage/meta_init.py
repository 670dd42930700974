"""Build a module on the meta device, and fill it with stored weights one tensor at a time."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.weak import WeakIdKeyDictionary

from dstts.storage.mapped import release_pages
from dstts.storage.tensors import check_tensors, named_tensors

S = TypeVar("S")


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
    addresses = {name: tensor.data_ptr() for name, tensor in own.items()}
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
        tensor.data = _loaded(tensors[name], device, kind, addresses[name])
        if after_each and isinstance(tensor, nn.Parameter):
            after_each(tensor)


def _loaded(tensor: Tensor, device: torch.device, dtype: torch.dtype, own_address: int) -> Tensor:
    """Copy a tensor to the device, unless it is the module's own tensor and needs no conversion."""
    is_foreign = tensor.data_ptr() != own_address or not tensor.is_contiguous()
    copy = tensor.detach().to(device, dtype, copy=is_foreign, memory_format=torch.contiguous_format)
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
