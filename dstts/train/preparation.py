"""Setting a phase's modules and updates as the config asks. It needs no DeepSpeed, so `dstts plan` shares it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint as recompute

from dstts.api.spec import Component, Update
from dstts.train.schedule import Stage


def without_frozen(updates: Sequence[Update], trained: Collection[str]) -> list[Update]:
    def narrowed(update: Update) -> Update:
        trains = tuple(name for name in update.trains if name in trained)
        reads = tuple(name for name in update.trains + update.reads if name not in trains)
        return replace(update, trains=trains, reads=reads, commit=update.commit if trains else None)

    # An update with nothing left to train still runs if a later one may need what it hands on.
    remaining = list(map(narrowed, updates))
    while not remaining[-1].trains:
        remaining.pop()
    return remaining


def choose_trained(module: nn.Module, name: str, stage: Stage, updates: Sequence[Update]) -> None:
    trains = any(name in update.trains for update in updates)
    for inner, parameter in module.named_parameters():
        parameter.requires_grad_(trains and stage.trains(f"{name}.{inner}", parameter.requires_grad))


def recompute_blocks(module: nn.Module, component: Component) -> None:
    for block in component.recomputed(module) if component.recomputed else ():
        # ZeRO-3 has released the weights by the time that torch would compare their shapes.
        block.forward = partial(recompute, block.forward, use_reentrant=False, determinism_check="none")


def compile_methods(module: nn.Module, component: Component) -> None:
    for owner, method in component.compiled(module) if component.compiled else ():
        setattr(owner, method, torch.compile(getattr(owner, method), dynamic=True))
