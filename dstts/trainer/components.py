"""Decide which parameters a phase trains, and count them. `dstts plan` shares this code, so it avoids DeepSpeed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint as recompute

from dstts.api.spec import Component, Recipe, Update, name_matches
from dstts.errors import UserError
from dstts.storage.meta_init import build_on_meta
from dstts.trainer.engine import optimizer, precision
from dstts.trainer.schedule import PlannedPhase


def without_frozen(updates: Sequence[Update], trained: Collection[str]) -> list[Update]:
    """Rewrite a phase's optimizer updates so that fully frozen networks are still run but are no longer trained."""

    def narrowed(update: Update) -> Update:
        trains = tuple(name for name in update.trains if name in trained)
        reads = tuple(name for name in update.trains + update.reads if name not in trains)
        return replace(update, trains=trains, reads=reads, commit=update.commit if trains else None)

    # An update with nothing left to train still runs if a later one may need the tensors that it leaves in the batch.
    remaining = list(map(narrowed, updates))
    while not remaining[-1].trains:
        remaining.pop()
    return remaining


def choose_trained(module: nn.Module, name: str, phase: PlannedPhase, updates: Sequence[Update]) -> None:
    """Set `requires_grad` on a component's parameters according to the phase's updates, `freeze` and `unfreeze`."""
    trains = any(name in update.trains for update in updates)
    for inner, parameter in module.named_parameters():
        parameter.requires_grad_(trains and phase.trains(f"{name}.{inner}", parameter.requires_grad))


def recompute_blocks(module: nn.Module, component: Component) -> None:
    """Turn on activation checkpointing for the blocks that a component lists in `recomputed`."""
    for block in component.recomputed(module) if component.recomputed else ():
        # ZeRO-3 has released the weights by the time that torch would compare their shapes.
        block.forward = partial(recompute, block.forward, use_reentrant=False, determinism_check="none")


def compile_methods(module: nn.Module, component: Component) -> list[nn.Module]:
    """Compile the methods that a component lists in `compiled` for inputs of any size, and return their modules."""
    methods = component.compiled(module) if component.compiled else ()
    for owner, method in methods:
        setattr(owner, method, torch.compile(getattr(owner, method), dynamic=True))
    return list(dict.fromkeys(owner for owner, _ in methods))


@dataclass(frozen=True)
class ComponentSize:
    """Hold the parameter counts of one component in one phase, for estimating memory and disk use."""

    total: int
    trained: int
    state_kinds: int  # The optimizer keeps this many numbers for each trained parameter.
    sharded: bool
    tensors: int
    at_once: int  # At most this many are unsharded in host memory at once, while building or saving.
    largest: int = 0  # This is the size of the largest tensor.
    rounded: int = 0  # This many are stored in 16 bits under mixed precision, because the whole component is frozen.


def measure_phases(recipe: Recipe, phases: Sequence[PlannedPhase]) -> list[dict[str, ComponentSize]]:
    """Count the parameters of each component that each phase uses or must store, and check the `freeze` patterns."""
    shells: dict[str, nn.Module] = {}
    measured = []
    for phase in phases:
        updates = recipe.phases[phase.index].updates
        patterns = [pattern for pattern in phase.config.freeze + phase.config.unfreeze if "." in pattern]
        names = [name for update in updates for name in update.trains + update.reads]
        names += [name for name, component in recipe.components.items() if component.exported]
        for name in {*names, *(pattern.split(".")[0] for pattern in patterns)} - set(shells):
            shells[name] = build_on_meta(recipe.components[name].build)
        _check_patterns(phase, patterns, shells)
        sizes = {name: _size(recipe, phase, name, shells[name]) for name in names}
        if not any(size.trained for size in sizes.values()):
            raise UserError(f"phases.{phase.index}.freeze leaves nothing for the {phase.config.name} phase to train.")
        measured.append(sizes)
    return measured


def _check_patterns(phase: PlannedPhase, patterns: Sequence[str], shells: Mapping[str, nn.Module]) -> None:
    names = [f"{name}.{inner}" for name, shell in shells.items() for inner, _ in shell.named_parameters()]
    for pattern in patterns:
        if not any(name_matches(name, pattern) for name in names):
            raise UserError(f"phases.{phase.index}: '{pattern}' matches no parameter. Check its spelling.")


def _size(recipe: Recipe, phase: PlannedPhase, name: str, shell: nn.Module) -> ComponentSize:
    component = recipe.components[name]
    trains = any(name in update.trains for update in recipe.phases[phase.index].updates)
    chosen = [p for inner, p in shell.named_parameters() if trains and phase.trains(f"{name}.{inner}", p.requires_grad)]
    sizes = [parameter.numel() for parameter in shell.parameters()]
    return ComponentSize(
        total=sum(sizes),
        trained=sum(parameter.numel() for parameter in chosen),
        state_kinds=len(optimizer.state_kinds(component.optimizer)[0]) if component.optimizer else 0,
        sharded=component.sharded and bool(chosen),
        tensors=len(sizes),
        at_once=2 * max(sizes, default=0) if component.pretrained else sum(sizes),
        largest=max(sizes, default=0),
        rounded=0
        if chosen or component.fp32
        else sum(each.numel() for each in precision.weights_to_round(shell).values()),
    )
