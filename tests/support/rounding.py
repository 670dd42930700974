"""Keeps a comparison from depending on how the CPU at hand rounds.

Where a unit lies within rounding of a kink, either slope is right. In so small a model, that one choice can move a
tensor's gradient by several percent, between two plain loops too.
"""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F

from dstts import run
from dstts.families.styletts2 import losses
from dstts.nn.adversarial import relativistic_loss
from dstts.train.batches import _map_tensors
from tests.support.plain_loop import plain_loop
from tests.support.xtts import recipe_of, train

BEND = 0.1


def _leaky_relu(x, negative_slope=0.01, inplace=False):
    """The same values. The slope changes over about `BEND`, and not at once."""
    held = x.detach()
    slope = negative_slope + (1 - negative_slope) * (held / BEND).sigmoid()
    return torch.where(held > 0, held, held * negative_slope) + (x - held) * slope


def _relu(x, inplace=False):
    return _leaky_relu(x, 0)


def _abs(x):
    return _leaky_relu(x, -1) if x.requires_grad and not x.is_complex() else torch.abs(x)


@contextmanager
def without_kinks():
    """Every value stays. The relativistic loss loses its gradient, since rounding picks its median."""
    with (
        patch.multiple(F, leaky_relu=_leaky_relu, relu=_relu),
        patch.multiple(torch.Tensor, relu=_relu, abs=_abs),
        patch.object(losses, "relativistic_loss", lambda *scores: relativistic_loss(*scores).detach()),
    ):
        yield


@without_kinks()
def _main(arguments):
    run.main(arguments)


train_without_kinks = partial(train, main=_main)


@without_kinks()
def plain_loop_without_kinks(path):
    return plain_loop(*recipe_of(path))


@contextmanager
def in_float64(modules, batch):
    """Converts the modules in place, and yields the batch. What asks for fp32 gets float64 too."""
    for module in modules.values():
        module.double()
    torch.set_default_dtype(torch.float64)
    try:
        with patch.object(torch.Tensor, "float", torch.Tensor.double):
            yield _map_tensors(lambda each: each.double() if each.is_floating_point() else each, batch)
    finally:
        torch.set_default_dtype(torch.float32)
