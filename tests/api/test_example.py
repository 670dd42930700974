"""The example family, installed by pip beside dstts, as someone else's package would be."""

import os
import re
import shutil

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, LlamaConfig

from dstts.api.testing import releasing_zero3
from dstts.storage.export import Model
from tests.support.commands import CHECKOUT, ON_CPU, command
from tests.support.results import metrics

EXAMPLE = CHECKOUT / "examples/byte_lm"
CHECK = "import sys, pathlib, dstts.api.testing as t; t.check_parity(pathlib.Path(sys.argv[1]), [(2, 3)])"


def test_the_example_is_short_and_imports_only_the_api():
    source = (EXAMPLE / "byte_lm.py").read_text()
    assert len((source + (EXAMPLE / "pyproject.toml").read_text()).splitlines()) < 150
    assert set(re.findall(r"(?:from|import) (dstts\S*(?: import api)?)", source)) == {
        "dstts import api",
        "dstts.api.nn",
    }


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    command("pip", "install", "--quiet", "--no-deps", "--target", site, EXAMPLE)
    return site


def beside_dstts(site):
    return ON_CPU | {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}


@pytest.fixture
def config(tmp_path, dataset):
    """Its base has tied weights and rotary buffers, and is stored in bf16."""
    sizes = {"hidden_size": 32, "intermediate_size": 50, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    llama = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=515, tie_word_embeddings=True, **sizes))
    llama.bfloat16().save_pretrained(tmp_path / "base")
    tree = {
        "family": "byte_lm",
        "model": {"base": str(tmp_path / "base"), "sample_rate": 2000},
        "data": {"train": str(dataset)},
        "run_dir": str(tmp_path / "run"),
        "deepspeed": releasing_zero3(tmp_path),
        "batch": {"clips": 4},
        "optimizers": {"lm": {"eps": 1e-4}},
        "phases": [{"name": "train", "steps": 4, "lr": 0.01}],
    }
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(tree))
    return tmp_path / "run.yaml"


@pytest.mark.install
def test_it_trains_under_zero3_resumes_and_exports(tmp_path, installed, config):
    env = beside_dstts(installed)
    command("dstts", "train", "--config", config, "--ranks", 2, env=env)
    resumed = command(
        "dstts", "train", "--config", tmp_path / "run/config.yaml", "--ranks", 2, "phases.0.steps=8", env=env
    )
    command("dstts", "export", tmp_path / "run", "--out", tmp_path / "voice", env=env)

    assert "resuming from" in resumed and "warning: changed since step 4: phases.0.steps" in resumed
    losses = [line["loss/nll"] for line in metrics(tmp_path / "run") if "loss/nll" in line]
    assert len(losses) == 8 and losses[-1] < 0.95 * losses[0]
    weights = Model.open(tmp_path / "voice").weights
    llama = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    assert weights.keys() == dict(llama.named_parameters()).keys() and "lm_head.weight" not in weights
    for name, before in llama.named_parameters():
        assert weights[name].dtype == torch.float32
        assert 0 < (weights[name] - before).abs().max() < 0.1, name
    refusal = command("dstts", "speak", tmp_path / "voice", "--text", "one", "--dry-run", env=env, status=2)
    assert "byte_lm does not speak" in refusal


@pytest.mark.install
def test_the_shipped_parity_check_passes_it_and_fails_a_mean_of_means(tmp_path, installed, config):
    command("python", "-c", CHECK, config, env=beside_dstts(installed))

    module = shutil.copytree(installed, tmp_path / "broken") / "byte_lm.py"
    module.write_text(module.read_text().replace('reduction="sum"', 'reduction="mean"'))
    assert "the nll loss of step 1 is" in command(
        "python", "-c", CHECK, config, env=beside_dstts(module.parent), status=1
    )
