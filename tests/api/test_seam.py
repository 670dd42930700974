"""Test what dstts does for any family: finding it, its own config keys, and its use of the public API."""

import ast
import re
from dataclasses import dataclass
from importlib import import_module

import pytest
import torch
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig

from dstts import api
from dstts.api import registry
from dstts.api.nn import named_tensors, with_weights
from dstts.run.config import resolve_config
from dstts.storage.tensors import map_tensors
from tests.support.commands import CHECKOUT

PUBLIC_MODULES = [
    "api",
    *(f"api.{name}" for name in ("nn", "files", "text", "audio", "lm", "generation", "styletts", "testing")),
]


@pytest.fixture
def register(tmp_path, monkeypatch):
    def add(line):
        (folder := tmp_path / "other-1.dist-info").mkdir()
        (folder / "METADATA").write_text("Name: other\nVersion: 1\n")
        (folder / "entry_points.txt").write_text(f"[dstts.families]\n{line}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry._registered.cache_clear()

    yield add
    registry._registered.cache_clear()


def test_a_family_is_found_by_its_entry_point(register):
    with pytest.raises(api.ConfigError, match="unknown family 'mine'"):
        registry.family_named("mine")
    register("mine = dstts.families.wavernn:FAMILY")
    assert registry.family_named("mine") is registry.family_named("wavernn")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("xtts = other:FAMILY", "registered more than once"),
        ("mine = gone:FAMILY", "cannot load the family mine from gone"),
    ],
)
def test_a_bad_registration_is_named(register, line, message):
    register(line)
    with pytest.raises(api.UserError, match=message):
        registry.family_named(line.split()[0])


def test_only_its_own_family_takes_a_phases_key(tmp_path):
    def phase(family, keys):
        path = tmp_path / "run.yaml"
        path.write_text(
            f"family: {family}\nmodel: {{preset: tiny}}\ndata: {{train: x}}\nphases: [{{name: train, {keys}}}]\n"
        )
        return resolve_config(path, [f"run_dir={tmp_path / 'run'}"], needs_data=False).phase_list[0].model_dump()

    assert phase("tacotron2", "reduction: 2")["reduction"] == 2
    assert "reduction" not in phase("wavernn", "reduction: null")
    with pytest.raises(api.UserError, match=r"line 4: phases.0.reduction: unknown key"):
        phase("wavernn", "reduction: 2")
    with pytest.raises(api.UserError, match="Did you mean 'reduction'"):
        phase("tacotron2", "reducton: 2")


def test_only_its_own_family_takes_a_flag():
    assert registry.family_named("xtts").own_flags({"lora": False, "language_as": None}) == {"lora": False}
    assert registry.family_named("tacotron").own_flags({"lora": False}) == {}
    with pytest.raises(api.UserError, match="--all-phases is not for the family tacotron"):
        registry.family_named("tacotron").own_flags({"all_phases": True})


def test_a_transformers_model_opens_with_tied_weights_rotary_buffers_and_bf16_files():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=20, tie_word_embeddings=True, dtype="bfloat16", **sizes)
    stored = AutoModelForCausalLM.from_config(config).eval()
    assert stored.lm_head.weight.dtype == torch.bfloat16

    opened = with_weights(AutoModelForCausalLM.from_config, config, named_tensors(stored), "a file")

    assert opened.lm_head.weight is opened.model.embed_tokens.weight
    tokens = torch.arange(12)[None]
    assert torch.equal(opened(tokens).logits, stored.float()(tokens).logits)


def test_tensors_are_mapped_through_dataclasses_and_what_has_none_stays():
    @dataclass
    class Result:
        values: list
        module: nn.Module

    untouched = Result([1], nn.Identity())
    mapped = map_tensors(torch.neg, {"a": Result([torch.ones(())], untouched.module), "b": untouched})
    assert mapped["a"].values == [-1] and mapped["b"] is untouched
    assert map_tensors(torch.neg, mapped, in_dataclasses=False) is mapped


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_every_public_name_is_in_the_guide(module):
    guide = (CHECKOUT / "docs/adding-a-family.md").read_text()
    shown = set(re.findall(r"`(\w+)", guide))
    assert not set(import_module(f"dstts.{module}").__all__) - shown


def imported_names(path):
    """Yield the dotted name of everything that a Python file imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("family", ["llm", "xtts", "kokoro"])
def test_a_family_imports_only_public_names_and_its_own_modules(family):
    public = {f"dstts.{module}" for module in PUBLIC_MODULES}
    public |= {f"{module}.{name}" for module in public for name in import_module(module).__all__}
    imported = {name for path in (CHECKOUT / "dstts/families" / family).rglob("*.py") for name in imported_names(path)}
    outside = {name for name in imported if name.startswith("dstts") and f".families.{family}." not in name}
    assert outside
    assert not outside - public


def test_the_architecture_page_shows_the_way_of_a_batch_in_the_codes_own_names():
    tree = (CHECKOUT / "docs/architecture.md").read_text().split("```")[1]
    calls = re.findall(r"^ *(\S+\.py|\(family\)) +([\w.]+)", tree, re.MULTILINE)
    assert len(calls) == len(tree.strip().splitlines()) < 25
    for file, name in calls:
        module = (
            api
            if file == "(family)"
            else import_module(f"dstts/{file[:-3]}".removesuffix("/__init__").replace("/", "."))
        )
        owner, _, member = name.partition(".")
        found = getattr(module, owner)
        assert not member or hasattr(found, member) or member in found.__annotations__, name
