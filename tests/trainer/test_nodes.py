"""Test training on nodes that do not share a disk."""

import shutil

import pytest

from dstts.api.plain_loop import plain_loop
from dstts.api.testing import assert_matches_plain_loop
from dstts.run import _config_without_paths
from dstts.storage.checkpoint import newest_checkpoint
from dstts.trainer.cluster import transfer
from tests.support import toy
from tests.support.ranks import run_ranks
from tests.support.results import assert_same_checkpoint
from tests.support.toy_run import Fault, train


def configs(folder, names, phases=None, **keys):
    return [toy.config(folder / name, phases, **keys) for name in names]


def train_in_small_chunks(*arguments):
    transfer.CHUNK_BYTES = 4000
    train(*arguments)


def test_unequal_nodes_each_hold_everything_and_a_new_or_lagging_node_gets_a_copy(tmp_path):
    stopped = run_ranks(
        [2, 1], train, configs(tmp_path, "ab", deepspeed="zero3"), Fault("SIGTERM", (5,), 2), check=False
    )
    assert stopped.output.count("Step 5 is saved") == 2  # once on each node
    assert_same_checkpoint(newest_checkpoint(tmp_path / "a"), newest_checkpoint(tmp_path / "b"))

    shutil.rmtree(tmp_path / "a/step-5")
    outcome = run_ranks([1, 1, 1], train_in_small_chunks, configs(tmp_path, "cab"))
    assert "copying step 5 from node 2" in outcome.output
    config = toy.config("unused")
    expected = plain_loop(config, toy.recipe(config), toy.CORPUS)
    for name in "abc":
        assert_matches_plain_loop(tmp_path / name, expected, loss_tolerance=1e-5, update_tolerance=1e-4)
        assert transfer.listing(tmp_path / name / "step-9") == transfer.listing(tmp_path / "a/step-9")
        assert len(list((tmp_path / name).glob("step-9/front/*/*optim_states.pt"))) == 3


@pytest.mark.parametrize(
    "other", [{"seed": 1, "phases": [{"steps": 1}]}, {"phases": [{"steps": 2, "batch": {"clips": 1}}]}]
)
def test_nodes_that_hold_different_runs_are_refused(tmp_path, other):
    run_ranks(1, train, configs(tmp_path, "a", [{"steps": 2}]))
    run_ranks(1, train, configs(tmp_path, "b", **other))
    outcome = run_ranks([1, 1], train, configs(tmp_path, "ab"), check=False)
    assert outcome.statuses == [2, 2]
    assert "hold different runs" in outcome.errors()[0]


def test_when_a_node_is_lost_each_of_the_others_says_which(tmp_path):
    outcome = run_ranks([1, 2], train, configs(tmp_path, "ab"), Fault("SIGKILL", (2,), rank=1), check=False)
    assert [message.split(" (")[0] for message in outcome.errors()] == ["error: rank 1 on node 1"] * 2


def test_nodes_may_differ_in_a_familys_paths_but_not_in_a_setting_of_the_same_name(tmp_path):
    def compared(base, pitch, path):
        model = {"base": base, "pitch": pitch, "pretrained": {"pitch": path}}
        return _config_without_paths(toy.config(tmp_path, family="styletts2", model=model))

    assert compared("/a", "jdc", "/a/f0") == compared("some/hub-id", "jdc", "/b/f0")
    assert compared("/a", "jdc", "/a/f0") != compared("/a", "yin", "/a/f0")
