"""A component as it lives on one rank during one phase. This is the data-parallel kind; zero.py has the other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from dstts.train.cluster.ranks import Ranks
from dstts.train.engine.optimizer import SteeredOptimizer, StepSettings

StoredState = Callable[[str], Mapping[str, Tensor]]  # kind of optimizer state -> its tensors by name


class Part(Protocol):
    module: nn.Module
    trained: dict[str, nn.Parameter]  # what this phase trains
    optimizer: SteeredOptimizer | None

    def forward(self, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool) -> Any: ...

    def backward(self, outputs: Sequence[Tensor], gradients: Sequence[Tensor], last: bool) -> None:
        """Backward through one training call. `last` marks the final one before the step."""

    def gradient_norm(self) -> Tensor:
        """Finish averaging the gradients over the ranks, and measure them. Not finite if one of them is not."""

    def step(self, settings: StepSettings | None) -> None:
        """Apply the gradients, or with None discard them."""

    def gather(self, kind: str | None) -> Iterator[tuple[str, Tensor]]:
        """The trained parameters in fp32, or one kind of their optimizer state. Every rank must run through it."""

    def frozen(self) -> dict[str, Tensor]:
        """The other parameters, in fp32."""

    def close(self) -> None: ...


def backward_through(outputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    torch.autograd.backward(list(outputs), list(gradients))


class Replica:
    """A whole fp32 copy on every rank, run under autocast. Its gradients are reduced once per step."""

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
        self._dtype, self._ranks = dtype, ranks
        # Every gradient is a view of this buffer, so one all-reduce moves them all.
        sizes = [parameter.numel() for parameter in self.trained.values()]
        self._gradients = torch.zeros(sum(sizes), device=ranks.device)
        if self.optimizer is None:
            return
        for parameter, gradient in zip(self.trained.values(), self._gradients.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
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
        backward_through(outputs, gradients)

    def gradient_norm(self) -> Tensor:
        self._ranks.sum_in_place(self._gradients).div_(self._ranks.size)
        # One fp32 sum over many million elements loses digits, so each tensor is measured by itself.
        return torch.nn.utils.get_total_norm(
            [p.grad for p in self.trained.values() if p.grad is not None], foreach=True
        )

    def step(self, settings: StepSettings | None) -> None:
        assert self.optimizer is not None
        self.optimizer.prepare(settings)
        self.optimizer.torch.step()
        self._gradients.zero_()

    def gather(self, kind: str | None) -> Iterator[tuple[str, Tensor]]:
        for name, parameter in self.trained.items():
            assert self.optimizer is not None
            yield name, parameter if kind is None else self.optimizer.torch.state[parameter][kind]

    def frozen(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.module.named_parameters() if name not in self.trained}

    def close(self) -> None:
        """Nothing outside this object holds its memory."""
