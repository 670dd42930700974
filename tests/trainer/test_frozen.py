"""Test that a component which a phase does not train is held in 16 bits, and that its fp32 weights are never lost."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from dstts.api.spec import Component, OptimizerSpec, Phase, Recipe, Update, derive_seed
from dstts.storage.checkpoint import Position
from dstts.storage.tensors import named_tensors
from dstts.trainer.cluster.supervision import supervise
from dstts.trainer.components import measure_phases
from dstts.trainer.engine.precision import DTYPES
from dstts.trainer.job import Job
from dstts.trainer.sampler import ClipStream
from dstts.trainer.schedule import plan_phases
from tests.support import toy
from tests.support.ranks import run_ranks

assert_same = partial(torch.testing.assert_close, rtol=0, atol=0)
ROUNDED = ("embedding.", "linear.", "normed.parametrizations.", "in_fp32.")


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 8)
        self.norm = nn.LayerNorm(8)
        self.linear = nn.Linear(8, 8)
        self.normed = weight_norm(nn.Linear(8, 8))
        self.spectral = spectral_norm(nn.Linear(8, 8))
        self.lstm = nn.LSTM(8, 8)
        self.in_fp32 = nn.Linear(8, 8)

    def forward(self, tokens, x):
        x = self.spectral(self.normed(self.linear(self.norm(self.embedding(tokens) + x))))
        with torch.autocast("cpu", enabled=False):
            return self.in_fp32(self.lstm(x.float())[0])


def initial(name):
    torch.manual_seed(derive_seed(0, "init", name))
    return Layers().eval()


def frozen_and_then_trained(folder, precision, context):
    from dstts.trainer.assembly import assemble
    from dstts.trainer.saving import Saver

    adamw = OptimizerSpec(torch.optim.AdamW)
    components = {
        "trained": Component(Layers, adamw),
        "later": Component(Layers, adamw),
        "exact": Component(Layers, fp32=True, exported=True),
        "stateful": Component(Layers, stateful=True),
    }
    updates = [Update(("trained",), None, reads=("later", "exact", "stateful")), Update(("later",), None)]
    recipe = Recipe(components, tuple(Phase((update,), None) for update in updates))
    config = toy.config(folder, [{"lr": {"trained": 0}}, {"lr": {"later": 0}}])
    job = Job(config, recipe, toy.CORPUS, str, {}, {}, precision, context, writer=True)
    first, second = plan_phases(config, ClipStream(toy.CORPUS.seconds, 0), Position())
    (sizes,) = measure_phases(recipe, [first])

    parts, _ = assemble(job, first, None)
    for name, part in parts.items():
        parameters = dict(part.module.named_parameters())
        rounded = [key for key in parameters if key.startswith(ROUNDED) and name in ("later", "stateful")]
        dtypes = {key: DTYPES[precision] if key in rounded else torch.float32 for key in parameters}
        assert {key: parameter.dtype for key, parameter in parameters.items()} == dtypes
        assert sizes[name].rounded == sum(parameters[key].numel() for key in rounded)

    inputs = torch.arange(5), torch.randn(5, 8, requires_grad=True)
    parts["later"].module.eval()
    outputs = parts["later"].forward(inputs, {}, training=False), initial("later")(*inputs)
    gradients = [torch.autograd.grad(output.sum(), inputs[1]) for output in outputs]
    for pair in (outputs, gradients):
        torch.testing.assert_close(*pair, rtol=0, atol=0 if precision == "fp32" else 0.005)

    saver = Saver(job, parts, None)
    for step in (1, 2):  # The second checkpoint links the unchanged files, and writes the stateful component again.
        checkpoint = saver.save(Position(step=step), native=False, prune=False)
        for name in components:
            assert_same(checkpoint.weights(name), named_tensors(initial(name)))
        assert not parts["later"].originals

    parts, _ = assemble(job, second, checkpoint)
    assert_same(named_tensors(parts["later"].module), named_tensors(initial("later")))


@pytest.mark.parametrize("precision", DTYPES)
def test_frozen_weights_take_the_runs_precision_and_are_saved_and_trained_in_fp32(tmp_path, precision):
    run_ranks(1, supervise, partial(frozen_and_then_trained, tmp_path, precision))
