"""Test that XTTS runs survive stops, kills and failing disks, and end with the weights of an undisturbed run."""

import random
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from dstts import run
from dstts.api.plain_loop import plain_loop
from dstts.api.testing import assert_matches_plain_loop, recipe_of, releasing_zero3
from dstts.storage.checkpoint import newest_checkpoint, saved_steps
from tests.support import xtts
from tests.support.commands import CHECKOUT, started
from tests.support.ranks import start_ranks, wait_until
from tests.support.results import assert_same_checkpoint, metrics, values

pytestmark = pytest.mark.cluster


def test_ranks_and_stage_change_twice_inside_the_adversarial_phase(tmp_path, dataset):
    phases = [*xtts.COMPARABLE["phases"][:3], xtts.steady("slm_adversarial", steps=4)]  # its steps are 8 to 11
    path = xtts.write_config(tmp_path, dataset, **xtts.COMPARABLE | {"phases": phases})
    for ranks, deepspeed, steps in [(2, releasing_zero3(tmp_path), 1), (3, "zero2", 3), (1, "zero2_offload", 4)]:
        output = xtts.train(path, f"deepspeed={deepspeed}", f"phases.3.steps={steps}", ranks=ranks).output
        assert ("resuming from" in output) == (ranks != 2)
    expected = plain_loop(*recipe_of(path))
    assert_matches_plain_loop(tmp_path / "run", expected, loss_tolerance=1e-4, update_tolerance=5e-3)


def test_twenty_kills_at_random_moments(tmp_path, dataset):
    keys = {"phases": [{"name": name, "steps": 12} for name in xtts.PHASES], "save": {"every": 2, "keep": 2}}
    xtts.train(xtts.write_config(tmp_path / "unbroken", dataset, **keys), ranks=2)
    path = xtts.write_config(tmp_path, dataset, **keys)
    run_dir = tmp_path / "run"
    generator = random.Random(0)

    drafts_left = 0
    for kill in range(20):
        with start_ranks(2, run.main, ["--config", str(path)]) as started:
            wait_until(lambda: "steps planned" in started.output.read_text())
            if kill % 4:  # Else it dies while it builds its engines or fills the cache.
                goal = 2 * kill + 2
                wait_until(lambda goal=goal: max(saved_steps(run_dir), default=0) >= goal)
            if kill % 2:
                wait_until(lambda: (run_dir / f".step-{saved_steps(run_dir)[-1] + 2}.partial").exists())
            time.sleep(generator.uniform(0, 0.02 if kill % 2 else 0.2))
            started.processes[victim := generator.randrange(2)].kill()
            outcome = started.finish()
        assert f"rank {victim} has died" in outcome.output, outcome.output
        assert outcome.output.count("warning") == outcome.output.count("sample rate"), "a checkpoint was damaged"
        drafts_left += any(run_dir.glob(".step-*"))
    assert drafts_left >= 3, "too few kills fell inside a save"

    xtts.train(path, ranks=2)
    assert_same_checkpoint(newest_checkpoint(run_dir), newest_checkpoint(tmp_path / "unbroken/run"))
    assert values(run_dir, "loss") == values(tmp_path / "unbroken/run", "loss")


def test_a_clip_that_vanishes_is_named_and_its_steps_are_skipped(tmp_path, dataset):
    copy = shutil.copytree(dataset, tmp_path / "data")
    path = xtts.write_config(tmp_path, copy, phases=[{"name": "codec", "steps": 40}], batch={"clips": 2})
    with start_ranks(2, run.main, ["--config", str(path)]) as started:
        wait_until(lambda: "steps planned" in started.output.read_text())
        (copy / "wavs/0.wav").unlink()
        outcome = started.finish()
    assert outcome.statuses == [0, 0], outcome.output
    skipped = [line["step"] for line in metrics(tmp_path / "run") if line.get("skipped")]
    assert 0 < len(skipped) < 15
    assert all(f"step {step} was skipped: cannot read {copy}/wavs/0.wav" in outcome.output for step in skipped)
    assert saved_steps(tmp_path / "run") == [40]


def test_a_full_disk(tmp_path):
    """Run the test in a mount namespace of its own, where it may mount a small disk."""
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "mount", "-t", "tmpfs", "none", tmp_path]).returncode:
        pytest.skip("needs user namespaces")
    script = [sys.executable, "-m", "tests.cluster.on_a_small_disk", tmp_path]
    done = subprocess.run([*private, *script], cwd=CHECKOUT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_rank_gives_one_error_and_status_1(tmp_path, dataset, ranks):
    path = xtts.write_config(tmp_path, dataset, phases=[{"name": "codec", "steps": 100_000}])
    with started("dstts", "train", "--config", path, "--ranks", ranks, log=tmp_path / "log") as process:
        wait_until(lambda: (metrics := tmp_path / "run/metrics.jsonl").exists() and metrics.stat().st_size)
        children = psutil.Process(process.pid).children()[0].children()
        next(child for child in children if child.environ().get("RANK") == str(ranks - 1)).kill()
        assert process.wait(120) == 1
    (error,) = (line for line in (tmp_path / "log").read_text().splitlines() if line.startswith("error"))
    assert f"rank {ranks - 1} has died" in error
