"""Test that after any fault on one rank, all ranks act together, one message appears, and no checkpoint is lost."""

import json
import re
import shutil
import signal

import pytest

from dstts.storage.checkpoint import Checkpoint, newest_checkpoint, saved_steps
from dstts.trainer.sampler import ClipStream, assign_micro_batches
from tests.support import toy
from tests.support.ranks import run_ranks
from tests.support.results import assert_same_checkpoint, metrics, values
from tests.support.toy_run import Fault, train

PHASES = [{"steps": 9}]
WORKERS = {"train": "unused", "workers": 2}


def config(run_dir, phases=PHASES, **keys):
    return toy.config(run_dir, phases, **{"save": {"every": 2, "keep": 2, "deepspeed": "never"}} | keys)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("unbroken")
    run_ranks(2, train, config(run_dir))
    return run_dir


def assert_resumes_to(unbroken, run_dir):
    outcome = run_ranks(2, train, config(run_dir, data=WORKERS))
    assert_same_checkpoint(newest_checkpoint(run_dir), newest_checkpoint(unbroken))
    assert values(run_dir, "loss") == values(unbroken, "loss")
    return outcome


def test_a_nan_on_one_rank_names_its_term_and_that_ranks_clips(tmp_path):
    outcome = run_ranks(2, train, config(tmp_path), Fault("nan", (3,), rank=1))

    clips = ClipStream(toy.CORPUS.seconds[:11], seed=0).batch(10, config(tmp_path).batch)
    _, (hand,) = assign_micro_batches([toy.CORPUS.seconds[clip] for clip in clips], 0, 2, 99)
    (warning,) = (line for line in outcome.output.splitlines() if line.startswith("warning"))
    assert "step 3 was skipped: the hidden loss was not finite" in warning
    assert set(re.findall(r"clip-(\d+)", warning)) == {str(clips[slot]) for slot in hand.slots}
    assert [line["step"] for line in metrics(tmp_path) if line.get("skipped")] == [3]
    assert all(tensor.isfinite().all() for tensor in newest_checkpoint(tmp_path).weights("front").values())


def test_nans_in_a_row_end_the_run_and_prune_nothing(tmp_path):
    outcome = run_ranks(2, train, config(tmp_path), Fault("nan", tuple(range(5, 10))), check=False)
    assert outcome.statuses == [2, 2]
    (message,) = outcome.errors()
    assert "That makes 5 in a row" in message
    assert saved_steps(tmp_path) == [2, 4, 6, 8]
    assert Checkpoint.open(tmp_path / "step-8").manifest.files == Checkpoint.open(tmp_path / "step-4").manifest.files


def test_audio_that_stays_unreadable_ends_the_run_where_it_can_go_on_as_if_nothing_had_happened(tmp_path, unbroken):
    rarely = config(tmp_path, save={"every": 99, "deepspeed": "never"}, data=WORKERS)
    outcome = run_ranks(2, train, rarely, Fault("unreadable", tuple(range(4, 9)), rank=1), check=False)
    assert outcome.statuses == [2, 2]
    assert outcome.output.count("was skipped: cannot read a.wav") == 5
    assert saved_steps(tmp_path) == [3]
    assert_resumes_to(unbroken, tmp_path)


def test_an_evaluation_that_cannot_read_its_audio_costs_no_checkpoint(tmp_path, unbroken):
    outcome = run_ranks(2, train, config(tmp_path), Fault("unreadable", ("held-out 0",), rank=1))
    assert "the evaluation at step 9 was left out: cannot read a.wav" in outcome.output
    assert_same_checkpoint(newest_checkpoint(tmp_path), newest_checkpoint(unbroken))


@pytest.mark.parametrize(
    ("kind", "rank", "message"),
    [
        ("SIGKILL", 0, "rank 0 has died"),
        ("SIGKILL", 2, "rank 2 has died"),
        ("SIGSTOP", 0, "no progress for 3 s: rank 0 does not answer"),
        ("SIGSTOP", 1, "no progress for 3 s: rank 1 does not answer"),
        ("hang", 1, "no progress for 3 s: rank 1 is stuck in _backward (dstts/trainer/step.py"),
        ("bug", 2, "rank 2 failed: KeyError: 'oops'. The traceback is in {run}/logs/rank-2.log"),
    ],
)
def test_a_rank_that_dies_or_sticks_ends_the_job_and_is_named(tmp_path, kind, rank, message):
    impatient = config(tmp_path, timeouts={"step": 3}, data=WORKERS)
    outcome = run_ranks(3, train, impatient, Fault(kind, (3,), rank), check=False)
    own = {"SIGKILL": -signal.SIGKILL, "SIGSTOP": None}.get(kind, 1)
    assert outcome.statuses == [own if each == rank else 1 for each in range(3)], outcome.output
    (shown,) = outcome.errors()
    assert message.format(run=tmp_path) in shown
    assert "Traceback" not in outcome.output
    assert kind != "bug" or "Traceback" in (tmp_path / "logs/rank-2.log").read_text()


@pytest.mark.parametrize(("name", "rank"), [("SIGTERM", 1), ("SIGINT", 0), ("SIGUSR1", 1)])
def test_a_signal_to_one_rank_saves_at_the_next_step(tmp_path, unbroken, name, rank):
    outcome = run_ranks(2, train, config(tmp_path, data=WORKERS), Fault(name, (3,), rank), check=False)
    assert outcome.statuses == [128 + signal.Signals[name]] * 2
    assert outcome.output.count(f"stopped by {name}. Step 3 is saved.") == 1
    assert_resumes_to(unbroken, tmp_path)


def test_a_signal_before_the_first_step_ends_the_job_at_once(tmp_path):
    long_trial = config(tmp_path, PHASES * 50, trial=True)
    outcome = run_ranks(2, train, long_trial, Fault("SIGTERM", ("trial",), rank=1), check=False)
    assert outcome.statuses == [143, 143]
    assert outcome.output.count("stopped by SIGTERM. Nothing is lost.") == 1
    assert "phase 50" not in outcome.output


def test_a_request_to_stop_is_honoured_once(tmp_path, unbroken):
    outcome = run_ranks(2, train, config(tmp_path), Fault("touch", (3,), path=tmp_path / ".stop"))
    assert "stopped by `dstts stop`. Step 3 is saved." in outcome.output
    assert_resumes_to(unbroken, tmp_path)


def test_a_later_phase_that_runs_out_of_memory_does_so_before_step_1(tmp_path):
    fault = Fault("greed", ("trial",), rank=1, phase=1)
    outcome = run_ranks(2, train, config(tmp_path, PHASES * 2, trial=True), fault, check=False)
    assert outcome.statuses == [2, 2]
    (message,) = outcome.errors()
    assert "rank 1 ran out of memory in the toy phase. Try a batch.micro_seconds below 99, or activation_" in message
    assert "tried toy (phase 1)" in outcome.output
    assert metrics(tmp_path) == []


def test_saves_by_the_clock_leave_no_trace_in_the_result(tmp_path, unbroken):
    run_ranks(2, train, config(tmp_path, save={"every": 99, "minutes": 1e-9, "keep": 99}))
    assert saved_steps(tmp_path) == list(range(1, 10))
    assert_same_checkpoint(newest_checkpoint(tmp_path), newest_checkpoint(unbroken))


def test_the_best_checkpoint_outlives_the_newest_few_and_a_resume(tmp_path):
    save = {"every": 1, "keep": 1, "best": "fit"}
    wild = {"steps": 2, "lr": dict.fromkeys(("front", "bridge", "back", "critic"), 3)}
    for phases in ([{}], [{}, wild]):
        run_ranks(1, train, config(tmp_path, phases, save=save))
    scores = {line["step"]: line["eval/fit"] for line in metrics(tmp_path) if "eval/fit" in line}
    best = min(scores, key=scores.get)
    assert best < 5
    assert saved_steps(tmp_path) == [best, 5]


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip_a_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize(
    ("damage", "file"),
    [
        (truncate, "optimizer/front.exp_avg.safetensors"),
        (flip_a_bit, "weights/back.safetensors"),
        (truncate, "checkpoint.json"),
    ],
)
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(tmp_path, unbroken, damage, file):
    run_dir = shutil.copytree(unbroken, tmp_path / "run")
    damage(run_dir / "step-9" / file)
    output = assert_resumes_to(unbroken, run_dir).output
    assert re.search(rf"warning: \S+step-9/{file}.* the run goes on from step 8", output)
    assert len(list(run_dir.glob("damaged-step-9-*"))) == 1


def test_with_no_sound_checkpoint_or_a_newer_format_the_run_does_not_start_over(tmp_path, unbroken):
    run_dir = shutil.copytree(unbroken, tmp_path / "run")
    for step in (8, 9):
        truncate(run_dir / f"step-{step}/weights/back.safetensors")
    assert "No other checkpoint is sound" in run_ranks(1, train, config(run_dir), check=False).errors()[0]

    (run_dir / "step-9/checkpoint.json").write_text(json.dumps({"format": "dstts-checkpoint", "format_version": 99}))
    assert "Upgrade dstts" in run_ranks(1, train, config(run_dir), check=False).errors()[0]
    assert saved_steps(run_dir) == [8, 9]
    assert metrics(run_dir) == metrics(unbroken)
