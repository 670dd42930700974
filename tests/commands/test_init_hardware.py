"""Test that `dstts init` writes the settings that `dstts plan` recommends."""

import json
import re
import warnings
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch
import yaml

from dstts.api.family import InitOptions
from dstts.api.registry import family_named
from dstts.cli import app
from dstts.errors import UserError
from dstts.tools import init as init_module
from dstts.tools.plan import Hardware, make_plan, make_recommendation
from dstts.tools.plan.budget import GB
from tests.support import llm

KEYS = ("deepspeed", "activation_checkpointing")


@pytest.fixture(autouse=True)
def orpheus(tmp_path, monkeypatch):
    """Write Orpheus 3B's config without weights, and with only 4 of its 28 layers, so that tracing is fast."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("DS_ACCELERATOR", raising=False)
    install_gpus(monkeypatch, [])
    (tmp_path / "base").mkdir()
    (tmp_path / "base/config.json").write_text(json.dumps(llm.ORPHEUS_3B | {"num_hidden_layers": 4}))


def install_gpus(monkeypatch, gigabytes, capability=(8, 0), host_gigabytes=512):
    gpus = [SimpleNamespace(total_memory=each * GB, major=capability[0], minor=capability[1]) for each in gigabytes]
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("planning has used a GPU"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(torch.cuda, "device_count", gpus.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", gpus.__getitem__)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1024 * GB))
    monkeypatch.setattr("dstts.tools.plan.hardware.free_in_cgroups", lambda: [host_gigabytes * GB])


@pytest.fixture
def init(tmp_path, dataset):
    def init(arguments):
        """Return the config's tree, and the warnings."""
        (tmp_path / "run.yaml").unlink(missing_ok=True)
        with warnings.catch_warnings(record=True, action="always") as told:
            app(["init", "--base", "base", "--data", str(dataset), *arguments.split()], standalone_mode=False)
        return yaml.safe_load((tmp_path / "run.yaml").read_text()), "\n".join(str(each.message) for each in told)

    return init


def recommended(capsys, arguments):
    capsys.readouterr()
    app(["plan", "--config", "run.yaml", "--json", *arguments.split()], standalone_mode=False)
    setting = json.loads(capsys.readouterr().out)["recommended"]
    return tuple(setting[key] for key in KEYS)


@pytest.mark.parametrize(
    ("hardware", "flags", "expected"),
    [
        ("--gpus 1 --gpu-memory 24", "--lora", ("zero2", False)),
        ("--gpus 1 --gpu-memory 14", "", ("zero2_offload", True)),
        ("--gpus 8 --gpu-memory 24", "", ("zero2", False)),
    ],
)
def test_init_and_plan_agree_and_only_the_setting_depends_on_the_hardware(init, capsys, hardware, flags, expected):
    without_gpu, _ = init(flags)
    tree, _ = init(f"{hardware} {flags}")
    assert tuple(tree.pop(key) for key in KEYS) == expected == recommended(capsys, hardware)
    assert tree == without_gpu


def test_both_default_to_this_machine_and_its_smallest_gpu(init, capsys, monkeypatch):
    install_gpus(monkeypatch, [80, 11], capability=(7, 5))
    hardware = Hardware.described(None, None)
    assert (hardware.ranks, hardware.gigabytes, hardware.auto_precision) == (2, 11, "fp16")
    tree, _ = init("")
    assert tuple(tree[key] for key in KEYS) == ("zero2_offload", True) == recommended(capsys, "")


def test_if_nothing_fits_each_remedy_does(init, monkeypatch, tmp_path):
    install_gpus(monkeypatch, [12], host_gigabytes=12)  # Offloading would fit the GPU, but not the host.
    _, told = init("")
    assert "No setting fits 1 GPU(s) with 12 GB" in told
    assert "--lora" in told
    assert "GB of host memory for each GPU" in told
    overrides = re.search(r"model\.lora\.rank=16 deepspeed=zero2 \S+", told)[0].split()
    assert make_recommendation(tmp_path / "run.yaml", overrides, Hardware.described(None, None)).fits

    _, told = init("--gpus 1 --gpu-memory 2")
    enough = int(re.search(r"--gpu-memory (\d+)", told)[1])
    fits = [make_recommendation(tmp_path / "run.yaml", [], Hardware(1, size)).fits for size in (enough - 1, enough)]
    assert fits == [False, True]


def test_without_a_gpu_nothing_is_planned_and_a_count_needs_its_memory(init, monkeypatch):
    monkeypatch.setattr(init_module, "make_recommendation", None)
    tree, told = init("")
    assert not tree.keys() & set(KEYS)
    assert "planned" not in told
    with pytest.raises(UserError, match="--gpu-memory"):
        init("--gpus 2")


def test_a_familys_own_setting_is_replaced(monkeypatch, tmp_path, dataset):
    family = family_named("llm")
    keys = "deepspeed: zero3\nactivation_checkpointing: true\n"

    def as_text(options, clips):
        """Return the config as YAML text, as a third-party family may."""
        return keys + "\n".join(["family: llm", "model: {base: base}", *options.data_and_folder()])

    other = replace(family, first_config=as_text)
    monkeypatch.setattr(init_module, "family_named", lambda name: other)
    options = InitOptions("base", [dataset], "en", tmp_path / "run")
    init_module.write_first_config("llm", options, tmp_path / "run.yaml", gpu_memory=80)
    plan = make_plan(tmp_path / "run.yaml", [], Hardware(1, 80))
    assert plan.configured == plan.recommended
    assert "zero3" not in (tmp_path / "run.yaml").read_text()
