"""The three families in bf16. At a rate of 0 and with a first beta of 0, Adam's stored mean is the last gradient."""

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


def error(ours, theirs):
    """Over all tensors, as a share of their norm."""
    norm = torch.nn.utils.get_total_norm
    return (norm([ours[name] - theirs[name] for name in theirs]) / norm(theirs.values())).item()


@without_kinks()
def in_fp32(path):
    """The plain loop's result, and its gradients."""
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
        *[slow("tacotron2", "zero3"), slow("tacotron", "zero3"), slow("wavernn", "zero3")],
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
    (expected, gradients) = in_fp32(path)
    checkpoint = newest_checkpoint(tmp_path / "run")
    got = checkpoint.optimizer_state(family, "exp_avg")
    print(
        "ERR",
        family,
        error(got, gradients),
        sorted([(round((got[n] - g).norm().item(), 5), round(g.norm().item(), 5), n) for n, g in gradients.items()])[
            -4:
        ],
    )
    assert values(tmp_path / "run", "loss") == [pytest.approx(expected.losses[0], rel=0.01)]
    assert 1e-4 < error(checkpoint.optimizer_state(family, "exp_avg"), gradients) < 0.04  # Rounding gives 1 to 3%.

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
