"""Pin which slow libraries the quick commands import, since each takes about as long to import as torch does."""

import json

import pytest
import yaml

from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.convert.graph import to_onnx
from tests.support import coqui
from tests.support.commands import command
from tests.support.released import unpack_all
from tests.test_docs import FAMILIES

SLOW = ["deepspeed", "matplotlib", "onnx", "pandas", "pyarrow", "scipy", "sympy", "torch._dynamo", "transformers"]
SCRIPT = """
import json, sys
from dstts.cli import app

for line in json.loads(sys.argv[1]):
    assert not app(line.split(), standalone_mode=False), line
    imported = set(sys.argv[2:]) & sys.modules.keys()
    assert not imported, f"dstts {line} imports {imported}"
"""


def run_without(modules, lines, folder):
    return command("python", "-c", SCRIPT, json.dumps(lines), *modules, cwd=folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Unpack what earlier releases stored, which has a config, a run and an export of every family."""
    return unpack_all(tmp_path_factory.mktemp("project"))


def test_a_dry_run_check_and_init_import_no_slow_library(project):
    to_onnx(BASES.open(str(project / "kokoro/export"))).contents["model.onnx"](project / "kokoro/base/graph.onnx")
    (project / "data/one.csv").write_text("audio_file|text\n0.flac|Red red.\n2.flac|Red.\n4.flac|Red red red.\n")
    coqui.write_folder(project / "coqui", coqui.random_weights())
    exports = [f"{family}/export" for family in FAMILIES]
    lines = [f"check --config {family}/run.yaml --screen none" for family in FAMILIES]
    for index, model in enumerate([*exports, "kokoro/base/graph.onnx", "kokoro/base", "coqui"]):
        lines.append(f"init --data data/one.csv --base {model} --out {index}.yaml")
        if "wavernn" not in model:
            lines.append(f"speak {model} --text 42 --dry-run")
        if "llm" not in model:
            lines.append(f"check --config {index}.yaml --screen none")
    lines.append("init --data data --base llm/base --out llm.yaml")
    output = run_without(SLOW, lines, project)
    assert output.count("clips to train on") == sum(line.startswith("check") for line in lines)
    assert "forty-two" in output


def test_checking_a_new_llm_imports_its_tokenizer_but_no_model_code(project):
    tree = yaml.safe_load((project / "llm/run.yaml").read_text()) | {"run_dir": "new"}
    (project / "new.yaml").write_text(yaml.safe_dump(tree))
    modules = {*SLOW, "transformers.modeling_utils", "transformers.activations"} - {"transformers"}
    assert "128 tokens" in run_without(modules, ["check --config new.yaml --screen none"], project)
