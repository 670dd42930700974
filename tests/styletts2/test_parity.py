"""Test that every StyleTTS2 phase gives the losses and weights of a plain PyTorch loop, on any layout of ranks."""

import shutil

import pytest

from dstts.api.testing import assert_matches_plain_loop, releasing_zero3
from dstts.families.styletts2.phases import PHASES
from tests.support import styletts2
from tests.support.rounding import plain_loop_without_kinks, train_without_kinks

RUNS = {
    "scratch": styletts2.comparable(),
    # Of four clips on three ranks, one is in a second micro-batch. The last phase has every kind of update.
    "brief": styletts2.comparable()
    | {
        "phases": [
            styletts2.steady(name, steps=1, batch={"clips": clips})
            for name, clips in zip(PHASES, (4, 3, 3, 3, 4), strict=True)
        ]
    },
    # An untrained HiFi-GAN's gradients are large, and so is their rounding.
    "fine-tuning": styletts2.comparable(styletts2.FINE_TUNING, ("stage2", "diffusion"), steps=1, eps=0.1),
}


def assert_matches(run_dir, expected):
    assert_matches_plain_loop(run_dir, expected, loss_tolerance=1e-4, update_tolerance=5e-3)


@pytest.fixture(scope="module")
def expected(tmp_path_factory, dataset):
    known = {}

    def of(run):
        if run not in known:
            path = styletts2.write_config(tmp_path_factory.mktemp("plain"), dataset, **RUNS[run])
            known[run] = plain_loop_without_kinks(path)
        return known[run]

    return of


@pytest.mark.parametrize(
    ("run", "ranks", "deepspeed", "micro_seconds", "recompute"),
    [
        ("brief", 3, "zero3", 0.01, False),
        pytest.param("scratch", 2, "zero2", 60, True, marks=pytest.mark.slow),
        pytest.param("fine-tuning", 2, "zero3", 60, True, marks=pytest.mark.slow),
    ],
)
def test_every_phase_matches_the_plain_loop(
    tmp_path, dataset, expected, run, ranks, deepspeed, micro_seconds, recompute
):
    deepspeed = releasing_zero3(tmp_path) if deepspeed == "zero3" else deepspeed
    path = styletts2.write_config(tmp_path, dataset, **RUNS[run], deepspeed=deepspeed)
    train_without_kinks(
        path, f"batch.micro_seconds={micro_seconds}", f"activation_checkpointing={recompute}", ranks=ranks
    )
    assert_matches(tmp_path / "run", expected(run))


@pytest.mark.slow
def test_a_run_stops_on_three_ranks_and_goes_on_on_two(tmp_path, dataset, expected):
    path = styletts2.write_config(tmp_path, dataset, **RUNS["fine-tuning"])
    train_without_kinks(path, "phases.2.steps=1", f"deepspeed={releasing_zero3(tmp_path)}", ranks=3)
    shutil.rmtree(tmp_path / "run/cache")
    assert "resuming" in train_without_kinks(path, ranks=2).output
    assert_matches(tmp_path / "run", expected("fine-tuning"))
