"""Provide helpers that keep a numerical comparison from depending on how a particular CPU rounds."""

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
    """Smooth the kinks of ReLUs and absolute values, and detach the relativistic loss, whose median rounding picks.

    tests/styletts2/test_precision.py checks that loss's gradients in float64.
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
    """Convert the modules to float64 in place, and yield the batch in float64. Casts to fp32 give float64 too."""
    for module in modules.values():
        module.double()
    torch.set_default_dtype(torch.float64)
    try:
        with patch.object(torch.Tensor, "float", torch.Tensor.double):
            yield map_tensors(lambda each: each.double() if each.is_floating_point() else each, batch)
    finally:
        torch.set_default_dtype(torch.float32)


if __name__ == "__main__":  # This is a rank that a real launcher has started.
    _main(None)
