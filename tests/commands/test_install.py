"""Test dstts as users install it: outside the checkout, in the notebook, and with other dependency versions."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

import httpx
import nbformat
import pytest
import soundfile
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from dstts.tools.demo.kokoro import BASE
from tests.support import kokoro, llm, xtts
from tests.support.commands import CHECKOUT, ON_CPU, command, started
from tests.support.ranks import wait_until
from tests.support.whisper import write_whisper

pytestmark = pytest.mark.install
NEWEST = Path(sys.prefix)
LOWEST = CHECKOUT / ".venv-lowest"
COLAB = Path(__file__).with_name("colab.txt")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    command("uv", "build", "--python", sys.executable, "--out-dir", folder, CHECKOUT)  # uv builds it from the sdist.
    return next(folder.glob("*.whl"))


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def git_url():
    commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=CHECKOUT, check=True, capture_output=True, text=True)
    return f"git+file://localhost{quote(str(CHECKOUT))}@{commit.stdout.strip()}"  # pip 23 requires a host name.


def packages_of(env):
    return next(env.glob("lib/python*/site-packages"))


def versions_in(env):
    found = metadata.distributions(path=[str(packages_of(env))])
    return {canonicalize_name(each.name): Version(each.version) for each in found}


def new_environment(shared=NEWEST):
    """Create a virtual environment that can import the packages of the environment `shared`."""
    env = Path("env").absolute()
    command(shared / "bin/python", "-m", "venv", "--without-pip", env)
    (packages_of(env) / "borrowed.pth").write_text(str(packages_of(shared)))
    return env


def install(source, env):
    """Install dstts into the environment, and return the path of its `dstts` command."""
    command("pip", "--python", env, "install", "--no-deps", source)
    where = command(env / "bin/python", "-c", "import dstts; print(dstts.__file__)")
    assert where.startswith(str(env))
    return env / "bin/dstts"


def check_two_ranks_export_and_speak(dstts, dataset):
    """Train all of XTTS's phases on two ranks, which also loads WavLM, and then export and generate speech."""
    config = xtts.write_config(Path("xtts").absolute(), dataset, deepspeed="zero3")
    assert "2 cpu rank(s)" in command(dstts, "train", "--config", config, "--ranks", 2)
    command(dstts, "export", "xtts/run", "--out", "voice")
    assert json.loads(Path("voice/config.json").read_text())["step"] == 8
    command(dstts, "speak", "voice", "--text", "red green", "--voice", "ann", "--out", "said.wav")
    assert soundfile.read("said.wav")[0].std() > 0


def run_notebook(env, **parameters):
    """Run the demo notebook in the environment, and return each cell's output by the cell's id."""
    notebook = nbformat.read(CHECKOUT / "examples/demo.ipynb", as_version=4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    assert all(f"{name} = " in cell.source for name in parameters)
    cell.source += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())
    return execute(notebook, env)


def execute(notebook, env):
    kernel = AsyncKernelManager(transport="ipc", ip="kernel")
    kernel.kernel_spec.argv[0] = str(env / "bin/python")
    kernel.kernel_spec.env = ON_CPU
    try:
        NotebookClient(notebook, kernel, timeout=1200).execute(cleanup_kc=True)
    except CellExecutionError as error:
        error.add_note("".join(each.get("text", "") for cell in notebook.cells for each in cell.get("outputs", ())))
        raise
    return {
        cell.id: "".join(each.get("text") or each.data["text/html"] for each in cell.get("outputs", ()))
        for cell in notebook.cells
    }


def check_notebook(env, wheel, dataset):
    """Check that the notebook installs the wheel, trains a tiny Kokoro on 2 ranks, exports it and plays speech."""
    options = ["--base", str(kokoro.write_base(Path("base"), {"af_heart": 3})), "--ranks", 2]
    options += ["phases.voice.steps=1", "phases.tune.steps=1", "evaluate.clips=1", "evaluate.naturalness=false"]
    options += [f"evaluate.recogniser={write_whisper(Path('whisper').absolute(), ' Red.')}"]
    shown = run_notebook(env, SOURCE=str(wheel), DATA=str(dataset), TEXT="Red.", OPTIONS=options)
    assert (packages_of(env) / "dstts").is_dir()
    assert "2 cpu rank(s)" in shown["train"]
    assert "goes on" not in shown["train"]
    assert "\x1b" not in shown["train"]  # A notebook cannot redraw a progress bar.
    assert [shown[cell].count("<audio") for cell in ("listen", "speak")] == [2, 1]
    assert "&lt;audio" in shown["report"]
    assert Path(shown["keep"].strip()).is_file()


def steps(*counts):
    return [f"phases.{name}.steps={count}" for name, count in zip(xtts.PHASES, counts, strict=True)]


def check_demo(folder, output, strings, step):
    assert len(list((folder / "speech").iterdir())) == strings
    assert json.loads((folder / "export/config.json").read_text())["step"] == step
    assert "goes on:" not in output
    assert "<audio" in (folder / "report.html").read_text()


@pytest.mark.parametrize("source", ["git", pytest.param("wheel", marks=pytest.mark.environments)])
def test_the_readmes_first_commands_work_as_written(source, wheel, dataset):
    """Run the README's quick start with a tiny base model and one step of each phase."""
    first = re.search("```\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1]
    first = first.replace("SOURCE", wheel.as_uri() if source == "wheel" else git_url())
    first = first.replace(BASE, str(kokoro.write_base(Path("base"), {"af_heart": 3})))
    (_, *install), (_, *tune), (_, *speak), (_, *read), (_, *serve) = map(shlex.split, first.splitlines())
    shutil.copytree(dataset, "my-recordings")
    env = new_environment()
    command("pip", "--python", env, *install)
    assert (packages_of(env) / "dstts").is_dir()

    command(
        env / "bin/dstts", *tune, "phases.voice.steps=1", "phases.tune.steps=1", "evaluate.speak=false", "trial=false"
    )
    command(env / "bin/dstts", *speak)
    Path("chapter.md").write_text("# One\n\nPlease close the door.")
    command(env / "bin/dstts", *read)
    assert "Please close the door." in Path("chapter.srt").read_text()
    assert soundfile.info("chapter.wav").duration > 1.25  # the pause after the heading
    with started(env / "bin/dstts", *serve, "--port", 0, log=(log := Path("log"))) as server:
        wait_until(lambda: "/v1" in log.read_text() or server.poll() is not None)
        body = {"input": "Hello there.", "response_format": "wav"}
        served = httpx.post(f"{log.read_text().split()[-1]}/audio/speech", json=body, timeout=60, trust_env=False)
    assert soundfile.info(io.BytesIO(served.content)).frames == soundfile.info("hello.wav").frames > 0


def test_python_trains_on_two_ranks_in_a_notebook_and_plays(dataset):
    config = xtts.write_config(Path().absolute(), dataset, phases=[{"name": "pretrain", "steps": 1}])
    cells = [f"import dstts; run = dstts.train({str(config)!r}, ranks=2)", "dstts.load(run).speak('e')"]
    trained, spoken = execute(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), NEWEST
    ).values()
    assert "2 cpu rank(s)" in trained and "<audio" in spoken


def test_the_notebook_installs_the_wheel_and_plays_a_new_voice(wheel, dataset):
    check_notebook(new_environment(), wheel, dataset)


@pytest.mark.skipif(not LOWEST.is_dir(), reason="run `make test-install`")
def test_with_every_dependency_at_its_floor_two_ranks_export_and_speak(wheel, dataset):
    required = map(Requirement, tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"])
    floors = {
        canonicalize_name(each.name): next(Version(bound.version) for bound in each.specifier if bound.operator == ">=")
        for each in required
    }
    assert {name: version for name, version in versions_in(LOWEST).items() if name in floors} == floors
    dstts = install(wheel, new_environment(LOWEST))
    check_two_ranks_export_and_speak(dstts, dataset)
    base = kokoro.write_base(Path("base"), {"af_heart": 3})  # Loading Kokoro builds it on the meta device.
    command(dstts, "speak", base, "--text", "Red.", "--out", "base.wav")
    assert soundfile.read("base.wav")[0].std() > 0


@pytest.mark.environments
@pytest.mark.parametrize(
    ("python", "held", "too_old"),
    [("3.13", ["--requirement", COLAB], {"peft", "wandb"}), ("3.12", ["torch", "ipykernel"], set())],
    ids=["colab", "latest"],
)
def test_pip_keeps_what_an_environment_holds(tmp_path, wheel, dataset, python, held, too_old):
    env = tmp_path / "env"
    command("uv", "venv", "--seed", "--python", python, env)
    command("uv", "pip", "install", "--python", env, *held)
    before = versions_in(env)
    check_notebook(env, wheel, dataset)
    assert {name for name, _ in before.items() - versions_in(env).items()} == too_old
    check_two_ranks_export_and_speak(env / "bin/dstts", dataset)
    command("uv", "pip", "install", "--python", env, "snac")
    config = llm.write_config(tmp_path / "llm", dataset, llm.write_base(Path("lm")), llm.write_snac(Path("snac-24khz")))
    command(env / "bin/dstts", "train", "--config", config)


def test_from_a_wheel_the_demo_learns_to_say_unseen_digits(tmp_path, wheel):
    """Run a shortened XTTS demo with few evaluations, and check its word error rate."""
    dstts = install(wheel, new_environment())
    log = tmp_path / "log"
    demo = tmp_path / "checkpoints/demo"
    options = ["--family", "xtts", "--ranks", 1, "--clips", 1500, "--strings", 40, *steps(500, 1300, 1, 1)]
    options += ["trial=false", "save.every=5000", "evaluate.clips=1", "evaluate.naturalness=false"]
    with started(dstts, "demo", *options, log=log, cwd=tmp_path) as process:
        assert process.wait(timeout=1800) == 0, log.read_text()

    output = log.read_text()
    check_demo(demo, output, strings=40, step=1802)
    assert "warning: could not get" not in output
    assert "word error rate" in output
    # The word error rate varies from 4 to 12% between runs, and an untrained model has about 90%.
    rates = json.loads((demo / "scores.json").read_text())["word_error_rate"]
    assert rates["model"] < 0.3, rates


def test_offline_the_demo_runs_without_the_slm_and_the_recogniser(tmp_path):
    offline = ON_CPU | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-models")}
    options = ["--family", "xtts", "--clips", 12, "--strings", 2, "batch.clips=4", *steps(1, 1, 1, 1)]
    output = command("dstts", "demo", *options, "--ranks", 1, "trial=false", cwd=tmp_path, env=offline)

    check_demo(tmp_path / "checkpoints/demo", output, strings=2, step=3)
    assert output.count("warning: could not get") == 2
    assert "word error rate" not in output
