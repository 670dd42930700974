"""Test that an export holds nothing private, and never replaces files of the user or of another run."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import dstts
from dstts.api.registry import family_named
from dstts.cli import app
from dstts.console import Console
from dstts.families.kokoro.config import Settings as KokoroSettings
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import newest_checkpoint
from dstts.storage.export import NATIVE, SOURCE
from dstts.tools.evaluate import evaluate_export
from dstts.tools.export import export_run
from dstts.tools.tune import _conclude
from tests.support import llm
from tests.support.commands import CHECKOUT
from tests.support.released import unpack_all
from tests.support.xtts import train
from tests.test_docs import FAMILIES

pytestmark = [
    pytest.mark.filterwarnings("ignore:the model did not stop"),
    pytest.mark.filterwarnings("ignore:this model clones"),
]
ANOTHER_RUN = "export of another run.* --overwrite"


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """Unpack what earlier releases stored, which has a run and an export of every family. Tests only read it."""
    return unpack_all(tmp_path_factory.mktemp("archives"))


@pytest.fixture
def cloning(archives, tmp_path):
    """Copy the folder of an `llm` that clones two speakers. Its export is an old one, which holds their clips."""
    shutil.copytree(archives / "data", tmp_path / "data")
    folder = shutil.copytree(archives / "llm", tmp_path / "llm")
    checkpoint = newest_checkpoint(folder / "run")
    checkpoint.manifest.config["model"]["codec"] = str(folder / "codec")
    (checkpoint.folder / "checkpoint.json").write_text(checkpoint.manifest.model_dump_json())
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_json(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def leaks(export, run, dataset):
    """Return the kinds of private content that any file of the export holds."""
    checkpoint = newest_checkpoint(run)
    places = [run.parent, Path(checkpoint.manifest.config["run_dir"]).parents[1], CHECKOUT, sys.prefix, Path.home()]
    rows = (dataset / "metadata.csv").read_text().splitlines()[1:]
    sounds = []
    for name in ("recordings", "voices"):
        for path in checkpoint.folder.glob(f"assets/{name}.safetensors"):
            sounds += [sound[1000:1016] for sound in load_file(path).values()]
    sounds += [sound.float() if sound.is_floating_point() else sound / 32767 for sound in sounds]
    private = {
        "path": [f"{place}/".encode() for place in places],
        "transcript": [row.split("|")[1].encode() for row in rows],
        "recording": [sound.numpy().tobytes() for sound in sounds],
    }
    found = contents(export).values()
    return {kind for kind, marks in private.items() if any(mark in content for mark in marks for content in found)}


FORMATS = [(family, format) for family in FAMILIES for format in (NATIVE, *family_named(family).formats)]
ALLOWED_FILES = re.compile(
    r"README\.md|(codec/)?config\.(json|yml)|hparams\.py|(tokenizer|tokenizer_config|generation_config|vocab|speakers)"
    r"\.json|model\.safetensors\.index\.json|voices\.bin|[\w/.-]+\.(safetensors|pth|pt|pyt|onnx)|voices/\w+\.bin"
)


@pytest.mark.filterwarnings("ignore")  # These tiny models do not have the published sizes.
@pytest.mark.parametrize(("family", "format"), FORMATS)
def test_no_export_holds_a_recording_a_transcript_a_path_or_a_stray_file(
    tmp_path, archives, cloning, monkeypatch, family, format
):
    run = (cloning if family == "llm" else archives / family) / "run"
    monkeypatch.setattr("dstts.families.xtts.convert._require_coquis_sizes", lambda settings: None)
    monkeypatch.setattr("dstts.families.styletts2.convert.checkpoints._FIXED", ())
    if format == "kokoro":
        sizes = KokoroSettings(decoder=newest_checkpoint(run).manifest.config["model"]["decoder"])
        monkeypatch.setattr("dstts.families.kokoro.convert.makers.Settings", lambda: sizes)
    export_run(run, tmp_path / "out", format=format)
    assert leaks(tmp_path / "out", run, archives / "data") == set()
    assert [name for name in contents(tmp_path / "out") if not ALLOWED_FILES.fullmatch(name)] == []


def test_an_update_removes_the_recordings_and_notes_that_an_old_export_had(cloning):
    export = cloning / "export"
    run = cloning / "run"
    data = cloning.parent / "data"
    for folder in (cloning / "codec", export / "codec"):
        (folder / "private").mkdir()
        (folder / "private/notes.txt").write_text("for my eyes")
    (cloning / "codec/older.safetensors").write_text("not the codec's")
    (cloning / "codec/LICENSE").write_text("CC-BY")
    edit_json(cloning / "codec/config.json", _name_or_path="../ann/mimi", cache_dir="C:\\Users\\ann")
    listed = json.loads((export / "config.json").read_text())["files"]
    edit_json(export / "config.json", files=[*listed, "codec/private/notes.txt"])
    assert leaks(export, run, data) == {"recording", "transcript"}

    with pytest.warns(UserWarning, match="holds no recordings, so it has no voices.*--include-recordings"):
        export_run(run, export)
    assert leaks(export, run, data) == set()
    assert sorted(path.name for path in (export / "codec").iterdir()) == ["LICENSE", "config.json", "model.safetensors"]
    assert "ann" not in re.findall(r"\w+", (export / "codec/config.json").read_text())
    assert "--voice reference.wav" in (export / "README.md").read_text()

    exported = dstts.load(export)
    trained = dstts.load(run)
    assert (exported.voices, sorted(trained.voices)) == ([], ["ann", "bo"])
    with pytest.raises(dstts.UserError, match="It has no voices: give a recording"):
        exported.speak("a", voice="ann")
    takes = [each.speak("a", voice=each.clone(data / "0.flac", transcript="Red")) for each in (exported, trained)]
    assert takes[0].audio.tolist() == takes[1].audio.tolist()


@pytest.mark.parametrize("format", [NATIVE, "transformers"])
def test_recordings_are_included_on_request_and_never_from_a_deleted_row(tmp_path, cloning, format):
    stored = json.loads((cloning / "export/config.json").read_text())["voices"]
    listing = tmp_path / "data/metadata.csv"
    rows = [row for row in listing.read_text().splitlines() if stored["ann"] not in row]
    listing.write_text("\n".join(rows).replace(stored["bo"], "Corrected."))
    out = tmp_path / "out"
    with pytest.warns(UserWarning, match="the export holds a recording of bo, ann, with its transcript"):
        app(
            ["export", f"{cloning}/run", f"--out={out}", f"--format={format}", "--include-recordings"],
            standalone_mode=False,
        )

    assert "This export holds recordings" in (out / "README.md").read_text()
    assert not any(text.encode() in content for text in stored.values() for content in contents(out).values())
    model = dstts.load(out)
    voices = model._speaker.voices
    assert (voices["ann"].transcript, voices["bo"].transcript) == ("Blue green.", "Corrected.")
    assert torch.equal(voices["ann"].audio, dstts.api.AudioFile.open(tmp_path / "data/2.flac").read(24_000).half())
    assert model.speak("a", voice="ann").audio.tolist() != model.speak("a", voice="bo").audio.tolist()

    shutil.rmtree(tmp_path / "data")
    with pytest.raises(dstts.UserError, match="takes its clips from the run's dataset"):
        dstts.Run(cloning / "run").export(out, format=format, include_recordings=True)


def test_an_export_without_recordings_still_knows_whom_it_was_trained_on(tmp_path, cloning):
    export_run(cloning / "run", tmp_path / "out")
    with pytest.raises(dstts.UserError, match="For bo, ann by name, speak from the run, or export with --include-rec"):
        dstts.load(tmp_path / "out").speak("a")
    settings = {"clips": 1, "naturalness": False}
    model = evaluate_export(tmp_path / "out", [{"path": tmp_path / "data"}], settings)["model"]
    assert {"similarity", "unseen_similarity"} & model.scores.keys() == {"similarity"}


def test_tune_suggests_speaking_from_the_run_if_its_export_has_no_voices(tmp_path, cloning, capfd):
    _conclude(resolve_config(cloning / "run/config.yaml", needs_data=False), tmp_path, Console(visible=True))
    printed = capfd.readouterr()
    assert f"Try:dsttsspeak{cloning / 'run'}--text" in "".join((printed.out + printed.err).split())


def test_recordings_are_refused_for_a_model_that_needs_none(tmp_path, archives):
    with pytest.raises(dstts.UserError, match="This model needs none"):
        export_run(archives / "tacotron/run", tmp_path / "out", include_recordings=True)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, archives):
    """Train a one-speaker run for 2 steps and keep the last. A copy takes its second step at another rate."""
    folder = tmp_path_factory.mktemp("runs")
    data = shutil.copytree(archives / "data", folder / "data")
    (data / "metadata.csv").write_text((data / "metadata.csv").read_text().replace("|bo", "|ann"))
    keys = {"model": {"layout": {"clones": True}}, "save": {"keep": 1, "deepspeed": "never"}}
    config = llm.write_config(folder, data, archives / "llm/base", archives / "llm/codec", **keys)
    train(config, "phases.0.steps=1")
    export_run(folder / "run", folder / "step-1-export")
    shutil.copytree(folder / "run", folder / "fork")
    train(config, "phases.0.steps=2")
    train(config, "phases.0.steps=2", "phases.0.lr=0.02", f"run_dir={folder / 'fork'}")
    for name in ("run", "fork"):
        shutil.rmtree(folder / name / "step-1", ignore_errors=True)  # It may have been the best.
    return folder


def test_a_single_speaker_keeps_her_voice_without_a_recording(runs):
    model = dstts.load(runs / "step-1-export")
    assert model.voices == ["ann"] and model._speaker.voices["ann"].audio is None
    assert len(model.speak("a").audio) > 0
    assert leaks(runs / "step-1-export", runs / "run", runs / "data") == set()


def test_only_its_own_run_updates_an_export_also_after_pruning_and_a_move(tmp_path, runs):
    out = shutil.copytree(runs / "step-1-export", tmp_path / "out")
    moved = shutil.copytree(runs / "run", tmp_path / "elsewhere")
    assert export_run(moved, out).step == 2
    before = contents(out)
    with pytest.raises(dstts.UserError, match=ANOTHER_RUN):
        dstts.Run(runs / "fork").export(out)
    assert contents(out) == before
    app(["export", str(runs / "fork"), "--out", str(out), "--overwrite"], standalone_mode=False)
    assert contents(out)["model.safetensors"] != before["model.safetensors"]
    with pytest.raises(dstts.UserError, match=ANOTHER_RUN):
        export_run(moved, out)
    dstts.Run(moved).export(out, overwrite=True)
    assert contents(out) == before


def test_an_old_export_is_told_from_another_runs(tmp_path, archives, cloning, runs):
    export = cloning / "export"
    for other in (runs / "run", archives / "tacotron/run"):
        with pytest.raises(dstts.UserError, match=ANOTHER_RUN):
            export_run(other, export)
    weights = (export / "model.safetensors").read_bytes()
    (export / "model.safetensors").write_bytes(weights[:-4] + b"\0\0\0A")  # as a run with the same config leaves it
    with pytest.raises(dstts.UserError, match=ANOTHER_RUN):
        export_run(cloning / "run", export)


def test_an_old_export_whose_checkpoint_is_pruned_is_known_by_its_scores(tmp_path, archives):
    run = shutil.copytree(archives / "voice", tmp_path / "run")
    export = (run / "export").rename(tmp_path / "export")
    step = json.loads((export / "config.json").read_text())["step"]
    manifest = run / f"step-{step}/checkpoint.json"
    position = json.loads(manifest.read_text())["position"]
    edit_json(manifest, position=position | {"step": 9, "best": None, "phase_steps": [["tune", 9]]})
    manifest.parent.rename(run / "step-9")
    card = (export / "README.md").read_text()
    (export / "README.md").write_text(card.replace("| after | ", "| after | 0.123 | "))
    with pytest.raises(dstts.UserError, match=ANOTHER_RUN):
        export_run(run, export)
    (export / "README.md").write_text(card)
    export_run(run, export)
    assert json.loads((export / "config.json").read_text())[SOURCE]["step"] == 9


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("family", "format"),
    [
        ("tacotron2", "coqui"),
        ("tacotron", "wavernn"),
        ("wavernn", "wavernn"),
        ("llm", "transformers"),
        ("kokoro", "onnx"),
    ],
)
def test_an_old_export_in_another_format_is_updated_even_without_its_card(tmp_path, archives, cloning, family, format):
    run = (cloning if family == "llm" else archives / family) / "run"
    out = tmp_path / "out"
    export_run(run, out, format=format)
    config = json.loads((out / "config.json").read_text())
    source = config.pop(SOURCE)
    (out / "config.json").write_text(json.dumps(config))
    (out / "README.md").write_text("mine")
    export_run(run, out, format=format)
    assert json.loads((out / "config.json").read_text())[SOURCE] == source
