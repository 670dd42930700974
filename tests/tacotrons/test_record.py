"""Test which settings may change between launches, what a run records about them, and what it never deletes."""

import json
import re
import shutil
from pathlib import Path

import pytest
import soundfile
import yaml

from dstts.errors import UserError
from dstts.evaluation.curves import read_history
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import newest_checkpoint, saved_steps
from dstts.tools.export import export_run
from tests.support.results import metrics, values
from tests.support.tacotrons import write_config
from tests.support.xtts import train

PHASES = [{"name": "train", "steps": 3, "reduction": 5}, {"name": "train", "steps": 2, "reduction": 3}]


@pytest.fixture(scope="module")
def original(tmp_path_factory, dataset, trained):
    """Return a finished fine-tuning project, with its base and its data in its own folder."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(dataset, folder / "data")
    shutil.copytree(trained("tacotron2") / "export", folder / "base")
    path = write_config(
        folder, folder / "data", "tacotron2", model={"base": str(folder / "base")}, phases=PHASES, save={"every": 1}
    )
    train(path, "save.keep=10", "phases.0.lr=0.001")
    for name in ("data", "base", "run"):
        (folder / name).rename(folder / f"{name}-moved")
    return folder


@pytest.fixture
def project(original, tmp_path):
    """Copy the project to another folder. Its config still has the old paths for everything but the run."""
    for name in ("data", "base", "run"):
        shutil.copytree(original / f"{name}-moved", tmp_path / name)
    tree = yaml.safe_load((original / "run.yaml").read_text()) | {"run_dir": str(tmp_path / "run")}
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(tree))
    return tmp_path


def record(project):
    return yaml.safe_load((project / "run/config.yaml").read_text())


def test_a_moved_fine_tune_resumes_and_keeps_its_checkpoints_and_its_past(project):
    output = train(project / "run.yaml", "phases.1.steps=3", "phases.0.reduction=2").output
    assert saved_steps(project / "run") == [1, 2, 3, 4, 5, 6]
    assert "no effect, since their steps are over" in output
    assert "phases.0.reduction was 5 and is now 2" in output
    assert "model.base" not in output
    past = record(project)["phases"][0]
    assert (past["reduction"], past["lr"], record(project)["model"]["base"]) == (
        5,
        {"tacotron2": 0.001},
        str(project / "base"),
    )

    train(project / "run.yaml", "phases.1.steps=4", "save.keep=1")
    assert {*saved_steps(project / "run")} == {7, newest_checkpoint(project / "run").manifest.position.best.step}


def test_another_base_is_another_run(project, trained):
    other = shutil.copytree(trained("tacotron2") / "export", project / "other")
    train(project / "run.yaml", "phases.1.steps=3")
    (error,) = train(
        project / "run.yaml", f"model.base={other}", f"data.train={project / 'data'}", check=False
    ).errors()
    assert "model.base was" in error


def test_what_changes_the_meaning_of_the_past_is_named_and_recorded(project):
    for path in (project / "data/wavs").iterdir():
        audio, rate = soundfile.read(path)
        soundfile.write(path, audio[::-1], rate)
    output = train(project / "run.yaml", "phases.1.steps=3", "model.audio.rms_db=-50").output
    for change in (r"model\.audio\.rms_db was None and is now -50", r"\d+ training clip\(s\) have other audio"):
        assert re.search(f"changed since step 5: {change}", output)
        assert re.search(f"# After step 5: {change}", (project / "run/config.yaml").read_text())


def test_other_held_out_clips_choose_the_best_anew(project):
    manifest = project / "run/step-5/checkpoint.json"
    content = json.loads(manifest.read_text())
    content["position"]["best"]["value"] = 0
    manifest.write_text(json.dumps(content))
    other = shutil.copytree(project / "data", project / "other")
    soundfile.write(other / "wavs/0.wav", soundfile.read(other / "wavs/0.wav")[0] / 2, 16000)
    (other / "metadata.csv").write_text("audio_file|text|speaker_name\nwavs/0.wav|red|ann\n")
    kept = (project / "data/metadata.csv").read_text().splitlines()
    held_out = resolve_held_out(project)
    (project / "data/metadata.csv").write_text("\n".join(line for line in kept if not line.startswith(held_out)))
    assert "chosen anew" in train(project / "run.yaml", "phases.1.steps=3", f"data.eval={other}").output
    assert newest_checkpoint(project / "run").manifest.position.best.step == 6


def resolve_held_out(project):
    _, dataset, _ = read_data(resolve_config(project / "run.yaml"), None)
    return tuple(clip.name for clip in dataset.clips[dataset.training_clips :])


def test_a_launch_that_trains_nothing_records_only_the_decoding_which_exports_then_use(project):
    output = train(project / "run.yaml", "phases.1.lr=0.5", "batch.clips=2", "model.decoding.sharpening=2").output
    assert "no effect" in output
    assert (record(project)["phases"][1]["lr"], record(project)["batch"]["clips"]) == ({"tacotron2": 1e-4}, 5)
    export_run(project / "run", project / "voice", 2)
    assert json.loads((project / "voice/config.json").read_text())["model"]["decoding"]["sharpening"] == 2


def test_a_run_whose_checkpoints_were_archived_does_not_start_over(project, original):
    before = metrics(project / "run")
    shutil.rmtree(project / "run/step-5")
    train(project / "run.yaml", "phases.1.steps=1")
    assert [json.loads(line)["step"] for line in (project / "run/logs/dropped-metrics.jsonl").open()] == [5, 5]
    for folder in (project / "run").glob("step-*"):
        shutil.rmtree(folder)
    places = [f"data.train={project / 'data'}", f"model.base={project / 'base'}"]
    (error,) = train(project / "run.yaml", *places, check=False).errors()
    assert "none of its checkpoints" in error
    assert metrics(project / "run") == before[:-2]


def test_other_peoples_files_in_the_run_folder_stay(tmp_path, dataset):
    path = write_config(tmp_path, dataset, "wavernn", phases=[{"name": "train", "steps": 2}])
    run = tmp_path / "run"
    run.mkdir()
    for name in ("config.yaml", "report.html", ".notes.partial"):
        (run / name).write_text("# mine")
    (error,) = train(path, check=False).errors()
    assert f"dstts did not make {run / 'report.html'}" in error
    (run / "report.html").unlink()
    assert "shortened to 2 steps" in train(path).output
    assert (run / "config.yaml").read_text() == (run / ".notes.partial").read_text() == "# mine"
    assert resolve_config(run / "dstts-config.yaml") == resolve_config(path)
    assert [step["wavernn"] for step in values(run, "lr")] == [1.5e-3, 3e-3]


def test_the_report_reads_only_the_metrics_that_are_new(project):
    history = read_history(project / "run")
    path = Path(project, "run/metrics.jsonl")
    path.write_bytes(b" " * (path.stat().st_size - 1) + b'\n{"step": 6, "phase": "train", "loss/stop": 1}\n')
    assert list(read_history(project / "run", history).series["loss/stop"].steps) == [1, 2, 3, 4, 5, 6]


def test_a_setting_that_a_family_cannot_use_is_refused(tmp_path, dataset):
    with pytest.raises(UserError, match="compile: tacotron2 has nothing that is compiled"):
        resolve_config(write_config(tmp_path, dataset, "tacotron2", compile=True))
