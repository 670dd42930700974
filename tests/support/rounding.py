"""Keeps a comparison from depending on how the CPU at hand rounds."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch

from dstts import run
from dstts.api import testing
from dstts.api.plain_loop import plain_loop
from dstts.api.testing import recipe_of
from dstts.families.styletts2 import losses
from dstts.nn.adversarial import relativistic_loss
from dstts.storage.tensors import map_tensors
from tests.support.xtts import train


@contextmanager
def without_kinks():
    """The relativistic term of the generator and of the discriminators loses its gradient: rounding picks its median.

    tests/styletts2/test_precision.py has those gradients, in float64.
    """
    with (
        testing.without_kinks(),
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
            yield map_tensors(lambda each: each.double() if each.is_floating_point() else each, batch)
    finally:
        torch.set_default_dtype(torch.float32)
