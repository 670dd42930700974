"""Test the diagnoses of `dstts doctor` on descriptions of machines that are not available here."""

import pytest

from dstts.tools import machine as inspection
from dstts.tools.doctor import diagnose_cluster, diagnose_machine
from dstts.tools.machine import Broken, Gpu, inspect_machine
from tests.support.commands import command

CU130 = {"cuda": "13.0", "architectures": ["sm_75", "sm_80", "sm_90", "sm_100", "compute_120"]}
CU126 = {"cuda": "12.6", "architectures": ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]}
CARDS = {"GTX 1080": (6, 1), "V100": (7, 0), "T4": (7, 5), "A100": (8, 0), "RTX 5090": (12, 0)}
GTX_1080, V100, T4, A100, RTX_5090 = (Gpu(name=name, capability=each, gigabytes=16) for name, each in CARDS.items())


@pytest.fixture(scope="module")
def machine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspection, "_IMPORTS", {})  # They take long, and the doctor's own run tries them all.
        here = inspect_machine().model_copy(update={"gpus_are_hidden": False})

    def machine(torch=None, **facts):
        versions = here.versions | ({"torch": torch} if torch else {})
        return here.model_copy(update=CU130 | {"gpus": [], "driver_sees": [], "versions": versions} | facts)

    return machine


def problems(findings):
    return [finding.text for finding in findings if finding.level == "problem"]


def test_a_card_that_the_wheel_lacks_is_told_which_wheel_has_it(machine):
    findings = list(diagnose_machine(machine(gpus=[V100, T4, A100])))
    (problem,) = problems(findings)
    assert "V100" in problem
    assert "whl/cu126" in problem
    assert [finding.text[-4:] for finding in findings if "trains in" in finding.text] == ["fp16", "bf16"]
    assert not problems(diagnose_machine(machine(gpus=[V100], architectures=["sm_50", "sm_70", "sm_90"])))


def test_a_gtx_10_card_trains_in_fp32_and_takes_the_others_with_it(machine):
    _, *cards, together = map(str, diagnose_machine(machine(gpus=[A100, GTX_1080], **CU126)))
    assert [card[-4:] for card in cards] == ["bf16", "fp32"]
    assert together.startswith("warning together the GPUs train in fp32, the best that the GTX 1080 has")
    alike_in_precision = {"a": machine(gpus=[V100]), "b": machine(gpus=[T4])}
    assert not list(diagnose_cluster(alike_in_precision, {"a": 1, "b": 1}))


def test_a_card_may_be_too_new_unless_the_wheel_has_source_for_it(machine):
    (problem,) = problems(diagnose_machine(machine(gpus=[RTX_5090], **CU126)))
    assert "too new for this torch, whose build for CUDA 12.6 has no kernels for it" in problem
    assert not problems(diagnose_machine(machine(gpus=[RTX_5090], architectures=["sm_90", "compute_90"])))


@pytest.mark.parametrize(
    ("torch", "torchaudio"), [("2.8.0+cu128", "torchaudio==2.8.0"), ("2.14.1", "'torchaudio>=2.11'")]
)
def test_the_advice_fits_the_torch_that_is_installed(machine, torch, torchaudio):
    broken = {"torchaudio": Broken(error="undefined symbol", needed_by=["torchaudio", "the run"])}
    *_, library, card = problems(diagnose_machine(machine(torch, gpus=[GTX_1080], broken=broken, cuda="12.8")))
    assert "torchaudio does not load: undefined symbol. That breaks the run." in library
    assert library.endswith(f"{torchaudio} --index-url https://download.pytorch.org/whl/cu128")
    assert f"torch=={torch.partition('+')[0]} {torchaudio} --index-url" in card


def test_gpus_that_torch_cannot_see_are_a_problem(machine):
    assert "driver is too old" in problems(diagnose_machine(machine(driver_sees=["A100, 470.1"])))[0]
    assert "CPU build" in problems(diagnose_machine(machine(driver_sees=["A100, 580.1"], cuda=None)))[0]
    assert not problems(diagnose_machine(machine(driver_sees=["A100, 470.1"], gpus_are_hidden=True)))


def test_versions_must_fit_dstts_and_each_other(machine):
    odd = machine(versions=machine().versions | {"deepspeed": "0.9.0"}, gpus=[A100])
    assert "deepspeed is 0.9.0" in problems(diagnose_machine(odd))[0]
    hosts = {"a": machine(gpus=[A100]), "b": odd, "c": machine(gpus=[A100])}
    versions, slots = problems(diagnose_cluster(hosts, {"a": 1, "b": 1, "c": 2}))
    assert "b has 0.9.0" in versions
    assert "c has 2 slots in the hostfile, but 1 GPU" in slots


def test_a_torch_that_does_not_load_is_a_finding(tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libcudart.so is missing')")
    output = command("python", "-m", "dstts", "doctor", cwd=tmp_path, status=1)
    assert "problem torch does not load: " in output
    assert "libcudart.so is missing" in output


def test_a_library_that_crashes_python_is_a_finding(tmp_path):
    (tmp_path / "torch.py").write_text("import os; os._exit(139)")
    output = command("python", "-m", "dstts", "doctor", cwd=tmp_path, status=1)
    assert "problem Python crashed with status 139 at torch" in output


@pytest.mark.slow
def test_a_torchvision_that_was_built_for_another_torch_is_named_once_with_all_that_it_breaks(tmp_path):
    """Test the situation on Colab after pip has replaced torch."""
    (tmp_path / "torchvision-0.26.0.dist-info").mkdir()
    (tmp_path / "torchvision-0.26.0.dist-info/METADATA").write_text("Name: torchvision\nVersion: 0.26.0\n")
    (tmp_path / "torchvision.py").write_text("import torch\ntorch.library.register_fake('torchvision::nms', print)")
    output = command("python", "-m", "dstts", "doctor", cwd=tmp_path, status=1)
    (problem,) = (line for line in output.splitlines() if line.startswith("problem"))
    assert "torchvision does not load: operator torchvision::nms does not exist." in problem
    assert all(part in problem for part in ("WavLM", "Whisper", "pip uninstall torchvision"))
