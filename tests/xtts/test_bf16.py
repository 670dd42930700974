"""Test every XTTS phase in bf16, with one micro-batch for each clip.

Adam turns rounding errors into full steps, so the gradients themselves are compared. A learning rate of 0 keeps all
weights the same, and a first beta of 0 makes Adam's stored mean equal the last gradient.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import pytest
import torch

from dstts.api.testing import plain_loop, recipe_of, releasing_zero3, without_kinks
from dstts.storage.checkpoint import Checkpoint
from tests.support import xtts
from tests.support.results import values
from tests.support.rounding import train_without_kinks

RESTING = len(xtts.PHASES)  # steps at a rate of 0, one for each phase. Two more then train the GPT.
KEYS = {
    "model": {"guidance": {"heads": 8, "tolerance": 1}},  # All heads, or rounding would choose among them.
    "batch": {"clips": 4, "micro_seconds": 0.01},
    # With this epsilon, an update is linear in its gradient.
    "optimizers": {name: {"betas": [0, 0.9], "eps": 1e3, "weight_decay": 0} for name in xtts.COMPONENTS},
    "phases": [
        *(xtts.steady(name, steps=1, lr=0, clip_norm=0) for name in xtts.PHASES[:-1]),
        xtts.steady("slm_adversarial", steps=1, lr=0, clip_norm=0, unfreeze=["slm.backbone"]),
        xtts.steady("pretrain", lr=200, clip_norm=0, freeze=["vocoder", "aligner"]),
    ],
    "save": {"every": 1, "keep": 99},
}


def error(ours, theirs):
    """Return the error over all of a component's tensors, as a fraction of their norm."""
    norm = torch.nn.utils.get_total_norm
    return (norm([ours[name] - theirs[name] for name in theirs]) / norm(theirs.values())).item()


def gradients_of(run):
    """Return each component's gradients for every step that trains it at a learning rate of 0."""
    gradients = defaultdict(list)
    for step, trained in enumerate(values(run, "grad_norm")[:RESTING], start=1):
        for name in trained:
            gradients[name].append(Checkpoint.open(run / f"step-{step}").optimizer_state(name, "exp_avg"))
    return gradients


def worst_errors(run, expected):
    gradients = gradients_of(run)
    assert gradients.keys() == set(xtts.COMPONENTS)
    return {name: max(map(error, gradients[name], expected[name])) for name in gradients}


@pytest.fixture(scope="module")
def in_fp32(tmp_path_factory, dataset):
    """Return the result of a plain fp32 loop, and its gradients."""
    config, recipe, corpus = recipe_of(xtts.write_config(tmp_path_factory.mktemp("plain"), dataset, **KEYS))
    gradients = defaultdict(list)

    def record(update, modules, totals):
        for name in update.trains:
            gradients[name].append({key: p.grad for key, p in modules[name].named_parameters() if p.requires_grad})
        if update.commit:
            update.commit(modules, totals)

    phases = [
        replace(phase, updates=[replace(update, commit=partial(record, update)) for update in phase.updates])
        for phase in recipe.phases
    ]
    with without_kinks():
        return plain_loop(config, replace(recipe, phases=phases), corpus), gradients


@pytest.fixture(scope="module", params=["zero2", pytest.param("zero3", marks=pytest.mark.slow)])
def train(request, tmp_path_factory, dataset):
    def train(ranks, **keys):
        folder = tmp_path_factory.mktemp(request.param)
        deepspeed = releasing_zero3(folder) if request.param == "zero3" else request.param
        path = xtts.write_config(folder, dataset, **KEYS | keys, precision="bf16", deepspeed=deepspeed)
        train_without_kinks(path, ranks=ranks)
        return folder / "run"

    return train


@pytest.fixture(scope="module")
def run(train):
    return train(ranks=2, activation_checkpointing=True)


def test_gradients_are_those_of_the_plain_loop_in_fp32(run, in_fp32):
    errors = worst_errors(run, in_fp32[1])
    assert max(errors.values()) < 0.04, errors  # Rounding gives 1 to 2%.


def test_gradients_are_added_up_in_fp32(run, train):
    """Compare two runs that round each clip's gradient alike, and differ only in the order of the sums."""
    alone = train(ranks=1, phases=KEYS["phases"][:RESTING])
    errors = worst_errors(run, gradients_of(alone))
    assert max(errors.values()) < 1e-6, errors  # That gives 5e-8, and one sum in bf16 over 1e-3.


def test_the_weights_keep_all_32_bits(run, in_fp32):
    rested = Checkpoint.open(run / f"step-{RESTING}")
    for name in set(xtts.COMPONENTS) - {"codec"}:  # Its codebook moves at any rate.
        torch.testing.assert_close(rested.weights(name), in_fp32[0].first[name], rtol=0, atol=0)


def test_the_gpt_moves_as_in_the_plain_loop_and_computes_with_its_new_weights(run, in_fp32):
    expected, _ = in_fp32
    first = expected.first["gpt"]
    last = Checkpoint.open(run / f"step-{RESTING + 2}").weights("gpt")
    ours, theirs = ({name: each[name] - first[name] for name in first} for each in (last, expected.last["gpt"]))
    assert error(ours, theirs) < 0.02  # Rounding gives 0.7%, and 0.5% on a loss.
    assert values(run, "loss") == [pytest.approx(losses, rel=0.015) for losses in expected.losses]
