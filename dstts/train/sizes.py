"""What each phase holds and trains, worked out without allocating any weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from dstts.api.spec import Recipe, matches
from dstts.errors import UserError
from dstts.train.engine.optimizer import state_kinds
from dstts.train.schedule import Stage


@dataclass(frozen=True)
class Size:
    """A component in one phase, in parameters."""

    total: int
    trained: int
    state_kinds: int  # how many numbers the optimizer keeps for each trained one
    sharded: bool


def build_shell(build: Callable[[], nn.Module]) -> nn.Module:
    """Parameters on the meta device. Buffers stay real, since filterbanks and the like are computed from values."""

    def hollow(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with register_module_parameter_registration_hook(hollow), torch.random.fork_rng(devices=[]):  # type: ignore[arg-type]
        return build()


def measure_stages(recipe: Recipe, stages: Sequence[Stage]) -> list[dict[str, Size]]:
    """The components that each phase uses, and those that are in every checkpoint. Finds mistakes in `freeze`."""
    shells: dict[str, nn.Module] = {}
    measured = []
    for stage in stages:
        updates = recipe.phases[stage.index].updates
        patterns = [pattern for pattern in stage.phase.freeze + stage.phase.unfreeze if "." in pattern]
        names = [name for update in updates for name in update.trains + update.reads]
        names += [name for name, component in recipe.components.items() if component.exported]
        for name in {*names, *(pattern.split(".")[0] for pattern in patterns)} - set(shells):
            shells[name] = build_shell(recipe.components[name].build)
        _check_patterns(stage, patterns, shells)
        sizes = {name: _size(recipe, stage, name, shells[name]) for name in names}
        if not any(size.trained for size in sizes.values()):
            raise UserError(f"phases.{stage.index}.freeze leaves nothing for the {stage.phase.name} phase to train.")
        measured.append(sizes)
    return measured


def _check_patterns(stage: Stage, patterns: Sequence[str], shells: Mapping[str, nn.Module]) -> None:
    names = [f"{name}.{inner}" for name, shell in shells.items() for inner, _ in shell.named_parameters()]
    for pattern in patterns:
        if not any(matches(name, pattern) for name in names):
            raise UserError(f"phases.{stage.index}: '{pattern}' matches no parameter. Check its spelling.")


def _size(recipe: Recipe, stage: Stage, name: str, shell: nn.Module) -> Size:
    component = recipe.components[name]
    trains = any(name in update.trains for update in recipe.phases[stage.index].updates)
    chosen = [p for inner, p in shell.named_parameters() if trains and stage.trains(f"{name}.{inner}", p.requires_grad)]
    return Size(
        total=sum(parameter.numel() for parameter in shell.parameters()),
        trained=sum(parameter.numel() for parameter in chosen),
        state_kinds=len(state_kinds(component.optimizer)[0]) if component.optimizer else 0,
        sharded=component.sharded and bool(chosen),
    )
