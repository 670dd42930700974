"""Define a part, which is a component on one rank during one phase, and implement the data-parallel kind of part."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.engine.optimizer import SteeredOptimizer, StepSettings
from dstts.trainer.engine.reduction import AllReduce, squared_norm

StoredState = Callable[[str], Mapping[str, Tensor]]  # It returns one kind of optimizer state, by parameter name.


class Part(Protocol):
    """Run one component on one rank during one phase, either data-parallel (`Replica`) or under ZeRO (`Engine`)."""

    module: nn.Module
    trained: dict[str, nn.Parameter]  # These are the parameters that the phase trains.
    # These are the exact values of frozen parameters that the module holds rounded or sharded, for the next checkpoint.
    originals: Mapping[str, Tensor]

    @property
    def optimizer(self) -> SteeredOptimizer | None: ...

    def forward(self, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool) -> Any: ...

    def backward(self, outputs: Sequence[Tensor], gradients: Sequence[Tensor], last: bool) -> None:
        """Run the backward pass of one forward call. `last` marks the final pass before the optimizer step."""

    def squared_norm(self) -> Tensor:
        """Finish averaging the gradients over the ranks, and return this rank's portion of their squared L2 norm.

        The portions of all ranks add up to the squared norm, which may be infinite or NaN.
        """

    def step(self, settings: StepSettings | None) -> None:
        """Take an optimizer step, or discard the gradients if `settings` is None."""

    def gather(self, kind: str | None) -> Iterator[tuple[str, Tensor]]:
        """Yield each trained parameter unsharded and in fp32, or else its optimizer state of the given kind.

        Every rank must exhaust the iterator, since each tensor may be a collective operation.
        """

    def close(self) -> None: ...


class Replica:
    """Run an unsharded copy of a module on every rank under autocast, and all-reduce its gradients once per step."""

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
        self.optimizer = make_optimizer(self.trained) if self.trained else None
        self.originals: Mapping[str, Tensor] = {}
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
            self._reduction.during(lambda: torch.autograd.backward(outputs, gradients))
        else:
            torch.autograd.backward(outputs, gradients)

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

    def close(self) -> None:
        """Do nothing, since a replica's memory is freed together with the object."""
