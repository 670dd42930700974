"""A component as it lives on one rank during one phase. This is the data-parallel kind; zero.py has the other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.engine.optimizer import SteeredOptimizer, StepSettings
from dstts.trainer.engine.reduction import AllReduce, squared_norm

StoredState = Callable[[str], Mapping[str, Tensor]]  # kind of optimizer state -> its tensors by name


class Part(Protocol):
    module: nn.Module
    trained: dict[str, nn.Parameter]  # what this phase trains
    optimizer: SteeredOptimizer | None

    def forward(self, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool) -> Any: ...

    def backward(self, outputs: Sequence[Tensor], gradients: Sequence[Tensor], last: bool) -> None:
        """Backward through one training call. `last` marks the final one before the step."""

    def squared_norm(self) -> Tensor:
        """Finish averaging the gradients. The ranks' results add up to their squared norm, which may not be finite."""

    def step(self, settings: StepSettings | None) -> None:
        """Apply the gradients, or with None discard them."""

    def gather(self, kind: str | None) -> Iterator[tuple[str, Tensor]]:
        """The trained parameters in fp32, or one kind of their optimizer state. Every rank must run through it."""

    def frozen(self) -> Mapping[str, Tensor]:
        """The other parameters, in fp32."""

    def close(self) -> None: ...


def backward_through(outputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    torch.autograd.backward(list(outputs), list(gradients))


class Replica:
    """A whole fp32 copy on every rank, run under autocast. Its gradients are reduced once in a step."""

    def __init__(
        self,
        module: nn.Module,
        make_optimizer: Callable[[Mapping[str, nn.Parameter]], SteeredOptimizer | None],
        stored: StoredState,
        dtype: torch.dtype,
        ranks: Ranks,
    ) -> None:
        self.module = module.to(ranks.device)
        self.trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self.optimizer = make_optimizer(self.trained)
        self._dtype = dtype
        self._ranks = ranks
        self._reduction = AllReduce(list(self.trained.values()), ranks)
        if self.optimizer is None:
            return
        for index, group in enumerate(self.optimizer.torch.param_groups):
            for parameter in group["params"]:
                self.optimizer.create_state(parameter, index)
        for kind in self.optimizer.kinds:
            for name, value in stored(kind).items():
                if name in self.trained:
                    self.optimizer.torch.state[self.trained[name]][kind].copy_(value)

    def forward(self, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool) -> Any:
        with torch.autocast(self._ranks.device.type, self._dtype, enabled=self._dtype != torch.float32):
            return self.module(*args, **kwargs)

    def backward(self, outputs: Sequence[Tensor], gradients: Sequence[Tensor], last: bool) -> None:
        if last:
            self._reduction.during(lambda: backward_through(outputs, gradients))
        else:
            backward_through(outputs, gradients)

    def squared_norm(self) -> Tensor:
        self._reduction.finish()
        return squared_norm(self._reduction.gradients) / self._ranks.size

    def step(self, settings: StepSettings | None) -> None:
        assert self.optimizer is not None
        self.optimizer.prepare(settings)
        self.optimizer.torch.step()
        self._reduction.gradients.zero_()

    def gather(self, kind: str | None) -> Iterator[tuple[str, Tensor]]:
        for name, parameter in self.trained.items():
            assert self.optimizer is not None
            yield name, parameter if kind is None else self.optimizer.torch.state[parameter][kind]

    def frozen(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.module.named_parameters() if name not in self.trained}

    def close(self) -> None:
        """Nothing outside this object holds its memory."""
