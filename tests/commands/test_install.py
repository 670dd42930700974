"""dstts as users get it, away from the checkout. The dependencies are borrowed from this environment."""

import json
import subprocess
import sysconfig

import pytest

from tests.support import xtts
from tests.support.commands import CHECKOUT, ON_CPU, command, started

pytestmark = pytest.mark.install


def wheel(folder):
    command("python", "-m", "build", "--outdir", folder / "dist", CHECKOUT)  # by way of the source archive
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=CHECKOUT, check=True, capture_output=True, text=True)
    return f"git+{CHECKOUT.as_uri()}@{commit.stdout.strip()}"


def install(tmp_path, source, dataset):
    """Returns the `dstts` command, once it has trained."""
    command("python", "-m", "venv", tmp_path / "env")
    command(tmp_path / "env/bin/pip", "install", "--no-deps", source(tmp_path))
    packages = next((tmp_path / "env/lib").glob("python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = command(tmp_path / "env/bin/python", "-c", "import dstts; print(dstts.__file__)", cwd=tmp_path)
    assert where.startswith(str(packages))
    dstts = tmp_path / "env/bin/dstts"
    command(dstts, "train", "--config", xtts.write_config(tmp_path, dataset, deepspeed="zero3"), cwd=tmp_path)
    assert (tmp_path / "run/step-8/checkpoint.json").is_file()
    return dstts


def steps(*counts):
    return [f"phases.{name}.steps={count}" for name, count in zip(xtts.PHASES, counts, strict=True)]


def check_demo(folder, output, strings, step):
    assert len(list((folder / "speech").iterdir())) == strings
    assert json.loads((folder / "export/config.json").read_text())["step"] == step
    assert "goes on:" not in output
    assert "<audio" in (folder / "report.html").read_text()


def test_from_a_wheel_the_demo_learns_to_say_unseen_digits(tmp_path, dataset):
    """A shorter run than the user's, with little evaluation on the way."""
    dstts, log, demo = install(tmp_path, wheel, dataset), tmp_path / "log", tmp_path / "checkpoints/demo"
    options = ["--family", "xtts", "--ranks", 1, "--clips", 1500, "--strings", 40, *steps(500, 1300, 1, 1)]
    options += ["trial=false", "save.every=5000", "evaluate.clips=1", "evaluate.naturalness=false"]
    with started(dstts, "demo", *options, log=log, cwd=tmp_path) as process:
        assert process.wait(timeout=1800) == 0, log.read_text()

    output = log.read_text()
    check_demo(demo, output, strings=40, step=1802)
    assert "warning: could not get" not in output
    assert "word error rate" in output
    # The model makes 4 to 12%, and one of a few steps about 90%. The corpus and the rounding differ between runs.
    rates = json.loads((demo / "scores.json").read_text())["word_error_rate"]
    assert rates["model"] < 0.3, rates


def test_from_a_git_url_the_demo_does_without_the_slm_and_the_recogniser(tmp_path, dataset):
    offline = ON_CPU | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-models")}
    options = ["--family", "xtts", "--clips", 12, "--strings", 2, "batch.clips=4", *steps(1, 1, 1, 1)]
    output = command(install(tmp_path, git_url, dataset), "demo", *options, cwd=tmp_path, env=offline)

    check_demo(tmp_path / "checkpoints/demo", output, strings=2, step=3)
    assert output.count("warning: could not get") == 2
    assert "word error rate" not in output
