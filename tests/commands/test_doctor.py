"""What the doctor makes of machines that are not at hand."""

import pytest

from dstts.tools.doctor import Gpu, diagnose_cluster, diagnose_machine, inspect_machine
from tests.support.commands import command

CU130 = {"cuda": "13.0", "architectures": ["sm_75", "sm_80", "sm_90", "sm_100", "compute_120"]}
V100, T4, A100 = (
    Gpu(name=name, capability=capability, gigabytes=16)
    for name, capability in [("V100", (7, 0)), ("T4", (7, 5)), ("A100", (8, 0))]
)


@pytest.fixture(scope="module")
def machine():
    here = inspect_machine()
    return lambda **facts: here.model_copy(update=CU130 | {"gpus": [], "driver_sees": []} | facts)


def problems(findings):
    return [finding.text for finding in findings if finding.level == "problem"]


def test_a_card_that_the_wheel_lacks_is_told_which_wheel_has_it(machine):
    findings = list(diagnose_machine(machine(gpus=[V100, T4, A100])))
    (problem,) = problems(findings)
    assert "V100" in problem
    assert "whl/cu126" in problem
    assert [finding.text[-4:] for finding in findings if "trains in" in finding.text] == ["fp16", "bf16"]
    assert not problems(diagnose_machine(machine(gpus=[V100], architectures=["sm_50", "sm_70", "sm_90"])))


def test_gpus_that_torch_cannot_see_are_a_problem(machine):
    assert "driver is too old" in problems(diagnose_machine(machine(driver_sees=["A100, 470.1"])))[0]
    assert "CPU build" in problems(diagnose_machine(machine(driver_sees=["A100, 580.1"], cuda=None)))[0]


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
