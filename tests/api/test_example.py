"""Test the example family as a third-party package that is installed beside dstts."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, LlamaConfig

from dstts import run
from dstts.api import registry
from dstts.api.testing import releasing_zero3
from dstts.cli import app
from dstts.config.flags import SHARED_FLAGS
from dstts.errors import UserError
from dstts.run.config import resolve_config
from dstts.storage.export import Model
from tests.support.commands import CHECKOUT, ON_CPU, command
from tests.support.ranks import run_ranks
from tests.support.results import metrics

EXAMPLE = CHECKOUT / "examples/byte_lm"
RELEASED_EXAMPLE = Path(__file__).parent / "byte_lm_ce41aee"  # This is the example as it was released. Never edit it.
CHECK = "import sys, pathlib, dstts.api.testing as t; t.check_parity(pathlib.Path(sys.argv[1]), [{}])"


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
    """Write a config whose base model has tied weights and rotary buffers, and is stored in bf16."""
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


@pytest.fixture
def register(tmp_path, monkeypatch):
    """Return a function that makes a copy of byte_lm.py an installed family of this process, without pip."""

    def register(folder, edit=str):
        site = tmp_path / "site"
        (site / "byte_lm-1.dist-info").mkdir(parents=True)
        (site / "byte_lm-1.dist-info/METADATA").write_text("Name: byte_lm\nVersion: 1\n")
        (site / "byte_lm-1.dist-info/entry_points.txt").write_text("[dstts.families]\nbyte_lm = byte_lm:FAMILY\n")
        (site / "byte_lm.py").write_text(edit((folder / "byte_lm.py").read_text()))
        monkeypatch.syspath_prepend(site)
        registry._registered.cache_clear()

    yield register
    sys.modules.pop("byte_lm", None)
    registry._registered.cache_clear()


def dstts(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


def train_with_new_families(config):
    """Train on a rank, which inherits the test's sys.path, but has listed the families before it was forked."""
    registry._registered.cache_clear()
    run.main(["--config", str(config), "deepspeed=zero2"])


def test_the_released_example_still_trains_and_exports(tmp_path, register, config):
    register(RELEASED_EXAMPLE)
    run_ranks(1, train_with_new_families, config)
    dstts("export", tmp_path / "run", "--out", tmp_path / "voice")

    assert sum("loss/nll" in line for line in metrics(tmp_path / "run")) == 4
    weights = Model.open(tmp_path / "voice").weights
    for name, before in AutoModelForCausalLM.from_pretrained(tmp_path / "base").named_parameters():
        assert 0 < (weights[name] - before).abs().max() < 0.1, name


def test_a_familys_own_flag_is_listed_passed_on_and_refused_for_other_families(tmp_path, dataset, register, capsys):
    register(EXAMPLE)
    dstts("init", "--help")
    assert "--sample-rate" in capsys.readouterr().out
    dstts("export", "--help")
    assert "--sample-rate" not in capsys.readouterr().out

    path = tmp_path / "first.yaml"
    with pytest.raises(UserError, match="--sample-rate is not for the family wavernn"):
        dstts("init", "--data", dataset, "--out", path, "--family", "wavernn", "--sample-rate", 0)
    dstts("init", "--data", dataset, "--out", path, "--family", "byte_lm", "--sample-rate=2000")
    assert "  sample_rate: 2000  # Each audio sample is one token.\n" in path.read_text()
    assert resolve_config(path).model["sample_rate"] == 2000


def test_a_flag_that_a_command_already_has_is_refused(register):
    register(EXAMPLE, lambda text: text.replace('Flag("sample_rate"', 'Flag("language"'))
    with pytest.raises(UserError, match="declares --language, which `dstts init` already has"):
        dstts("init", "--help")


def test_built_in_families_use_only_shared_flags():
    """Test what lets `dstts init --help` list every option without importing a built-in family."""
    used = {flag for name in registry.family_names() for flag in registry.family_named(name).flags}
    assert used == {flag.name for flag in SHARED_FLAGS}


@pytest.mark.install
def test_it_trains_under_zero3_resumes_and_exports(tmp_path, installed, config):
    env = beside_dstts(installed)
    command("dstts", "train", "--config", config, "--ranks", 2, env=env)
    resumed = command(
        "dstts", "train", "--config", tmp_path / "run/config.yaml", "--ranks", 1, "phases.0.steps=8", env=env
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
    command("python", "-c", CHECK.format((2, 3)), config, env=beside_dstts(installed))

    module = shutil.copytree(installed, tmp_path / "broken") / "byte_lm.py"
    module.write_text(module.read_text().replace('reduction="sum"', 'reduction="mean"'))
    assert "the nll loss of step 1 is" in command(
        "python", "-c", CHECK.format((1, 2)), config, env=beside_dstts(module.parent), status=1
    )
