"""Compare the trainer with a plain PyTorch loop, on a toy family with three engines."""

import shutil

import pytest
import torch

from dstts.api.plain_loop import plain_loop
from dstts.api.testing import assert_matches_plain_loop
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint
from dstts.trainer.sampler import ClipStream
from tests.support import toy
from tests.support.ranks import run_ranks
from tests.support.results import assert_same_checkpoint, metrics, values
from tests.support.toy_run import train


@pytest.fixture(scope="module")
def expected():
    config = toy.config("unused")
    return plain_loop(config, toy.recipe(config), toy.CORPUS)


def batch(micro_seconds):
    return {"clips": 5, "micro_seconds": micro_seconds}


@pytest.mark.parametrize(
    ("ranks", "deepspeed", "micro_seconds", "recompute"),
    [
        (1, "zero1", 4, False),
        (1, "zero3", 99, False),
        (2, "zero1_offload", 4, False),
        (2, "zero2", 99, True),
        (2, "zero3", 4, True),
        (3, "zero1", 99, True),
        (3, "zero2", 4, False),
        (3, "zero2_offload", 4, False),
        (3, "zero3_offload", 4, False),
    ],
)
def test_every_layout_takes_the_plain_loops_updates(tmp_path, expected, ranks, deepspeed, micro_seconds, recompute):
    config = toy.config(tmp_path, deepspeed=deepspeed, batch=batch(micro_seconds), activation_checkpointing=recompute)
    run_ranks(ranks, train, config)
    assert_matches_plain_loop(tmp_path, expected, loss_tolerance=1e-5, update_tolerance=1e-4)


@pytest.mark.parametrize("deepspeed", ["zero1", "zero2", "zero2_offload", "zero3", "zero3_offload"])
def test_bf16_follows_the_plain_loop(tmp_path, expected, deepspeed):
    run_ranks(2, train, toy.config(tmp_path, deepspeed=deepspeed, precision="bf16", batch=batch(4)))
    assert_matches_plain_loop(tmp_path, expected, loss_tolerance=0.02, update_tolerance=0.05)


@pytest.mark.parametrize("deepspeed", ["zero1", "zero2", "zero3"])
def test_bf16_keeps_fp32_originals_of_trained_and_frozen_weights(tmp_path, expected, deepspeed):
    at_rest = {"lr": dict.fromkeys(("front", "bridge", "back", "critic"), 0), "freeze": ["back.first"]}
    run_ranks(2, train, toy.config(tmp_path, [at_rest], deepspeed=deepspeed, precision="bf16"))
    _, first, _ = expected
    torch.testing.assert_close(newest_checkpoint(tmp_path).weights("back"), first["back"], rtol=0, atol=0)


@pytest.mark.parametrize("deepspeed", ["zero2", "zero3"])
def test_fp16_has_one_scale_that_backs_off_until_every_part_steps(tmp_path, deepspeed):
    for precision in ("fp16", "fp32"):
        phases = [{"steps": 8, "lr": dict.fromkeys(("front", "bridge", "back", "critic"), 0)}]
        run_ranks(2, train, toy.config(tmp_path / precision, phases, deepspeed=deepspeed, precision=precision))
    skipped = sum("skipped" in line for line in metrics(tmp_path / "fp16"))
    assert 0 < skipped < 8
    assert newest_checkpoint(tmp_path / "fp16").manifest.position.loss_scale == 2.0 ** (16 - skipped)
    steps = [line for line in metrics(tmp_path / "fp16") if "clips" in line]
    last = max(index for index, line in enumerate(steps) if "skipped" not in line)
    norms = [values(tmp_path / precision, "grad_norm")[last] for precision in ("fp16", "fp32")]
    assert norms[0] == pytest.approx(norms[1], rel=0.1)


def test_a_run_moves_between_rank_counts_and_stages_in_mid_phase(tmp_path, expected):
    keep = {"every": 1, "keep": 99}
    for ranks, deepspeed, stop in [(2, "zero3", 2), (3, "zero2_offload", 5), (1, "zero1", 7), (3, "zero3", 9)]:
        run_ranks(ranks, train, toy.config(tmp_path, deepspeed=deepspeed, save=keep))
        for step in range(stop + 1, 10):
            shutil.rmtree(tmp_path / f"step-{step}")
    assert_matches_plain_loop(tmp_path, expected, loss_tolerance=1e-5, update_tolerance=1e-4)


def test_raising_steps_or_appending_a_phase_continues_a_finished_run(tmp_path):
    whole = [{"steps": 4}, {"steps": 2}]
    run_ranks(1, train, toy.config(tmp_path / "whole", whole))
    for phases in ([{"steps": 2}], whole):
        run_ranks(1, train, toy.config(tmp_path / "parts", phases))
    assert_same_checkpoint(newest_checkpoint(tmp_path / "parts"), newest_checkpoint(tmp_path / "whole"))


@pytest.mark.parametrize("deepspeed", ["zero1", "zero2", "zero2_offload", "zero3", "zero3_offload"])
def test_a_bad_gradient_on_one_rank_stops_every_optimizer_and_leaves_nothing_behind(tmp_path, deepspeed):
    stream = ClipStream(toy.CORPUS.seconds[:11], seed=0)
    model = {"poisoned": [stream[5]]}  # the first clip of step 2
    config = toy.config(tmp_path, [{}], deepspeed=deepspeed, model=model, save={"every": 1})
    outcome = run_ranks(2, train, config)

    assert outcome.output.count("step 2 was skipped: the gradient of critic was not finite") == 1
    before, after = (Checkpoint.open(tmp_path / f"step-{step}").manifest for step in (1, 2))
    assert (after.files, after.components) == (before.files, before.components)

    # Resuming after the skip builds new engines, which cannot hold a stale gradient.
    shutil.move(tmp_path / "step-3", tmp_path / "unbroken")
    run_ranks(2, train, config)
    assert_same_checkpoint(newest_checkpoint(tmp_path), Checkpoint.open(tmp_path / "unbroken"))
    assert newest_checkpoint(tmp_path).manifest.files != after.files


@pytest.mark.parametrize("deepspeed", ["zero2", "zero3"])
def test_unequal_shares_and_the_trial_change_nothing(tmp_path, expected, deepspeed):
    unequal = batch(9) | {"shares": [1, 3, 1]}
    outcome = run_ranks(3, train, toy.config(tmp_path, deepspeed=deepspeed, batch=unequal, trial=True))
    assert outcome.output.count("on its worst batch") == 3
    assert_matches_plain_loop(tmp_path, expected, loss_tolerance=1e-5, update_tolerance=1e-4)


def test_held_out_losses_do_not_depend_on_the_layout(tmp_path):
    run_ranks(1, train, toy.config(tmp_path / "one", [{}]))
    run_ranks(3, train, toy.config(tmp_path / "three", [{}], deepspeed="zero3", batch=batch(1)))
    (ours,) = values(tmp_path / "three", "eval")
    (theirs,) = values(tmp_path / "one", "eval")
    assert ours == pytest.approx(theirs, rel=1e-5)
    assert ours.keys() == {"fit", "hidden", "fool", "critic", "again"}


def test_only_the_newest_checkpoints_are_kept_and_frozen_weights_are_stored_once(tmp_path):
    run_ranks(1, train, toy.config(tmp_path, [{"steps": 5, "freeze": ["back.first"]}], save={"every": 2, "keep": 2}))
    assert sorted(path.name for path in tmp_path.glob("*step-*")) == ["step-4", "step-5"]
    older, newer = (tmp_path / f"step-{step}" for step in (4, 5))
    assert (newer / "weights/back.frozen.safetensors").samefile(older / "weights/back.frozen.safetensors")
    assert (newer / "front/zero_to_fp32.py").is_file()
    assert not (older / "front").exists()
