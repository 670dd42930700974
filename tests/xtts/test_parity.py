"""Test that every XTTS phase gives the losses and weights of a plain PyTorch loop, whatever the hardware."""

import shutil
from functools import partial

import pytest

from dstts.api.testing import assert_matches_plain_loop, releasing_zero3
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint
from tests.support import xtts
from tests.support.results import assert_same_checkpoint, timeless_metrics
from tests.support.rounding import plain_loop_without_kinks, train_without_kinks

slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def expected(tmp_path_factory, dataset):
    return plain_loop_without_kinks(xtts.write_config(tmp_path_factory.mktemp("plain"), dataset, **xtts.COMPARABLE))


@pytest.mark.parametrize(
    ("ranks", "deepspeed", "micro_seconds", "recompute"),
    [(3, "zero3", 1, True), slow(2, "zero2", 60, False)],
)
def test_every_phase_matches_the_plain_loop(tmp_path, dataset, expected, ranks, deepspeed, micro_seconds, recompute):
    deepspeed = releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed
    path = xtts.write_config(
        tmp_path, dataset, **xtts.COMPARABLE, deepspeed=deepspeed, activation_checkpointing=recompute
    )
    train_without_kinks(path, f"batch.micro_seconds={micro_seconds}", ranks=ranks)
    assert_matches_plain_loop(tmp_path / "run", expected, loss_tolerance=1e-4, update_tolerance=5e-3)


@pytest.mark.parametrize("stopped_at", [slow(1), slow(3), 7])
def test_resuming_in_mid_phase_with_dropout_is_exact(tmp_path, trained_run, stopped_at):
    run_dir = shutil.copytree(trained_run, tmp_path / "run")
    for step in range(stopped_at + 1, 9):
        shutil.rmtree(run_dir / f"step-{step}")
    (run_dir / f".step-{stopped_at + 1}.partial").mkdir()  # as a kill during a save leaves things
    with (run_dir / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "pha')

    xtts.train(run_dir / "config.yaml", f"run_dir={run_dir}", "data.workers=2", ranks=2)

    assert newest_checkpoint(run_dir).manifest.config["model"]["dropout"] > 0
    assert_same_checkpoint(newest_checkpoint(run_dir), Checkpoint.open(trained_run / "step-8"))
    assert timeless_metrics(run_dir) == timeless_metrics(trained_run)
    assert not list(run_dir.glob(".*.partial"))
