"""What a release stored goes on as it did there, also in another folder. `store.py` made the archives."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dstts
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.export import export_run
from tests.released.store import RUNS, TEXT
from tests.support.results import metrics
from tests.support.xtts import train

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name.partition(".")[0])
def project(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("family", RUNS)
def test_a_checkpoint_and_its_config_resume_with_the_same_losses(project, family):
    run = project / family / "run"
    expected = json.loads((project / family / "steps.json").read_text())
    output = train(project / family / "run.yaml", f"run_dir={run}", f"data.train={project / 'data'}", ranks=2).output
    assert "resuming from" in output
    assert "changed since" not in output
    steps = [line for line in metrics(run) if "clips" in line]
    assert [{key: line[key] for key in keys} for line, keys in zip(steps, expected, strict=True)] == [
        pytest.approx(each, rel=1e-3) for each in expected
    ]
    assert newest_checkpoint(run).manifest.position.step == len(expected)


@pytest.mark.parametrize("family", RUNS)
def test_the_config_that_a_run_wrote_finds_the_run_in_its_new_place(project, family):
    config = resolve_config(project / family / "run/config.yaml")
    assert (config.run_dir, config.data.train[0].path) == (project / family / "run", project / "data")


@pytest.mark.parametrize("family", RUNS)
def test_an_export_and_a_checkpoint_speak_as_they_did(project, family):
    def speech(export):
        voice = dstts.load(project / "tacotron/export", vocoder=export) if family == "wavernn" else dstts.load(export)
        return voice.speak(TEXT).audio

    expected = np.load(project / family / "speech.npy")
    np.testing.assert_allclose(speech(project / family / "export"), expected, atol=0.01 * abs(expected).max())
    export_run(project / family / "run", project / family / "export")
    np.testing.assert_allclose(speech(project / family / "export"), expected, atol=0.01 * abs(expected).max())
