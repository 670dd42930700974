"""Isolate every use of a private name of torch or DeepSpeed. tests/trainer/test_internals.py tests each use.

DeepSpeed is imported only inside functions, because importing it takes seconds and prints messages.
"""

import base64
import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.overrides import wrap_torch_function
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

ITEM = torch.ops.aten._local_scalar_dense.default
NODE_LAUNCHER = "deepspeed.launcher.launch"
CLUSTER_LAUNCHER = "deepspeed.launcher.runner"
_COLLECTIVES = ("all_reduce", "reduce", "reduce_scatter_tensor", "all_gather", "all_gather_into_tensor", "broadcast")


def packed_attention_operator() -> Any:
    """Return the operator behind torch's attention over packed sequences, or None if torch is too old to have it."""
    if torch.__version__ < "2.11":
        return None
    import_module("torch.nn.attention.varlen")  # It registers the operator, and imports torch's compiler.
    return torch.ops.torch_attn._varlen_attn


def scale_in_place(tensors: list[Tensor], factor: float) -> None:
    torch._foreach_mul_(tensors, factor)


def add_in_place(sums: list[Tensor], terms: Sequence[Tensor], factor: float) -> None:
    torch._foreach_add_(sums, list(terms), alpha=factor)


def skip_graph_capture_check(optimizer: torch.optim.Optimizer) -> None:
    """Keep a CPU optimizer's step from asking CUDA about its stream, which would create a context on the first GPU."""
    # Newer versions of torch use the first name, and older ones the second.
    for name in ("_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check"):
        setattr(optimizer, name, lambda: None)


def configure_compiler() -> None:
    """Set the options of `torch.compile` that training needs."""
    import torch._dynamo.config
    import torch._functorch.config

    # The compiler must never save a view of a weight, which would keep it in memory after ZeRO-3 has released it.
    torch._functorch.config.recompute_views = True
    # A block is compiled anew for a batch of one, and for each choice of what needs gradients, which varies by phase.
    torch._dynamo.config.cache_size_limit = 64


def collectives_begun() -> int:
    """Count the collectives that this rank has started in all process groups, including DeepSpeed's.

    When a job hangs, the rank at fault has the lowest count.
    """
    groups = list(dist.distributed_c10d._world.pg_map)
    return sum(group._get_sequence_number_for_group() for group in groups)  # type: ignore[attr-defined]


def node_command(devices: Sequence[str], port: int, module: str) -> list[str]:
    """Return the command that `deepspeed` would run on a node to start one rank per device."""
    world = base64.urlsafe_b64encode(json.dumps({"localhost": devices}).encode()).decode()
    command = [sys.executable, "-m", NODE_LAUNCHER, f"--world_info={world}", "--no_local_rank", "--log_level=info"]
    return [*command, "--master_addr=127.0.0.1", f"--master_port={port}", "--module", module]


def has_parent_launcher(command: Sequence[str]) -> bool:
    """Return whether a node launcher's command line shows that `deepspeed` or `dstts train` started it.

    Only those two pass the `--log_level` option.
    """
    return NODE_LAUNCHER in command and any(word.startswith("--log_level=") for word in command)


def skip_operator_probes() -> None:
    """Stop DeepSpeed from probing the compiler for each custom operator, and from building one meant for inference."""
    import deepspeed

    deepspeed.ops.__compatible_ops__ = {}


def use_world_group() -> None:
    """Make DeepSpeed use the run's own process group instead of a copy.

    A copy would have torch's default time-out, after which NCCL aborts whatever the config says.
    """
    from deepspeed.utils import groups

    groups._WORLD_GROUP = dist.group.WORLD


def replace_collectives(reduce_scatter: Callable[..., Any], all_gather: Callable[..., Any]) -> None:
    """Replace the reduce-scatter and all-gather functions of DeepSpeed's communication backend."""
    from deepspeed.comm.comm import cdb

    cdb.reduce_scatter_function = reduce_scatter
    cdb.all_gather_function = all_gather


def wrap_collectives(wrap: Callable[[Any], Any]) -> None:
    """Apply a decorator to each collective operation that DeepSpeed's engines call."""
    from deepspeed.comm.comm import cdb

    for name in _COLLECTIVES:
        setattr(cdb, name, wrap(getattr(cdb, name)))


def parse_config(config: dict[str, Any]) -> None:
    """Validate a DeepSpeed config, raising the same errors as `deepspeed.initialize` would."""
    from deepspeed.runtime.config import DeepSpeedConfig

    DeepSpeedConfig(config)


def is_full_disk(error: RuntimeError) -> bool:
    """Return whether an error from `torch.save` means that the disk is full."""
    return "inline_container" in str(error)


class Slice(NamedTuple):
    """Locate the piece of a flattened parameter that one rank owns under ZeRO-2."""

    start: int
    size: int
    owner: int  # This is a rank.
    group: int  # This is the index of the optimizer's parameter group.
    place: int  # This is the offset in the owner's shard of that group.


class ZeroOptimizer:
    """Access the internals of the ZeRO optimizer that a DeepSpeed engine wraps around a torch optimizer."""

    def __init__(self, engine: Any, inner: torch.optim.Optimizer) -> None:
        self._engine = engine
        self._zero = engine.optimizer
        self._inner = inner
        self._stage3 = engine.zero_optimization_stage() == 3

    def create_state(self, create: Callable[[Tensor, int], None]) -> None:
        """Allocate ZeRO's optimizer state, by calling a function on each of this rank's flat fp32 master weight shards.

        The function also gets the index of the shard's parameter group.
        """
        if self._stage3:
            for index, flat in enumerate(self._zero.fp32_partitioned_groups_flat):
                create(flat, self._zero.sub_group_to_group_id[index])
        else:
            for index, group in enumerate(self._inner.param_groups):
                create(group["params"][0], index)
            self._zero._lazy_init_hp_params_optimizer_state()

    def intercept_gradients(self, take: Callable[[Tensor, Sequence[Slice]], None]) -> None:
        """Replace ZeRO-2's gradient reduction with hooks that pass each new gradient to the given callback.

        DeepSpeed then steps with whatever has been added to the buffers that `partition` returns.
        """
        zero = self._zero

        def hand_over(slices: Sequence[Slice], parameter: Tensor) -> None:
            if parameter.grad is not None:
                take(parameter.grad, slices)
                parameter.grad = None

        for hook in zero._grad_acc_hooks:
            hook.remove()
        zero._grad_acc_hooks = [
            parameter.register_post_accumulate_grad_hook(partial(hand_over, self._slices(parameter, group)))
            for group, members in enumerate(zero.bit16_groups)
            for parameter in members
        ]
        zero._use_compact_grad_partition_buffer = lambda group: True  # By default, only 16-bit runs use this buffer.

    def _slices(self, parameter: nn.Parameter, group: int) -> list[Slice]:
        zero = self._zero
        key = zero.get_param_id(parameter)
        slices = []
        for owner in zero.param_to_partition_ids[group].get(key, ()):
            start = int(zero.grad_start_offset[group][owner][key])
            place = int(zero.grad_partition_insertion_offset[group][owner][key])
            size = min(parameter.numel() - start, int(zero.partition_size[group]) - place)
            slices.append(Slice(start, size, owner, group, place))
        return slices

    def partition(self, group: int) -> Tensor:
        """Return this rank's flat fp32 shard of a parameter group's gradients, which is zero after each step."""
        return self._zero._get_compact_grad_partition_buffer(group).flat_partition

    def make_leaf(self, block: nn.Module) -> None:
        """Make ZeRO-3 gather a block's weights in the block's own hooks, and remove its hooks from the layers inside.

        A block that was marked before the engine existed would also have its gradients reduced in a hook of its own,
        which fires before they exist if none of the block's inputs needs a gradient.
        """
        from deepspeed.utils import set_z3_leaf_module

        set_z3_leaf_module(block, True)
        layers = [layer for layer in block.modules() if layer is not block]
        inside = {key for layer in layers for key in (*layer._forward_pre_hooks, *layer._forward_hooks)}
        offload = self._zero.parameter_offload
        for hook in offload.forward_hooks + offload.backward_hooks:
            if hook.id in inside:
                hook.remove()

    def gradient_norm(self) -> Tensor:
        """Return the global gradient norm, for the configurations in which DeepSpeed reduces the gradients itself."""
        from deepspeed.runtime.bf16_optimizer import BF16_Optimizer
        from deepspeed.runtime.utils import combine_grad_norm_groups

        if self._stage3:
            return combine_grad_norm_groups(self._zero._get_norm_groups())
        if isinstance(self._zero, BF16_Optimizer):  # It replaces ZeRO-1 in bf16, and holds unsharded gradients.
            return torch.nn.utils.get_total_norm(self._zero.get_grads_for_norm(for_clipping=True))
        return self._zero.scaled_global_norm()

    def step(self, known_finite: bool) -> None:
        """Take the engine's optimizer step, without DeepSpeed's overflow check if the gradients are `known_finite`.

        That check would compute the gradient norm a second time, and synchronise the device.
        """
        zero = self._zero
        zero.compute_grad_norm = zero.check_grad_overflow = not known_finite
        if known_finite and self._stage3:
            zero._get_norm_groups = lambda: [torch.zeros(())]
            zero.check_overflow = lambda: None
        self._engine.step()
        zero.compute_grad_norm = True
        if known_finite and self._stage3:
            del zero._get_norm_groups, zero.check_overflow


def partition_size(parameter: nn.Parameter) -> int:
    """Return the number of a parameter's elements that each rank holds under ZeRO-3, including padding."""
    return parameter.ds_tensor.numel()  # type: ignore[attr-defined]


def partitioner(config: dict[str, Any], dtype: torch.dtype) -> Callable[[nn.Parameter], None]:
    """Return a function that shards one parameter as a ZeRO-3 engine would. Every rank must make each call to it.

    Used as a context manager, `zero.Init` would shard inside the constructors, which breaks weight norm and weight
    initialisation.
    """
    from deepspeed import zero
    from deepspeed.utils import groups

    within_node = groups._get_zero_param_intra_parallel_group()  # ZeRO++ allows one for all engines.
    init = zero.Init(nn.Module(), config_dict_or_path=config, dtype=dtype, zero_param_parallel_group=within_node)
    return lambda parameter: init._convert_to_zero_parameters([parameter])


@wrap_torch_function(lambda x, weight, bias: (x,))  # This lets the FLOP counter see the function.
def releasing_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a linear layer without keeping its gathered ZeRO-3 weight alive until the backward pass.

    Torch's own function saves a view of the weight, which prevents ZeRO-3 from freeing it.
    """
    from deepspeed.runtime.zero.linear import zero3_linear_wrap

    return zero3_linear_wrap(x, weight, bias)


def forget_modules(module: nn.Module) -> None:
    """Remove a module's layers from ZeRO-3's global stack of running modules, so that their shards can be freed.

    Activation checkpointing stops recomputing in the middle of a block, which leaves that block on the stack.
    """
    from deepspeed.runtime.zero.parameter_offload import FWD_MODULE_STACK

    layers = set(module.modules())
    FWD_MODULE_STACK[:] = [each for each in FWD_MODULE_STACK if each not in layers]


def unsharded_shape(parameter: Tensor) -> torch.Size:
    """Return a parameter's unsharded shape, even if ZeRO-3 has sharded it."""
    return getattr(parameter, "ds_shape", parameter.shape)
