"""A component in a DeepSpeed engine under ZeRO-1, 2 or 3."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.nn.functional as F
from deepspeed import utils as ds_utils
from pydantic import ValidationError
from torch import Tensor, nn

from dstts.errors import UserError, dotted, first_line
from dstts.storage.tensors import map_tensors
from dstts.train import internals
from dstts.train.cluster.ranks import Ranks
from dstts.train.engine import ds_config
from dstts.train.engine.optimizer import SteeredOptimizer, StepSettings
from dstts.train.engine.part import StoredState
from dstts.train.engine.precision import DTYPES


def start_deepspeed(user_config: dict[str, Any], precision: str, ranks: Ranks) -> None:
    """Hand DeepSpeed the process group, and let it judge the config before any model is built."""
    internals.skip_operator_probes()
    deepspeed.init_distributed()
    if ranks.size > 1:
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


class Engine:
    def __init__(
        self,
        module: nn.Module,
        make_optimizer: Callable[[Mapping[str, nn.Parameter]], SteeredOptimizer | None],
        stored: StoredState,
        user_config: dict[str, Any],
        precision: str,
        ranks: Ranks,
        keep_originals: bool,
    ) -> None:
        self.module = module
        self.trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self._ranks, self._dtype = ranks, DTYPES[precision]
        # DeepSpeed rounds to 16 bits first, then makes its fp32 masters from that, and none for frozen parameters.
        originals = {name: parameter.data for name, parameter in module.named_parameters()}
        self._frozen = {name: originals[name] for name in originals if keep_originals and name not in self.trained}
        if self._dtype == torch.float32:
            originals.clear()

        self.optimizer = make_optimizer(self.trained)
        assert self.optimizer is not None, "a component that the phase does not train needs no engine"
        count = sum(parameter.numel() for parameter in self.trained.values())
        self._mostly_frozen = 2 * count < sum(parameter.numel() for parameter in module.parameters())
        config = ds_config.for_engine(user_config, precision, count, ranks.device.type == "cuda")
        self.engine, *_ = deepspeed.initialize(model=module, optimizer=self.optimizer.torch, config=config)
        self._zero = internals.ZeroOptimizer(self.engine, self.optimizer.torch)
        self._zero.create_state(self.optimizer.create_state)
        self._scatter(originals, None)
        for kind in self.optimizer.kinds:
            self._scatter(stored(kind), kind)

    def forward(self, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool) -> Any:
        args, kwargs = map_tensors(self._cast, (args, kwargs), in_dataclasses=False)
        # The bare module still gathers under ZeRO-3, but the engine does not then expect gradients.
        return (self.engine if training else self.module)(*args, **kwargs)

    def backward(self, outputs: Sequence[Tensor], gradients: Sequence[Tensor], last: bool) -> None:
        self.engine.set_gradient_accumulation_boundary(last)
        # An engine wants a scalar. This one has the given gradients.
        pairs = zip(outputs, gradients, strict=True)
        self.engine.backward(torch.stack([(output * gradient).sum() for output, gradient in pairs]).sum())

    def gradient_norm(self) -> Tensor:
        return self._zero.gradient_norm().to(self._ranks.device, torch.float32)

    def step(self, settings: StepSettings | None) -> None:
        assert self.optimizer is not None
        self.optimizer.prepare(settings)
        self._zero.step(known_finite=settings is not None)

    def gather(self, kind: str | None) -> Iterator[tuple[str, Tensor]]:
        for name, parameter in self.trained.items():
            if kind is None:
                yield name, ds_utils.safe_get_full_fp32_param(parameter)
            else:
                yield name, ds_utils.safe_get_full_optimizer_state(parameter, kind)

    def frozen(self) -> dict[str, Tensor]:
        return self._frozen

    def save_native(self, folder: Path, tag: str) -> None:
        """DeepSpeed's own checkpoint, with a copy of its zero_to_fp32.py. Under LoRA it holds just what trains."""
        try:
            self.engine.save_checkpoint(str(folder), tag, exclude_frozen_parameters=self._mostly_frozen)
        except RuntimeError as error:
            if not internals.is_full_disk(error):
                raise
            raise OSError("the disk did not take DeepSpeed's own checkpoint") from error

    def close(self) -> None:
        self.engine.destroy()

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor

    def _scatter(self, tensors: Mapping[str, Tensor], kind: str | None) -> None:
        """Set this rank's share of the fp32 masters, or of one kind of optimizer state."""
        for name, parameter in self.trained.items():
            if (value := tensors.get(name)) is None:
                continue
            if self.engine.zero_optimization_stage() == 3:
                # `safe_set_full_*` fails there when the size does not divide by the number of ranks.
                size = internals.partition_size(parameter)
                share = value.flatten()[self._ranks.rank * size : (self._ranks.rank + 1) * size]
                value = F.pad(share, (0, size - len(share)))
                set_weight, set_state = ds_utils.safe_set_local_fp32_param, ds_utils.safe_set_local_optimizer_state
            else:
                set_weight, set_state = ds_utils.safe_set_full_fp32_param, ds_utils.safe_set_full_optimizer_state
            if kind is None:
                set_weight(parameter, value)
            else:
                set_state(parameter, value, kind)
