"""Test a machine whose GPUs torch cannot use, and the kernels that would need a compiler."""

import os

import pytest
import torch

import dstts
from dstts.cli import app
from dstts.devices import choose_device, count_gpus
from dstts.errors import UserError
from dstts.run import main
from dstts.trainer.cluster.placement import Placement, own_device
from tests.support import xtts
from tests.support.commands import command
from tests.support.ranks import run_ranks

REMEDY = "driver is too old for CUDA 13.0.*Update the driver.*whl/cu126"


def install_old_driver(patch):
    """Make torch act as it does with a driver that is too old: it counts the visible GPUs, but cannot use them."""
    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    patch.delenv("DS_ACCELERATOR", raising=False)
    patch.setattr(torch.version, "cuda", "13.0")
    patch.setattr(torch.cuda, "is_available", lambda: False)
    patch.setattr(torch.cuda, "device_count", lambda: 0 if os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1") else 2)


@pytest.fixture
def old_driver(monkeypatch, tmp_path):
    install_old_driver(monkeypatch)
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho 'NVIDIA A100, 535.1'\n")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("arguments", ["train --config run.yaml", "train --config run.yaml --ranks 1", "bench"])
def test_an_old_driver_stops_a_command_with_the_doctors_remedy(old_driver, tmp_path, dataset, arguments):
    xtts.write_config(tmp_path, dataset)
    with pytest.raises(UserError, match=REMEDY):
        app(arguments.split(), standalone_mode=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["nvidia-smi", "run.yaml"]


def train_with_old_driver(path):
    install_old_driver(pytest.MonkeyPatch())
    os.environ["LOCAL_SIZE"] = "2"
    main(["--config", str(path)])


def test_an_old_driver_stops_the_ranks_of_another_launcher(tmp_path, dataset):
    outcome = run_ranks(2, train_with_old_driver, xtts.write_config(tmp_path, dataset), check=False)
    assert outcome.statuses == [2, 2]
    assert "Update the driver" in outcome.errors()[0]
    assert "DS_ACCELERATOR=cpu" in outcome.errors()[0]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("device", [None, "cuda"])
def test_an_old_driver_stops_inference_unless_the_cpu_is_asked_for(old_driver, tmp_path, device):
    with pytest.raises(UserError, match=REMEDY):
        dstts.load(tmp_path, device=device)
    assert choose_device("cpu").type == "cpu"


@pytest.mark.parametrize("hiding", ["", "-1"])
def test_gpus_that_are_hidden_on_purpose_leave_the_cpu(old_driver, monkeypatch, hiding):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hiding)
    assert choose_device(None).type == own_device(Placement()).type == "cpu"


def test_deepspeeds_own_switch_selects_the_cpu(old_driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")  # as its launcher sets it
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    assert own_device(Placement()).type == "cpu"


def test_a_cpu_build_of_torch_does_not_pass_over_the_gpus(old_driver, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(UserError, match="CPU build"):
        count_gpus()


PROBE = """
import os
del os.environ["TORCH_DISABLE_NATIVE_JIT"]
{imports}
from dstts.devices import choose_device
def show():
    table = torch._C._dispatch_dump("aten::bmm").splitlines()
    print("python kernel:", any(line.startswith("CUDA:") and ".py" in line for line in table))
show()
choose_device("cpu")
show()
"""


@pytest.mark.skipif(
    not (torch.version.cuda and hasattr(torch.backends, "python_native")), reason="this torch has no Triton operators"
)
@pytest.mark.parametrize(("imports", "on_import"), [("import dstts, torch", False), ("import torch, dstts", True)])
def test_cuda_bmm_is_not_dispatched_to_triton_whichever_is_imported_first(imports, on_import):
    output = command("python", "-c", PROBE.format(imports=imports))
    assert output.splitlines() == [f"python kernel: {on_import}", "python kernel: False"]
