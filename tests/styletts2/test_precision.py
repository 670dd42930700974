"""Test StyleTTS2's gradient accumulation exactly in float64, and compare its 16-bit updates with those in fp32."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

from dstts import run
from dstts.api.spec import Loss
from dstts.api.testing import releasing_zero3
from dstts.families.styletts2.phases import PHASES
from dstts.storage.checkpoint import Checkpoint
from dstts.trainer import loop
from dstts.trainer.batches import MicroBatch, StepBatch
from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.engine.part import Replica
from dstts.trainer.engine.precision import LossScale
from dstts.trainer.schedule import PlannedPhase
from dstts.trainer.step import Stepper
from tests.support import styletts2
from tests.support.results import metrics
from tests.support.rounding import in_float64
from tests.support.toy_run import allow_fp16_on_a_cpu
from tests.support.xtts import train

ALONE = Ranks(0, ("here",), torch.device("cpu"))
# Their lengths differ, so the padding does too.
CLIPS = [2, 1, 6]
SPLIT = ([0, 1], [2])
# These limit the relative error of a bf16 update, at 1.5 to 3 times what was measured.
# An untrained decoder amplifies rounding errors in every component whose gradient passes through it.
LIMIT = 0.1
LIMITS = {"text_encoder": 0.8, "decoder": 0.5, "style_encoder": 0.4, "slm": 0.3}
assert max(LIMITS.values()) < 1, "a component that is not updated at all has a relative error of 1"
# Rounding changes an update's direction far more than its norm, so the norm has this tighter limit.
NORM_LIMIT = 0.2


def take_gradients(module):
    gradients = {name: each.grad for name, each in module.named_parameters() if each.grad is not None}
    module.zero_grad()
    return gradients


class Recording(Replica):
    """Record the gradients of each update instead of changing any weight."""

    def __init__(self, module):
        super().__init__(module, lambda parameters: None, dict, torch.float32, ALONE)
        self.gradients = []

    def step(self, settings):
        self.gradients.append({name: each.grad.clone() for name, each in self.trained.items()})
        self.module.zero_grad(set_to_none=False)


def whole_gradients(modules, updates, batch, counts, config):
    """Return each component's gradients on the whole batch by plain autograd, for each update that trains it."""
    gradients = {name: [] for name in modules}
    for update in updates:
        for name, module in modules.items():
            module.train(name in update.trains)
        terms = update.losses(SimpleNamespace(**modules), batch)
        losses = {name: term.total / counts[term.per] for name, term in terms.items() if isinstance(term, Loss)}
        assert losses.pop("too_short", 0) == 0
        assert all(loss.requires_grad and config.losses[name].weight for name, loss in losses.items())
        trained = [each for name in update.trains for each in modules[name].parameters() if each.requires_grad]
        sum(loss * config.losses[name].weight for name, loss in losses.items()).backward(inputs=trained)
        for name in update.trains:
            gradients[name].append(take_gradients(modules[name]))
    return gradients


@pytest.mark.parametrize("name", PHASES)
def test_micro_batches_add_up_to_the_gradients_of_the_whole_batch(setup, name):
    """Check every loss with its true gradient, whereas the fp32 comparisons detach one loss and smooth the kinks."""
    phase, plan, whole = setup.planned(name, CLIPS)
    pieces = [setup.planned(name, CLIPS, slots)[2] for slots in SPLIT]
    modules = deepcopy(setup.modules)
    config = setup.config.phases[PHASES.index(name)]
    updates = [replace(update, commit=None) for update in phase.updates]

    with in_float64(modules, (whole, pieces)) as (whole, pieces):
        expected = whole_gradients(modules, updates, whole, plan.counts, config)
        parts = {key: Recording(module) for key, module in modules.items()}
        planned = PlannedPhase(0, config, setup.config.batch, steps_before=0, steps=1, cursor=0)
        stepper = Stepper(planned, updates, parts, LossScale(False, 1, 0), ALONE, lambda: None)
        stepper.step(StepBatch(CLIPS, plan.counts, [MicroBatch(piece, 1.0, []) for piece in pieces]), 1)

    for key, part in parts.items():
        for ours, wanted in zip(part.gradients, expected[key], strict=True):
            largest = max(gradient.abs().max().item() for gradient in wanted.values())
            assert largest > 0, key
            assert not any(ours[inner].any() for inner in ours.keys() - wanted.keys())
            for inner, gradient in wanted.items():
                assert (ours[inner] - gradient).abs().max() <= 1e-8 * largest, f"{key}.{inner}"


def in_16_bits(arguments):
    allow_fp16_on_a_cpu()
    run.main(arguments)


def at_a_settled_scale(arguments):
    """Train with a low initial loss scale, since a skipped fp16 step would put the run behind the fp32 run."""
    with patch.object(loop, "LossScale", lambda active, scale, steps: LossScale(active, 16, steps)):
        in_16_bits(arguments)


def steps_of(run_dir):
    return [line for line in metrics(run_dir) if "clips" in line]


def assert_same_losses(ours, exact, tolerance):
    losses = {key: value for key, value in exact.items() if key.startswith("loss/")}
    assert {key: ours[key] for key in losses} == pytest.approx(losses, rel=tolerance)


def updates_of(run_dir):
    """Return the update of each component in each step that trains it, as one vector.

    No checkpoint has a component's weights from before its first step. Adam's first moment stands in for that update,
    which is proportional to it.
    """
    updates = {}
    before = None
    for step, line in enumerate(steps_of(run_dir), start=1):
        after = Checkpoint.open(run_dir / f"step-{step}")
        for name in styletts2.COMPONENTS:
            if f"grad_norm/{name}" not in line:
                continue
            changes = after.optimizer_state(name, "exp_avg")
            if before and before.has(name):
                changes = {key: after.weights(name)[key] - before.weights(name)[key] for key in changes}
            updates[step, name] = torch.cat([changes[key].flatten() for key in sorted(changes)])
        before = after
    return updates


@pytest.fixture(scope="module")
def in_fp32(tmp_path_factory, dataset):
    """Train each phase for one step in fp32, with HiFi-GAN, as iSTFTNet's gradients are too sensitive to rounding."""
    folder = tmp_path_factory.mktemp("fp32")
    keys = {
        "model": {"decoder": styletts2.FINE_TUNING["decoder"]},
        "batch": {"clips": 2},
        "save": {"keep": 9},
        # With such a large epsilon, Adam's step is proportional to the gradient, instead of following only its sign.
        "optimizers": {name: {"eps": 1, "weight_decay": 0} for name in styletts2.COMPONENTS},
        "phases": [styletts2.steady(name, steps=1) for name in PHASES],
    }
    train(styletts2.write_config(folder, dataset, **keys))
    return folder


@pytest.mark.parametrize(("precision", "fraction"), [("fp16", 0.5), pytest.param("bf16", 1, marks=pytest.mark.slow)])
def test_every_phase_has_the_losses_and_takes_the_updates_of_fp32_in_16_bits(tmp_path, in_fp32, precision, fraction):
    overrides = f"precision={precision}", f"run_dir={tmp_path / 'run'}", f"deepspeed={releasing_zero3(tmp_path)}"
    train(in_fp32 / "run.yaml", *overrides, ranks=2, main=at_a_settled_scale)
    for lines in zip(steps_of(tmp_path / "run"), steps_of(in_fp32 / "run"), strict=True):
        assert_same_losses(*lines, tolerance=0.05)

    rounded = updates_of(tmp_path / "run")
    exact = updates_of(in_fp32 / "run")
    assert {step for step, _ in exact} == set(range(1, len(PHASES) + 1))
    assert {name for _, name in exact} == set(styletts2.COMPONENTS)
    assert rounded.keys() == exact.keys()
    errors = {key: ((rounded[key] - update).norm() / update.norm()).item() for key, update in exact.items()}
    norms = {key: (rounded[key].norm() / update.norm()).item() for key, update in exact.items()}
    for (step, name), error in errors.items():
        # fp16 is usually twice as accurate, but not in the first step.
        assert error <= LIMITS.get(name, LIMIT) * (fraction if step > 1 else 1), (step, name)
    assert norms == pytest.approx(dict.fromkeys(exact, 1), abs=NORM_LIMIT)


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "counts"), [("fp16", (12, 3, 4, 3, 3)), ("bf16", (1,) * 5)])
def test_istftnet_has_the_losses_of_fp32_and_fp16_finds_a_loss_scale(tmp_path, dataset, precision, counts):
    """Use a learning rate of 0, so that steps that are skipped while the loss scale settles make no difference."""
    phases = [styletts2.steady(name, steps=steps, lr=0) for name, steps in zip(PHASES, counts, strict=True)]
    path = styletts2.write_config(tmp_path, dataset, model={"dropout": 0}, batch={"clips": 1}, phases=phases)
    train(path, f"precision={precision}", main=in_16_bits)
    train(path, f"run_dir={tmp_path / 'fp32'}")
    last_taken = {line["phase"]: line for line in steps_of(tmp_path / "run") if "skipped" not in line}
    assert last_taken.keys() == set(PHASES)
    for line in last_taken.values():
        assert_same_losses(line, steps_of(tmp_path / "fp32")[line["step"] - 1], tolerance=0.1)
