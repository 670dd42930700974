"""Test that a user's mistake on several ranks gives one message and no traceback, before any model is built."""

import os
import re
import shutil

import pytest

from dstts import run
from dstts.storage.run_lock import owning
from tests.support import xtts
from tests.support.ranks import run_ranks
from tests.support.results import metrics


def refusal(path, *overrides):
    outcome = xtts.train(path, *overrides, ranks=2, check=False)
    assert outcome.statuses == [2, 2], outcome.output
    assert "Traceback" not in outcome.output
    assert "steps planned" not in outcome.output
    (message,) = (line for line in outcome.output.splitlines() if line.startswith("error: "))
    return message


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sed=1", "Did you mean 'seed'?"),
        ("--verbose", "unrecognized arguments: --verbose"),
        ("data.train={folder}/gone", "there is no dataset at"),
        ("run_dir={folder}/run.yaml/run", "cannot write to"),
        ("phases.joint.freeze=[gpt.txt_head]", "'gpt.txt_head' matches no parameter"),
        ("phases.codec.freeze=[codec]", "leaves nothing for the codec phase to train"),
        ("batch.shares=[1, 1, 2]", "batch.shares has 3"),
        ("start_from={folder}", "start_from: "),
        ("model.slm.name={folder}", "model.slm.name: cannot load"),
        ("model.gpt.code_positions=8", "fits the model. Line 2: it lasts 0.90 s"),
        ("deepspeed={folder}/bad.json", "its config is refused at 'overlap_com'"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, dataset, override, message):
    (tmp_path / "bad.json").write_text('{"zero_optimization": {"stage": 2, "overlap_com": true}}')
    assert message in refusal(xtts.write_config(tmp_path, dataset), override.format(folder=tmp_path))


def with_the_nodes_own(arguments):
    run.main(arguments[int(os.environ["CROSS_RANK"])])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "the config of node 1 .* is not that of node 0 .*: seed was 0 and is now 1"),
        ("data.train={copy}", "the dataset of node 1 .* is not that of node 0"),
    ],
)
def test_nodes_must_agree(tmp_path, dataset, override, message):
    listing = shutil.copytree(dataset, tmp_path / "data") / "metadata.csv"
    listing.write_text(listing.read_text().replace("blue", "gold"))
    same = ["--config", str(xtts.write_config(tmp_path, dataset))]
    outcome = run_ranks([1, 1], with_the_nodes_own, [same, [*same, override.format(copy=listing.parent)]], check=False)
    assert outcome.statuses == [2, 2], outcome.output
    assert re.search(message, outcome.errors()[0])


def test_two_runs_cannot_share_a_folder(tmp_path, dataset):
    (tmp_path / "run").mkdir()
    with owning(tmp_path / "run"):
        assert "another run is using" in refusal(xtts.write_config(tmp_path, dataset))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("model.gpt.heads=2", "model.gpt.heads was 4 and is now 2"),
    ],
)
def test_resuming_as_another_run_is_refused_and_changes_nothing(tmp_path, trained_run, override, message):
    run_dir = shutil.copytree(trained_run, tmp_path / "run")
    assert message in refusal(run_dir / "config.yaml", f"run_dir={run_dir}", override)
    assert (run_dir / "config.yaml").read_text() == (trained_run / "config.yaml").read_text()
    assert metrics(run_dir) == metrics(trained_run)


def test_rows_that_are_left_out_are_reported(tmp_path, dataset):
    copy = shutil.copytree(dataset, tmp_path / "data")
    with (copy / "metadata.csv").open("a") as listing:
        listing.write("wavs/gone.wav|red|ann\n")
    outcome = xtts.train(xtts.write_config(tmp_path, copy, phases=[{"name": "codec", "steps": 1}]), ranks=2)
    assert outcome.output.count("warning: 1 row(s) are left out") == 1
    assert "line 12 (wavs/gone.wav)" in (tmp_path / "run/rejected.txt").read_text()
