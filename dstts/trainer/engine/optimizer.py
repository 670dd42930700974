"""Wrap a torch optimizer so that the trainer controls each of its steps, even inside a DeepSpeed engine."""

import inspect
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dstts.api.spec import OptimizerSpec, ParameterGroup, name_matches
from dstts.trainer.internals import scale_in_place, skip_graph_capture_check

_DEFAULT_GROUP = ParameterGroup(selects=lambda name: True)


@dataclass(frozen=True)
class StepSettings:
    """Hold the learning rate and the gradient scaling factors for one optimizer step."""

    lr: float
    gradient_factor: float  # This undoes the loss scale and applies gradient clipping.
    gradient_scales: Mapping[str, float]  # These are further factors, by parameter name pattern.


class SteeredOptimizer:
    """Wrap a torch optimizer's `step` so that the trainer can scale its gradients or skip the step.

    DeepSpeed calls `optimizer.step()` deep inside its own step, so this works the same at every ZeRO stage.
    """

    def __init__(
        self,
        spec: OptimizerSpec,
        component: str,
        parameters: Mapping[str, nn.Parameter],
        steps: Mapping[str, int],
        scaled_patterns: Iterable[str],
    ) -> None:
        # ZeRO flattens a group into one tensor, so whatever differs between parameters must split their groups.
        # That includes the step count, which differs once a parameter has been frozen for a phase.
        groups = (*spec.groups, _DEFAULT_GROUP)
        patterns = sorted(scaled_patterns)
        members = defaultdict(list)
        for name, parameter in parameters.items():
            group = next(index for index, group in enumerate(groups) if group.selects(name))
            scaled_by = tuple(pattern for pattern in patterns if name_matches(f"{component}.{name}", pattern))
            members[group, scaled_by, steps.get(name, 0)].append(parameter)
        self._fused = "fused" in inspect.signature(spec.kind).parameters
        options = {**spec.options, "fused": True} if self._fused else spec.options
        self.torch = spec.kind(
            [
                {"params": params, "lr_scale": groups[group].lr_scale, "scaled_by": scaled_by, "steps_before": before}
                | dict(groups[group].options)
                for (group, scaled_by, before), params in members.items()
            ],
            **options,
        )
        self.kinds, self._counts_steps = state_kinds(spec)
        self._steps_before = {name: steps.get(name, 0) for name in parameters}
        self._steps_taken = 0
        self._settings: StepSettings | None = None
        self._real_step = self.torch.step
        self.torch.step = self._step  # type: ignore[method-assign, assignment]

    @property
    def steps(self) -> dict[str, int]:
        """Return the number of optimizer steps that each parameter has taken, including those of earlier phases."""
        return {name: before + self._steps_taken for name, before in self._steps_before.items()}

    def create_state(self, tensor: Tensor, group: int) -> None:
        """Allocate a tensor's optimizer state now, so that a checkpoint can be restored into it before any step."""
        state = {kind: torch.zeros_like(tensor) for kind in self.kinds}
        if self._counts_steps:
            before = float(self.torch.param_groups[group]["steps_before"])
            state["step"] = torch.tensor(before, device=tensor.device if self._fused else "cpu")
        self.torch.state[tensor] = state

    def prepare(self, settings: StepSettings | None) -> None:
        """Set the learning rate and gradient factors of the next step. With None, that step changes nothing."""
        self._settings = settings
        self._steps_taken += settings is not None

    def _step(self) -> None:
        if self._settings is None:
            return
        for group in self.torch.param_groups:
            group["lr"] = self._settings.lr * group["lr_scale"]
            scales = (self._settings.gradient_scales.get(pattern, 1.0) for pattern in group["scaled_by"])
            factor = math.prod(scales, start=self._settings.gradient_factor)
            if factor != 1 and group["params"]:
                scale_in_place([tensor.grad for tensor in group["params"]], factor)
        self._real_step()


def state_kinds(spec: OptimizerSpec) -> tuple[tuple[str, ...], bool]:
    """Return the names of an optimizer's per-element state tensors, and whether it also keeps a step count."""
    probe = nn.Parameter(torch.zeros(2))
    probe.grad = torch.zeros(2)
    optimizer = spec.kind([probe], **spec.options)
    skip_graph_capture_check(optimizer)  # `dstts tune` calls this in a process that must not occupy a GPU.
    optimizer.step()
    state = optimizer.state[probe]
    kinds = tuple(kind for kind in state if kind != "step")
    if any(state[kind].shape != probe.shape or state[kind].any() for kind in kinds):
        raise TypeError(f"{spec.kind.__name__} keeps state that is not elementwise or does not start at zero")
    return kinds, "step" in state
