"""Train a component in a DeepSpeed engine under ZeRO-1, ZeRO-2 or ZeRO-3."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.nn.functional as F
from deepspeed import utils as ds_utils
from pydantic import ValidationError
from torch import Tensor, nn

from dstts.errors import UserError, dotted, first_line
from dstts.storage import mapped, meta_init
from dstts.storage.tensors import map_tensors
from dstts.trainer import internals
from dstts.trainer.cluster import gloo
from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.engine import ds_config
from dstts.trainer.engine.optimizer import SteeredOptimizer, StepSettings
from dstts.trainer.engine.part import StoredState
from dstts.trainer.engine.precision import DTYPES
from dstts.trainer.engine.reduction import ReduceScatter, squared_norm
from dstts.trainer.perf.memory import release_freed_memory


def start_deepspeed(user_config: dict[str, Any], precision: str, ranks: Ranks) -> None:
    """Initialise DeepSpeed with the run's process group, and have it validate its config before any model is built."""
    internals.skip_operator_probes()
    deepspeed.init_distributed()
    internals.use_world_group()
    if ranks.size > 1:
        if ranks.device.type == "cpu":
            internals.replace_collectives(gloo.reduce_scatter, gloo.all_gather)
        internals.wrap_collectives(ranks.waiting.timing)
    if precision == "fp16" and not deepspeed.get_accelerator().is_fp16_supported():
        raise UserError("precision: DeepSpeed cannot run fp16 on this device. Use fp32, bf16 or auto.")
    try:
        internals.parse_config(ds_config.for_engine(user_config, precision, 1, ranks.device.type == "cuda"))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"deepspeed: its config is refused at '{dotted(problem['loc'])}': {problem['msg']}.") from error
    except (AssertionError, ValueError) as error:
        raise UserError(f"deepspeed: its config is refused: {first_line(error)}") from error


def _linear(layer: nn.Linear, x: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # A compiled graph saves the weight itself, and not a view of it.
        return torch.ops.aten.linear(x, layer.weight, layer.bias)  # DeepSpeed may have replaced `F.linear`.
    return internals.releasing_linear(x, layer.weight, layer.bias)


class Engine:
    """Train a module in its own DeepSpeed engine, behind the interface of `Part`."""

    def __init__(
        self,
        module: nn.Module,
        make_optimizer: Callable[[Mapping[str, nn.Parameter]], SteeredOptimizer],
        stored: StoredState,
        user_config: dict[str, Any],
        precision: str,
        ranks: Ranks,
        weights: Mapping[str, Tensor],
    ) -> None:
        """Load the weights into the module, which may be on the meta device, and create its engine.

        Under ZeRO-3, only one weight at a time is held unsharded.
        """
        self.module = module
        self._ranks = ranks
        self._dtype = DTYPES[precision]
        self.originals: Mapping[str, Tensor] = {}
        count = sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
        self._mostly_frozen = 2 * count < sum(parameter.numel() for parameter in module.parameters())
        config = ds_config.for_engine(user_config, precision, count, ranks.device.type == "cuda")
        self._fill(weights, config)

        self.trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self.optimizer = make_optimizer(self.trained)
        self.engine, *_ = deepspeed.initialize(model=module, optimizer=self.optimizer.torch, config=config)
        release_freed_memory()  # DeepSpeed has moved the parameters into flat buffers.
        self._zero = internals.ZeroOptimizer(self.engine, self.optimizer.torch)
        self._reduction: ReduceScatter | None = None
        if ds_config.uses_custom_reduction(config):
            self._reduction = ReduceScatter(self._zero.partition, self.engine.zero_reduce_bucket_size(), ranks)
            self._zero.intercept_gradients(self._reduction.take)
        self._zero.create_state(self.optimizer.create_state)
        if self._dtype != torch.float32:  # DeepSpeed has made its fp32 master weights from the rounded ones.
            self._scatter(weights, None)
        for kind in self.optimizer.kinds:
            self._scatter(stored(kind), kind)

    def gather_whole(self, blocks: Sequence[nn.Module]) -> None:
        """Make ZeRO-3 gather all the weights of each block at once, so that no hook interrupts its compiled code."""
        if self.engine.zero_optimization_stage() == 3:
            for block in blocks:
                self._zero.make_leaf(block)

    def forward(self, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool) -> Any:
        args, kwargs = map_tensors(self._cast, (args, kwargs), in_dataclasses=False)
        # The bare module still gathers under ZeRO-3, but the engine does not then expect gradients.
        return (self.engine if training else self.module)(*args, **kwargs)

    def backward(self, outputs: Sequence[Tensor], gradients: Sequence[Tensor], last: bool) -> None:
        self.engine.set_gradient_accumulation_boundary(last)
        # An engine needs a scalar loss. The gradients of this one are exactly the given gradients.
        pairs = zip(outputs, gradients, strict=True)
        self.engine.backward(torch.stack([(output * gradient).sum() for output, gradient in pairs]).sum())
        if self._reduction:
            self._reduction.send()

    def squared_norm(self) -> Tensor:
        if self._reduction is None:
            return self._zero.gradient_norm().to(self._ranks.device, torch.float64).square() / self._ranks.size
        self._reduction.finish()
        groups = range(len(self.optimizer.torch.param_groups))
        return torch.stack([squared_norm(self._zero.partition(group)) for group in groups]).sum()

    def step(self, settings: StepSettings | None) -> None:
        self.optimizer.prepare(settings)
        self._zero.step(known_finite=settings is not None)

    def gather(self, kind: str | None) -> Iterator[tuple[str, Tensor]]:
        if kind is None:  # Validation leaves some weights gathered, for a backward pass that never comes.
            self.engine.empty_partition_cache()
        for name, parameter in self.trained.items():
            if kind is None:
                yield name, ds_utils.safe_get_full_fp32_param(parameter)
            else:
                yield name, ds_utils.safe_get_full_optimizer_state(parameter, kind)

    def save_native(self, folder: Path, tag: str) -> None:
        """Save a checkpoint in DeepSpeed's own format, together with its zero_to_fp32.py script.

        If most parameters are frozen, as under LoRA, only the trained ones are saved.
        """
        try:
            self.engine.save_checkpoint(str(folder), tag, exclude_frozen_parameters=self._mostly_frozen)
        except RuntimeError as error:
            if not internals.is_full_disk(error):
                raise
            raise OSError("the disk did not take DeepSpeed's own checkpoint") from error

    def close(self) -> None:
        self.engine.destroy()
        internals.forget_modules(self.module)

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor

    def _fill(self, weights: Mapping[str, Tensor], config: dict[str, Any]) -> None:
        if config["zero_optimization"]["stage"] < 3:
            meta_init.fill(self.module, weights, self._ranks.device, self._dtype)
            return
        for layer in self.module.modules():
            if type(layer) is nn.Linear and "forward" not in vars(layer):
                layer.forward = partial(_linear, layer)  # type: ignore[method-assign]
        partition = internals.partitioner(config, self._dtype)

        def keep_local_shard(parameter: nn.Parameter) -> None:
            partition(parameter)
            release_freed_memory()  # On a CPU, each unsharded tensor would leave a hole in the heap between two shards.

        meta_init.fill(self.module, weights, self._ranks.device, self._dtype, after_each=keep_local_shard)

    def _scatter(self, tensors: Mapping[str, Tensor], kind: str | None) -> None:
        """Copy this rank's shard of each tensor into the fp32 master weights, or into one kind of optimizer state."""
        for name, parameter in self.trained.items():
            if name not in tensors:
                continue
            value = given = tensors[name]
            if self.engine.zero_optimization_stage() == 3:
                # `safe_set_full_*` fails there when the size does not divide by the number of ranks.
                size = internals.partition_size(parameter)
                shard = value.flatten()[self._ranks.rank * size : (self._ranks.rank + 1) * size]
                value = F.pad(shard, (0, size - len(shard)))
                set_weight = ds_utils.safe_set_local_fp32_param
                set_state = ds_utils.safe_set_local_optimizer_state
            else:
                set_weight = ds_utils.safe_set_full_fp32_param
                set_state = ds_utils.safe_set_full_optimizer_state
            if kind is None:
                set_weight(parameter, value)
            else:
                set_state(parameter, value, kind)
            mapped.release_pages(given)
