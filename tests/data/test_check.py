import json
import sys

import numpy as np
import pytest
import soundfile

from dstts import cli
from dstts.console import Console
from dstts.data.report import examine
from dstts.errors import UserError
from dstts.run.config import resolve_config
from dstts.run.data import describe_data, read_data
from tests.data.folders import Sound, read, rows, sounds, write
from tests.support import xtts
from tests.support.commands import command

SENTENCE = "Tea will be ready very soon."


@pytest.fixture
def check(monkeypatch, capfd):
    def check(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["dstts", "check", *map(str, arguments)])
        monkeypatch.setattr("warnings.showwarning", None)  # so that it is put back
        with pytest.raises(SystemExit) as ending:
            cli.main()
        printed = capfd.readouterr()
        assert ending.value.code == status, printed.err
        return printed

    return check


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Write a dataset of eight good clips, followed by one clip with each kind of fault."""
    folder = tmp_path_factory.mktemp("faulty")
    write(folder, {f"{n}.wav": Sound(2, 22050, n) for n in range(8)} | {"low.wav": Sound(2, 8000)})
    write(folder, {"copy.flac": Sound(2, 22050, 3), "fast.wav": Sound(2, 22050, 8), "slow.wav": Sound(6, 22050)})
    soundfile.write(folder / "copy.flac", soundfile.read(folder / "3.wav", dtype="int16")[0], 22050)
    soundfile.write(folder / "loud.wav", np.clip(4 * Sound(2, 22050).samples(), -1, 1), 22050)
    soundfile.write(folder / "pause.wav", np.insert(Sound(2, 22050).samples(), 9999, np.zeros(50000)), 22050)
    soundfile.write(folder / "mute.wav", np.zeros(44100), 22050)
    names = [*map(str, range(8)), "loud", "pause", "mute", "low", "copy", "fast", "slow", "gone"]
    lines = [f"{name}|{SENTENCE * (4 if name == 'fast' else 1)}|{'bo' if name == 'slow' else 'ann'}" for name in names]
    return write(folder, {"metadata.csv": "\n".join(["audio_file|text|speaker_name", *lines, "slow||bo"])})


def test_json_has_every_clip_rejection_and_warning(check, faulty):
    report = json.loads(check(faulty, "--json").out)
    first = {
        "audio": str(faulty / "0.wav"),
        "text": SENTENCE,
        "speaker": "ann",
        "language": "en",
        "seconds": 2,
        "line": 2,
    }
    assert (report["format"], len(report["clips"])) == ("coqui", 14)
    assert first.items() <= report["clips"][0].items()
    assert [(row["line"], row["audio"]) for row in report["rejected"]] == [
        (12, "mute.wav"),
        (17, "gone"),
        (18, "slow.wav"),
    ]
    assert [(row["kind"], row["audio"]) for row in report["warnings"]] == [
        ("clipping", "loud.wav"),
        ("silence", "pause.wav"),
        ("low_rate", "low.wav"),
        ("duplicate", "copy.flac"),
        ("speaking_rate", "fast.wav"),
        ("speaking_rate", "slow.wav"),
        *(("no_speech", clip["name"]) for clip in report["clips"]),  # These sounds are white noise.
    ]
    assert report["speakers"]["bo"] == {"clips": 1, "hours": pytest.approx(6 / 3600)}
    assert [(bar["from"], bar["clips"]) for bar in report["lengths"]] == [(2, 12), (4, 1), (6, 1)]


def test_the_text_shows_the_mapping_a_row_and_what_is_lost(check, faulty):
    text = check(faulty).out
    for expected in (
        "is read as coqui (audio: 'audio_file'; text: 'text'; speaker: 'speaker_name')",
        f"first clip: 0.wav | speaker ann | en | {SENTENCE}",
        "metadata.csv, line 18 (slow.wav): it has no text.",
        "line 14 (copy.flac): the same as 3.wav.",
        "17 rows: 14 kept (0.6 minutes), 3 rejected (0.1 minutes lost)",
    ):
        assert expected in text


def test_real_recordings_raise_no_warning(check, test_data):
    report = json.loads(check(test_data / "ljspeech32", "--json").out)
    assert (len(report["clips"]), report["rejected"], report["warnings"], report["notes"]) == (32, [], [], [])
    assert read(test_data / "ljspeech32/phonemes.txt").format == "styletts2"


@pytest.mark.parametrize(
    ("model", "dull"), [(16_000, [8000]), (24_000, [8000, 16_000]), (48_000, [8000, 16_000, 22_050])]
)
def test_only_an_audibly_lower_rate_is_called_dull(tmp_path, model, dull):
    rates = (8000, 16_000, 22_050, 32_000, 44_100)
    listing = "".join(f"{rate}|Hello.\n" for rate in rates)
    write(tmp_path, {"metadata.csv": listing} | {f"{rate}.wav": Sound(rate=rate) for rate in rates})
    (finding,) = examine(read(tmp_path).clips, model)
    assert (finding.kind, finding.values.tolist()) == ("low_rate", dull)


def test_options_say_how_to_read_and_a_useless_dataset_fails(check, tmp_path):
    write(tmp_path, {"list/metadata.csv": "a|ann|one\nb|bo|two\n"} | sounds("far/away/{}.wav"))
    assert "--columns" in check(tmp_path / "list", status=2).err
    assert "--format: unknown format 'pipr'" in check(tmp_path / "list", "--format", "pipr", status=2).err
    printed = check(tmp_path / "list", "--format", "piper", "--json", status=2)
    assert (len(json.loads(printed.out)["rejected"]), "no row of" in printed.err) == (2, True)
    printed = check(tmp_path / "list", "--columns", "text=3", "--audio-dir", tmp_path / "far/away", "--json")
    assert [clip["text"] for clip in json.loads(printed.out)["clips"]] == ["one", "two"]


def test_without_a_config_or_speech_torch_is_not_imported(faulty):
    script = "import atexit, sys, dstts.cli; atexit.register(lambda: print('torch' in sys.modules)); dstts.cli.main()"
    assert command("python", "-c", script, "check", faulty).splitlines()[-1] == "False"


def test_a_config_adds_the_models_limits_and_unknown_characters(check, tmp_path, exported):
    listing = "a|red|ann\nb|red ø ж ☃|ann\nc|blue ø|bo\nlong|red|bo\nd|blue|bo\n"
    folder = write(tmp_path / "data", {"metadata.csv": listing, "long.wav": Sound(99)} | sounds(names="abcd"))
    data = {"train": {"path": str(folder), "columns": "text=2,speaker=3"}}
    model = {"base": str(exported), "preset": None}
    config = xtts.write_config(tmp_path, folder, data=data, model=model, phases=[{"name": "pretrain"}])

    report = json.loads(check(folder, "--config", config, "--json").out)
    assert report["unknown_characters"] == {"ø": 2, "ж": 1}
    assert [(row["line"], row["seconds"]) for row in report["rejected"]] == [(2, 0.5), (3, 0.5), (4, 99)]
    assert f"the model takes {report['limits']['length']}" in report["rejected"][-1]["reason"]
    text = check("--config", config).out
    assert "U+00F8 LATIN SMALL LETTER O WITH STROKE" in text
    assert "training would not start: 3 of the 5 rows" in text
    with pytest.raises(UserError, match="3 of the 5 rows"):
        read_data(resolve_config(config), None)


def test_training_shows_the_mapping_and_the_main_warnings(tmp_path, faulty, capfd):
    config = resolve_config(xtts.write_config(tmp_path, faulty, phases=[{"name": "codec"}]))
    _, dataset, _ = read_data(config, None)
    describe_data(config, dataset, Console(visible=True), writer=True)
    shown = capfd.readouterr().err
    for expected in (
        "is read as coqui",
        "3 row(s) are left out (0.1 minutes)",
        "1 clip(s) are clipped",
        "below 16000 Hz",
    ):
        assert expected in shown
    assert len((config.run_dir / "rejected.txt").read_text().splitlines()) == 3
    assert list((config.run_dir / "cache").glob("audio-*/*.safetensors"))


def test_init_keeps_the_options_in_the_config(tmp_path, exported, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "data", {"metadata.csv": rows("{id}|{who}|calm|{text}")} | sounds())
    cli.app(["init", "--base", str(exported), "--data", "data", "--columns", "text=4,speaker=2"], standalone_mode=False)
    assert resolve_config(tmp_path / "run.yaml").data.train[0].columns == {"text": "4", "speaker": "2"}
