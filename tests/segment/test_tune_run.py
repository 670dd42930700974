"""Test the training run of `dstts tune`: its config, stopping it, and continuing after the clips have changed."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import yaml

import dstts
from dstts.config.source import read_source
from dstts.errors import UserError
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage import run_lock
from dstts.tools import tune
from dstts.tools.tune.dataset import Options
from dstts.tools.tune.run_config import with_repeated_phase
from tests.support import kokoro, tuning


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return str(kokoro.write_base(tmp_path_factory.mktemp("kokoro") / "base", {"af_heart": 3}))


@pytest.fixture
def run(tmp_path, monkeypatch, base):
    monkeypatch.chdir(tmp_path)
    tuning.use_stand_ins(monkeypatch)
    for number in range(4):
        record(number)
    return lambda *overrides: tune.tune([Path("recs")], base, Path("voice"), Options("small"), None, overrides)


def record(number):
    tuning.record(f"recs/{number}.wav", [number])
    Path(f"recs/{number}.txt").write_text("Please close the door.")


@pytest.fixture
def untrained(run, monkeypatch):
    monkeypatch.setattr(tune, "launch_ranks", lambda *arguments: 1)
    run()


@pytest.mark.parametrize("absolute", [False, True])
def test_a_copy_of_the_folder_trains_on_its_own_dataset(untrained, absolute):
    config = Path("voice/run.yaml")
    assert str(Path("voice").absolute()) not in config.read_text()
    if absolute:  # as earlier releases wrote it
        text = config.read_text().replace('"dataset/', f'"{Path("voice").absolute()}/dataset/')
        config.write_text(text.replace('"."', str(Path("voice").absolute())))
    copy = shutil.copytree("voice", Path("Zoë: a copy").absolute())
    resolved = resolve_config(copy / "run.yaml")
    assert (resolved.run_dir, resolved.data.train[0].path) == (copy, copy / "dataset/metadata.csv")
    assert read_source(copy / "run.yaml", ["run_dir=other"])[0].tree["run_dir"] == "other"


def test_a_path_in_place_of_the_model_section_gets_a_message(run, untrained):
    config = Path("voice/run.yaml")
    config.write_text(config.read_text().replace("model:\n  base:", "model:"))
    with pytest.raises(UserError, match=r"run\.yaml, line \d+: model"):
        run()


def test_a_stop_during_the_preparation_keeps_what_is_transcribed(run, monkeypatch, capfd):
    tuning.record("recs/a talk.wav", [4, 5, 6, 7])
    tuning.record("recs/b talk.wav", [8, 9, 10, 11])
    heard = []
    transcribe = tuning.Ear.transcribe

    def stopping(self, sounds, language):
        heard.append(language)
        if len(heard) == 2 and run_lock.in_use(Path("voice")):
            run_lock.request_stop(Path("voice"))
        return transcribe(self, sounds, language)

    monkeypatch.setattr(tuning.Ear, "transcribe", stopping)
    monkeypatch.setattr(tune, "launch_ranks", lambda *arguments: 1)
    assert run() == tune.STOPPED
    assert "stopped by `dstts stop`" in capfd.readouterr().err
    assert run() == 1
    assert (len(heard), len(tuning.listed())) == (3, 12)


def test_a_stop_between_the_preparation_and_the_training_reaches_the_ranks(run, monkeypatch):
    request = Path("voice", run_lock.STOP_FILE)
    seen = []

    def launch(*arguments):
        seen.append(request.exists())
        assert run_lock.in_use(request.parent)
        run_lock.request_stop(request.parent)
        with run_lock.owning(request.parent):  # as the first rank does
            seen.append(request.exists())
        return 0

    monkeypatch.setattr(tune, "launch_ranks", launch)
    assert (run(), run()) == (tune.STOPPED, tune.STOPPED)
    assert seen == [False, True, False, True]
    assert not run_lock.in_use(request.parent)


def test_ranks_that_end_before_the_last_step_lead_to_no_export(run, monkeypatch, capfd):
    monkeypatch.setattr(tune, "launch_ranks", lambda *arguments: 0)  # as after `dstts stop`
    assert run() == tune.STOPPED
    assert capfd.readouterr().err.endswith("has exported nothing. Run the same command to go on.\n")
    assert not Path("voice/export").exists()


@pytest.mark.parametrize(
    ("phases", "last"),
    [
        ("phases:\n  - {name: voice}\n  - {name: tune, steps: 8, lr: 1e-4}  # mine\n  # - {name: waveform}\n", "1e-4"),
        ("phases:\n- name: voice\n- name: tune\n  steps: 5\n  lr: 1e-4\n\n# mine\nseed: 0\n", "1e-4"),
        ("phases: [{name: voice}, {name: tune, lr: 1e-4, steps: 8}]  # mine", "1e-4"),
        ("# mine\n", None),
    ],
)
def test_the_last_phase_is_repeated_however_the_user_wrote_it(phases, last):
    text = with_repeated_phase(f"family: kokoro\n{phases}", ["voice", "tune"], done=8, growth=4)
    _, before, added = yaml.safe_load(text)["phases"]
    assert (added["name"], added["steps"], added.get("lr")) == ("tune", 16, last)
    assert before.get("steps", 8) == 8
    assert "# mine" in text


@pytest.mark.slow
def test_a_finished_voice_learns_from_new_recordings_under_its_new_name(run, capfd):
    quick = ["phases.voice.steps=1", "phases.tune.steps=2", "trial=false", "evaluate.speak=false", "report=false"]
    assert run(*quick) == 0
    weights = Path("voice/export/model.safetensors").read_bytes()
    config = Path("voice/run.yaml")
    config.write_text(f"# my note\n{config.read_text()}")
    listing = Path("voice/dataset/metadata.csv")
    listing.write_text(listing.read_text().replace(",voice,", ",Ann,"))
    for number in (4, 5):
        record(number)

    assert run(*quick) == 0
    assert [phase["name"] for phase in yaml.safe_load(config.read_text())["phases"]] == ["voice", "tune", "tune"]
    assert config.read_text().startswith("# my note\n")
    assert Path("voice/export/model.safetensors").read_bytes() != weights
    assert dstts.load("voice/export").voices == ["Ann"]
    assert "Next:" not in capfd.readouterr().err

    written = config.read_text()
    assert run(*quick) == 0
    assert config.read_text() == written


def test_a_lexicon_is_checked_first_and_then_stays_in_the_config(run, base, monkeypatch):
    monkeypatch.setattr(tune, "launch_ranks", lambda *arguments: 1)
    with_lexicon = partial(tune.tune, [Path("recs")], base, Path("voice"), Options("small"), None, ())
    Path("names.tsv").write_text("door\n")
    with pytest.raises(UserError, match=r"names\.tsv, line 1"):
        with_lexicon(lexicon=Path("names.tsv"))
    assert not Path("voice").exists()
    Path("names.tsv").write_text("door\tdore\n")
    with_lexicon(lexicon=Path("names.tsv"))
    run()
    _, dataset, _ = read_data(resolve_config(Path("voice/run.yaml")), None)
    assert {clip.text for clip in dataset.clips} == {"Please close the dore."}
