"""Test the README's commands for many GPUs by running them on two CPU ranks with a tiny XTTS."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from dstts.tools.export import export_run
from tests.support import xtts
from tests.support.commands import CHECKOUT, TRAIN, command
from tests.support.ranks import free_port
from tests.support.results import metrics

pytestmark = pytest.mark.cluster
QUICK = ["batch.clips=2", "trial=false", "evaluate.speak=false", "report=false"]


def readme_config_and_commands():
    section = (CHECKOUT / "README.md").read_text().split("## Train a large model on many GPUs")[1].split("\n## ")[0]
    config, *blocks = re.findall(r"^```\w*\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    return yaml.safe_load(config), "".join(blocks).splitlines()


def write_tiny_base(folder, dataset):
    phases = [{"name": "codec", "steps": 1}, {"name": "pretrain", "steps": 1}]
    xtts.train(xtts.write_config(folder, dataset, phases=phases))
    export_run(folder / "run", folder / "export")
    return folder / "export"


def test_the_readmes_commands_train_three_phases_resume_from_a_hostfile_and_consolidate(tmp_path, monkeypatch, dataset):
    config, (one_node, write_hostfile, many_nodes, export, consolidate) = readme_config_and_commands()
    last_checkpoint = f"step-{sum(phase['steps'] for phase in config['phases'])}"
    config["model"]["base"] = str(write_tiny_base(tmp_path / "base", dataset))
    for phase in config["phases"]:
        phase["steps"] = 1
    monkeypatch.chdir(tmp_path)
    Path("run.yaml").write_text(yaml.safe_dump(config))
    shutil.copytree(dataset, config["data"]["train"])
    Path("launch").mkdir()
    shutil.copy(TRAIN, "launch")  # The README says that the script works outside the checkout.

    one_node = one_node.replace("--num_gpus 8", f"--num_gpus 2 --master_port {free_port()}")
    assert "2 cpu rank(s)" in command(*shlex.split(one_node), *QUICK)

    # The hostfile gets one loopback host, so that no ssh server is needed. test_ssh.py covers several hosts.
    command("sh", "-c", write_hostfile.replace(r"node-1 slots=8\nnode-2 slots=8", "127.0.0.1 slots=2"))
    without_ssh = f"deepspeed --no_ssh_check --master_addr 127.0.0.1 --master_port {free_port()}"
    output = command(*shlex.split(many_nodes.replace("deepspeed", without_ssh)), *QUICK, "phases.2.steps=2")
    assert "2 cpu rank(s)" in output and "resuming from" in output
    phases = [line["phase"] for line in metrics(Path(config["run_dir"])) if "clips" in line]
    assert phases == ["pretrain", "joint", "slm_adversarial", "slm_adversarial"]

    command(*shlex.split(export))
    command(*shlex.split(consolidate.replace(last_checkpoint, "step-4")))
    whole_model = load_file("my-model/model.safetensors")
    gpt = {name.removeprefix("gpt."): tensor for name, tensor in whole_model.items() if name.startswith("gpt.")}
    torch.testing.assert_close(load_file("gpt-fp32/model.safetensors"), gpt, rtol=0, atol=0)
