"""Compare bf16 training of the Tacotrons and WaveRNN with a plain loop in fp32.

With a learning rate of 0 and a first beta of 0, Adam's stored first moment is the last gradient.
"""

from dataclasses import replace
from functools import partial

import pytest
import torch

from dstts.api.registry import family_named
from dstts.api.testing import plain_loop, recipe_of, releasing_zero3, without_kinks
from dstts.families.tacotron.attention import LocationAttention
from dstts.families.wavernn.networks import Gru
from dstts.nn.batch_norm import BatchNorm
from dstts.nn.lengths import Lengths
from dstts.nn.recurrent import Steps
from dstts.storage.checkpoint import newest_checkpoint
from tests.support.results import values
from tests.support.rounding import train_without_kinks
from tests.support.tacotrons import write_config

slow = partial(pytest.param, marks=pytest.mark.slow)


def error(actual, expected):
    """Return the relative L2 error of a set of tensors, taken over all the tensors in `expected`."""
    norm = torch.nn.utils.get_total_norm
    return (norm([actual[name] - expected[name] for name in expected]) / norm(expected.values())).item()


@without_kinks()
def in_fp32(path):
    """Run the plain loop in fp32, and return its result and its gradients."""
    config, recipe, corpus = recipe_of(path)
    (phase,) = recipe.phases
    gradients = {}
    (update,) = phase.updates

    def record(modules, totals):
        gradients.update((name, p.grad) for name, p in modules[config.family].named_parameters() if p.requires_grad)
        update.commit(modules, totals)

    phases = [replace(phase, updates=[replace(update, commit=record)])]
    return plain_loop(config, replace(recipe, phases=phases), corpus), gradients


@pytest.mark.parametrize(
    ("family", "stage"),
    [
        *[("tacotron2", "zero2"), ("tacotron", "zero2"), ("wavernn", "zero2")],
        slow("tacotron2", "zero3"),
    ],
)
def test_losses_gradients_and_norms_are_those_of_the_plain_loop_in_fp32(tmp_path, dataset, family, stage):
    phase = {"name": "train", "steps": 1, "lr": 0, "clip_norm": 0, "schedule": {"kind": "constant"}}
    keys = {
        "model": {"output": "mu_law", "crop_frames": 4} if family == "wavernn" else {"reduction": 1},
        "phases": [phase],
        "optimizers": {family: {"betas": [0, 0.9], "weight_decay": 0}},
        "deepspeed": releasing_zero3(tmp_path) if stage == "zero3" else stage,
    }
    path = write_config(tmp_path, dataset, family, precision="bf16", activation_checkpointing=True, **keys)
    train_without_kinks(path, ranks=2)
    expected, gradients = in_fp32(path)
    checkpoint = newest_checkpoint(tmp_path / "run")
    rounded = checkpoint.optimizer_state(family, "exp_avg")
    assert values(tmp_path / "run", "loss") == [pytest.approx(expected.losses[0], rel=0.01)]
    assert 1e-4 < error(rounded, gradients) < 0.04  # Rounding gives 1 to 3%.
    # A few layers dominate that norm, so each weight matrix is also checked by itself. A lost gradient gives 100%.
    errors = {name: error(rounded, {name: gradient}) for name, gradient in gradients.items() if gradient.ndim > 1}
    assert {name: value for name, value in errors.items() if not value < 0.2} == {}  # Rounding gives up to 8%.

    weights = checkpoint.weights(family)
    first = expected.first[family]
    last = expected.last[family]
    assert all(torch.equal(weights[name], first[name]) for name in gradients)
    averages = [name for name in weights if "running" in name]
    assert error(*({name: each[name] - first[name] for name in averages} for each in (weights, last))) < 0.01
    assert not any(torch.equal(weights[name], weights[name].bfloat16().float()) for name in averages)


def test_the_attentions_total_still_grows_after_hundreds_of_steps():
    attention = LocationAttention(4, 4, 4, 2, False, False).bfloat16()
    real = torch.ones(1, 3, dtype=torch.bool)
    attending, attended = attention.begin(torch.randn(1, 3, 4).bfloat16(), real)
    attend = attending(Steps(Lengths.of([600])))
    for step in range(600):
        attended = attend(step, torch.zeros(1, 4), *attended[1:])
    assert attended.total.sum().item() == pytest.approx(600, rel=1e-4)


def test_a_grus_state_has_fp32():
    narrow = Gru(3, 8).bfloat16()
    wide = torch.nn.GRU(3, 8)
    x = torch.randn(100, 2, 3).bfloat16()
    wide.load_state_dict(narrow.state_dict())
    torch.testing.assert_close(narrow(x, None)[1], wide(x.float())[1])


@pytest.mark.parametrize("real", [None, torch.arange(999) < torch.tensor([[999], [777]])])
def test_batch_norm_counts_in_fp32(real):
    narrow = BatchNorm(3).bfloat16()
    wide = BatchNorm(3)
    x = (3 + torch.randn(2, 3, 999)).bfloat16()
    # An engine casts no buffers.
    narrow.running_mean = wide.running_mean
    narrow.running_var = wide.running_var
    assert torch.equal(narrow(x, real), wide(x.float(), real).bfloat16())
    assert torch.equal(narrow.moments, wide.moments)


@pytest.mark.parametrize(
    ("model", "fp32"), [({}, True), ({"output": "linear", "bits": 10}, True), ({"output": "mu_law"}, False)]
)
def test_a_wavernn_whose_samples_are_finer_than_bf16_stays_in_fp32_and_says_so(tmp_path, dataset, model, fp32):
    config, recipe, _ = recipe_of(write_config(tmp_path, dataset, "wavernn", model=model, precision="bf16"))
    notes = family_named("wavernn").prepare(config, [], {}, False).notes
    assert recipe.components["wavernn"].fp32 == any("trains in fp32, not bf16" in note for note in notes) == fp32
