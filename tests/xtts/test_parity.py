"""The promise: every phase gives the losses and weights of a plain loop, whatever the hardware."""

import shutil

import pytest

from dstts.api.plain_loop import plain_loop
from dstts.api.testing import assert_matches_plain_loop, recipe_of, releasing_zero3
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint
from tests.support import xtts
from tests.support.results import assert_same_checkpoint, timeless_metrics
from tests.support.rounding import plain_loop_without_kinks, train_without_kinks


@pytest.fixture(scope="module")
def expected(tmp_path_factory, dataset):
    return plain_loop_without_kinks(xtts.write_config(tmp_path_factory.mktemp("plain"), dataset, **xtts.COMPARABLE))


@pytest.fixture(scope="module")
def with_kinks(tmp_path_factory, dataset):
    return plain_loop(*recipe_of(xtts.write_config(tmp_path_factory.mktemp("plain"), dataset, **xtts.COMPARABLE)))


@pytest.mark.parametrize(
    ("ranks", "deepspeed", "micro_seconds", "recompute"),
    [
        (1, "zero1", 1, True),
        (1, "zero2", 60, False),
        (1, "zero3", 60, False),
        (2, "zero1", 60, False),
        (2, "zero2_offload", 1, False),
        (2, "zero3", 1, True),
        (3, "zero1", 1, False),
        (3, "zero2", 60, True),
        (3, "zero3", 60, False),
    ],
)
def test_every_phase_matches_the_plain_loop(tmp_path, dataset, expected, ranks, deepspeed, micro_seconds, recompute):
    deepspeed = releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed
    path = xtts.write_config(
        tmp_path, dataset, **xtts.COMPARABLE, deepspeed=deepspeed, activation_checkpointing=recompute
    )
    train_without_kinks(path, f"batch.micro_seconds={micro_seconds}", ranks=ranks)
    assert_matches_plain_loop(tmp_path / "run", expected, loss_tolerance=1e-4, update_tolerance=5e-3)


@pytest.mark.parametrize("deepspeed", ["zero2", "zero3"])
def test_every_phase_runs_in_bf16_with_accumulation_and_recomputation(tmp_path, dataset, with_kinks, deepspeed):
    deepspeed = releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed
    path = xtts.write_config(tmp_path, dataset, **xtts.COMPARABLE, deepspeed=deepspeed, activation_checkpointing=True)
    xtts.train(path, "precision=bf16", "batch.micro_seconds=2", ranks=2)
    assert_matches_plain_loop(tmp_path / "run", with_kinks, loss_tolerance=0.05, update_tolerance=0.5)


@pytest.mark.parametrize("stopped_at", [1, 3, 7])
def test_resuming_in_mid_phase_with_dropout_is_exact(tmp_path, trained_run, stopped_at):
    run_dir = shutil.copytree(trained_run, tmp_path / "run")
    for step in range(stopped_at + 1, 9):
        shutil.rmtree(run_dir / f"step-{step}")
    (run_dir / f".step-{stopped_at + 1}.partial").mkdir()  # as a kill during a save leaves things
    with (run_dir / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "pha')

    xtts.train(run_dir / "config.yaml", f"run_dir={run_dir}", ranks=2)

    assert newest_checkpoint(run_dir).manifest.config["model"]["dropout"] > 0
    assert_same_checkpoint(newest_checkpoint(run_dir), Checkpoint.open(trained_run / "step-8"))
    assert timeless_metrics(run_dir) == timeless_metrics(trained_run)
    assert not list(run_dir.glob(".*.partial"))
