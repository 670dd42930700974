"""Test how a launcher's environment variables, or a hostfile, determine the ranks and their devices."""

from types import SimpleNamespace

import pytest
import torch
from torch.distributed import HashStore

from dstts.errors import UserError
from dstts.trainer.cluster.hostfile import read_hostfile
from dstts.trainer.cluster.launcher import choose_devices
from dstts.trainer.cluster.placement import Placement, claim_device, first_host, own_device
from dstts.trainer.cluster.rendezvous import join
from tests.support.ranks import free_port

BATCH_SCRIPT = {"SLURM_JOB_ID": "123456", "SLURM_NTASKS": "16", "SLURM_PROCID": "0", "SLURM_NODEID": "0"}
STEP = {"SLURM_STEP_NUM_TASKS": "16", "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NODELIST": "gpu[07-08]"}


def test_srun_places_a_rank_and_a_batch_script_alone_is_one_process():
    task = BATCH_SCRIPT | STEP | {"SLURM_PROCID": "11", "SLURM_LOCALID": "3", "SLURM_NODEID": "1"}
    assert Placement.read(task) == Placement(11, 16, 3, 8, 1, "gpu07", 23456)
    assert Placement.read(BATCH_SCRIPT) == Placement()


def gpus_taken(monkeypatch, views, **variables):
    """Simulate Slurm tasks that each see only the GPUs of their view, numbered from 0."""
    store = HashStore()
    taken = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    for task, view in enumerate(views):
        cards = [SimpleNamespace(uuid=name) for name in view]
        monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device, cards=cards: cards[device.index])
        place = Placement.read(
            BATCH_SCRIPT | STEP | variables | {"SLURM_PROCID": f"{task}", "SLURM_LOCALID": f"{task}"}
        )
        claim_device(place, store)
        taken.append(view[own_device(place).index])
    return "".join(taken)


@pytest.mark.parametrize(
    ("views", "variables"),
    [
        (["abcd"] * 4, {}),  # --gpus-per-node
        (["abcd"] * 4, {"SLURM_GPUS_PER_TASK": "1"}),  # with --gpu-bind=none
        (["a", "b", "c", "d"], {"SLURM_GPUS_PER_TASK": "1"}),
        (["a", "b", "c", "d"], {}),  # --ntasks-per-gpu=1
        (["ab", "ab", "cd", "cd"], {}),  # --gpu-bind=closest
    ],
)
def test_each_task_gets_its_own_gpu_however_slurm_binds_them(monkeypatch, views, variables):
    assert gpus_taken(monkeypatch, views, **variables) == "abcd"


@pytest.mark.parametrize("views", [["ab"] * 3, ["a", "b", "b"]])
def test_two_ranks_cannot_share_a_gpu(monkeypatch, views):
    with pytest.raises(UserError, match="rank 2 has no GPU of its own"):
        gpus_taken(monkeypatch, views)


def test_a_launcher_inside_a_slurm_step_wins():
    ranked = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1", "MASTER_ADDR": "localhost", "MASTER_PORT": "9"}
    assert Placement.read(BATCH_SCRIPT | STEP | ranked) == Placement(1, 2, 1, address="localhost", port=9)


@pytest.mark.parametrize(
    ("hosts", "first"), [("a", "a"), ("a-1,b", "a-1"), ("n[08-11,14],m[1-2]", "n08"), ("r[1,3]n[02-04]", "r1n02")]
)
def test_slurms_host_lists(hosts, first):
    assert first_host(hosts) == first


def test_half_an_environment_is_named():
    with pytest.raises(UserError, match="has no WORLD_SIZE"):
        Placement.read({"RANK": "0"})


def test_ranks_that_never_join_are_named():
    with pytest.raises(UserError, match="rank 1, 2 did not join"):
        join(Placement(size=3, port=free_port()), patience=0.5)


@pytest.mark.parametrize(
    ("visible", "count", "ranks", "devices"),
    [
        (None, 2, None, ["0", "1"]),
        ("1, 2, 3", 3, 2, ["1", "2"]),
        ("GPU-5f2a, GPU-77c0", 2, None, ["GPU-5f2a", "GPU-77c0"]),
        ("3,-1,0", 1, None, ["3"]),  # CUDA stops at an entry that it does not know.
        ("", 0, 2, ["-1", "-1"]),
    ],
)
def test_ranks_get_the_visible_devices(visible, count, ranks, devices):
    assert choose_devices(visible, count, ranks) == devices


def test_more_ranks_than_gpus_are_refused():
    with pytest.raises(UserError, match="2 GPU"):
        choose_devices("0,1", 2, 3)


@pytest.mark.parametrize(
    "content",
    [
        b"a-1 slots=8\nme@b.lan slots=2",
        "# mine\r\n\r\n  a-1\tSlots = 8  # big\r\nme@b.lan\u00a0slots=2 max_slots=4\r\n".encode("utf-16"),
        "\ufeffHost;Slots\na-1;8;\n;;\nme@b.lan;2;\n".encode(),
    ],
)
def test_a_hostfile_may_be_saved_any_way(tmp_path, content):
    (tmp_path / "hostfile").write_bytes(content)
    assert list(read_hostfile(tmp_path / "hostfile").items()) == [("a-1", 8), ("me@b.lan", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a slots=1\nb\n", "line 2: cannot understand 'b'"),
        ("-oProxyCommand=x slots=1", "line 1: cannot understand"),
        ("a slots=1\nA slots=2", "line 2: A is listed twice"),
        ("a slots=0", "has no slots"),
        ("# a slots=1", "lists no host"),
    ],
)
def test_a_bad_hostfile_is_named(tmp_path, text, message):
    (tmp_path / "hostfile").write_text(text)
    with pytest.raises(UserError, match=message):
        read_hostfile(tmp_path / "hostfile")
