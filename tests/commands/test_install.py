"""dstts as users get it, away from the checkout. The dependencies are borrowed from this environment."""

import json
import subprocess
import sysconfig

import pytest

from tests.support import xtts
from tests.support.commands import CHECKOUT, ON_CPU, command

pytestmark = pytest.mark.install
SHORT_DEMO = [
    "--family",
    "xtts",
    "--clips",
    12,
    "--strings",
    2,
    "batch.clips=4",
    *(f"phases.{name}.steps=2" for name in xtts.PHASES),
]


def wheel(folder):
    command("python", "-m", "build", "--outdir", folder / "dist", CHECKOUT)  # by way of the source archive
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=CHECKOUT, check=True, capture_output=True, text=True)
    return f"git+{CHECKOUT.as_uri()}@{commit.stdout.strip()}"


@pytest.fixture(params=[wheel, git_url])
def installed(request, tmp_path):
    command("python", "-m", "venv", tmp_path / "env")
    command(tmp_path / "env/bin/pip", "install", "--no-deps", request.param(tmp_path))
    packages = next((tmp_path / "env/lib").glob("python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = command(tmp_path / "env/bin/python", "-c", "import dstts; print(dstts.__file__)", cwd=tmp_path)
    assert where.startswith(str(packages))
    return tmp_path / "env/bin/dstts"


def test_train_and_demo_work_outside_the_checkout(request, tmp_path, dataset, installed):
    command(installed, "train", "--config", xtts.write_config(tmp_path, dataset, deepspeed="zero3"), cwd=tmp_path)
    assert (tmp_path / "run/step-8/checkpoint.json").is_file()

    # One demo gets the SLM and the recogniser, and the other has to do without.
    offline = "git_url" in request.node.name
    env = ON_CPU | ({"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-models")} if offline else {})
    output = command(installed, "demo", *SHORT_DEMO, cwd=tmp_path, env=env)
    demo = tmp_path / "checkpoints/demo"
    assert len(list((demo / "speech").iterdir())) == 2
    assert json.loads((demo / "export/config.json").read_text())["step"] == (6 if offline else 8)
    assert output.count("warning: could not get") == (2 if offline else 0)
    assert ("word error rate" in output) != offline
    assert "goes on:" not in output
    assert "<audio" in (demo / "report.html").read_text()
