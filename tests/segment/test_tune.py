"""Test `dstts tune` with the real speech detector on espeak-ng's speech, a tiny Whisper and a tiny Kokoro."""

import os
import shutil
import signal
import subprocess
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile

import dstts
from dstts.cli import app
from dstts.config.data import Data
from dstts.console import Console
from dstts.data.dataset import make_dataset, read_listings
from dstts.data.listing import read_dataset
from dstts.nn.whisper import Whisper
from dstts.storage.export import read_config
from dstts.tools import tune
from dstts.tools.demo.digits import Espeak
from dstts.tools.tune.dataset import Options
from dstts.tools.tune.run_config import held_out_fraction
from dstts.tools.tune.transcripts import split_transcript
from tests.support import kokoro
from tests.support.commands import command, started
from tests.support.ranks import wait_until
from tests.support.results import values
from tests.support.whisper import write_whisper

RATE = 22050
HEARD = "Red red."
SENTENCES = [f"Bring {count} cups of tea along today." for count in ("two", "three", "four", "five", "six", "ten")]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return str(write_whisper(tmp_path_factory.mktemp("whisper"), f" {HEARD}", multilingual=False))


@pytest.fixture(scope="module")
def sounds():
    espeak = Espeak(words_per_minute=150, word_gap=0)
    return [espeak.say(text, "en-us") for text in SENTENCES]


@pytest.fixture
def folder(tmp_path, monkeypatch, sounds):
    """Create a folder with a recording of six sentences, and six short clips of which two have transcripts."""
    monkeypatch.chdir(tmp_path)
    Path("recs/clips").mkdir(parents=True)
    soundfile.write("recs/talk.wav", np.concatenate([np.pad(each, (0, RATE)) for each in sounds]), RATE)
    for number, sound in enumerate(sounds):
        soundfile.write(f"recs/clips/{number}.flac", sound, RATE)
    for number in (0, 1):
        Path(f"recs/clips/{number}.txt").write_text(SENTENCES[number], "utf-16")
    return Path("recs")


@pytest.fixture
def prepare(whisper, capfd, monkeypatch):
    """Return a function that prepares a dataset and returns its texts by clip, logging output and Whisper calls."""
    transcribe = Whisper.transcribe

    def counting(self, sounds, language):
        sounds = list(sounds)
        run.batches.append(len(sounds))
        for each in transcribe(self, sounds, language):
            run.transcribed += 1
            yield each

    def run(*paths, **options):
        run.transcribed = 0
        run.batches = []
        tune.prepare(list(map(Path, paths)), Path("voice").absolute(), Options(whisper, **options), Console(True))
        run.output = capfd.readouterr().err
        run.clips = list(read_dataset(Path("voice/dataset/metadata.csv").absolute(), "en").clips)
        return {Path(clip.name).stem[:13]: clip.text for clip in run.clips}

    monkeypatch.setattr(Whisper, "transcribe", counting)
    return run


def minutes(output):
    rows = (
        line.rpartition(" ") for line in output.splitlines() if line.startswith(("in clips", "pauses", "left", "all"))
    )
    return [float(figure) for *_, figure in rows]


def test_only_what_needs_it_is_cut_and_transcribed_and_every_minute_is_counted(folder, prepare):
    soundfile.write(folder / "hush.wav", np.random.default_rng(0).normal(0, 0.01, 12 * RATE), RATE)
    (folder / "broken.wav").write_text("no sound")
    soundfile.write(folder / "nan.wav", np.full(RATE, np.nan), RATE, "FLOAT")
    (folder / "script.txt").write_text("What I meant to say.")
    shutil.copy(folder / "clips/5.flac", folder / "twin.flac")
    with pytest.warns(UserWarning, match=r"has the name of script\.txt"):
        texts = prepare(folder)

    assert [texts.pop(str(number)) for number in range(6)] == SENTENCES[:2] + [HEARD] * 4
    assert [name[:5] for name in texts] == ["talk_"] * 6 and prepare.transcribed == 10
    assert sorted(filter(None, prepare.batches)) == [4, 6], "the short recordings share a batch"
    assert {(clip.speaker, clip.language) for clip in prepare.clips} == {("voice", "en")}
    assert Path("voice/dataset/wavs/0.flac").read_bytes() == (folder / "clips/0.flac").read_bytes()
    left_out = Path("voice/dataset/left_out.txt").read_text()
    assert all(reason in left_out for reason in ("broken.wav", "not numbers", "no speech was found", "it is a copy of"))
    *parts, total = minutes(prepare.output)
    given = [path for path in folder.rglob("*") if path.suffix in (".wav", ".flac") and path.stem != "broken"]
    assert total == pytest.approx(sum(soundfile.info(path).duration for path in given) / 60, abs=0.05)
    assert sum(parts) == pytest.approx(total, abs=0.15) and min(parts) > 0


def test_a_list_text_files_and_subtitles_serve_side_by_side_also_as_a_shell_expands_them(folder, prepare):
    (folder / "metadata.csv").write_text("File;Text;Speaker\nclips/2.flac;Listed.;Ann\nclips/0.flac;Wins.;Ann\n")
    (folder / "talk.srt").write_text("1\n00:00:00,000 --> 00:00:02,500\nFirst cue.\n")
    texts = prepare(folder)
    assert [texts[name] for name in ("0", "1", "2", "3", "talk")] == [
        "Wins.",
        SENTENCES[1],
        "Listed.",
        HEARD,
        "First cue.",
    ]
    assert {clip.speaker for clip in prepare.clips} == {"Ann"} and prepare.transcribed == 3
    assert soundfile.info("voice/dataset/wavs/talk.wav").duration == 2.5
    assert "none of its timed lines" in Path("voice/dataset/left_out.txt").read_text()

    shutil.rmtree("voice")
    assert prepare(*folder.glob("*.*"), *folder.glob("clips/*")) == texts


def test_without_ffmpeg_an_m4a_is_not_quietly_left_out(folder, prepare, monkeypatch):
    (folder / "talk.m4a").write_bytes(b"\0\0\0\x1cftypM4A ")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(dstts.UserError, match=r"talk\.m4a.*need FFmpeg"):
        prepare(folder)


def test_an_interruption_loses_no_finished_recording(folder, prepare, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("dstts.tools.tune.clips.cut", Mock(side_effect=KeyboardInterrupt))
        prepare(folder)
    assert len(prepare(folder)) == 12 and prepare.transcribed == 6


@pytest.mark.parametrize("stem", ["a", "b", "c", "d"])
def test_a_clip_in_eight_is_held_out_whatever_their_names(tmp_path, monkeypatch, stem):
    monkeypatch.chdir(tmp_path)
    Path("recs").mkdir()
    for number in range(32):
        soundfile.write(f"recs/{stem}{number}.wav", np.random.default_rng(number).normal(0, 0.1, 4000), 16000)
        Path(f"recs/{stem}{number}.txt").write_text("red")
    dataset = tune.prepare([Path("recs")], tmp_path / "voice", Options("no Whisper is needed"), Console(False))
    data = Data(train=dataset.state.folder, held_out=held_out_fraction(dataset.clips))
    assert make_dataset(read_listings(data), data).training_clips == 28


def test_a_long_recordings_transcript_is_split_among_its_clips(folder, prepare):
    (folder / "talk.txt").write_text("RED, red!\n" * 6)
    assert set(prepare(folder / "talk.wav").values()) == {"RED, red!"}

    transcript = "Chapter 1. In 1455 Schoeffer printed it, at Maintz. Nobody reads this line. It sold — well enough."
    heard = [
        "Music.",
        "In fourteen fifty-five Schaefer printed it at Mainz.",
        "It sold well enough",
        "Thanks for listening.",
    ]
    assert split_transcript(transcript, heard, "en") == [
        None,
        "In 1455 Schoeffer printed it, at Maintz.",
        "It sold — well enough.",
        None,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gone --out voice", "cannot read gone"),
        ("recs --out recs", "is where the voice and its dataset go"),
        ("recs --out base", "did not make"),
        ("recs --out voice --language Elvish", "takes a code"),
        ("seed=1 --out voice", "give the recordings"),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(folder, arguments, message):
    kokoro.write_base(Path("base"))
    before = sorted(Path().rglob("*"))
    with pytest.raises(dstts.UserError, match=message):
        app(["tune", "--base", "base", *arguments.split()], standalone_mode=False)
    assert sorted(Path().rglob("*")) == before


@pytest.mark.slow
def test_killed_on_two_ranks_the_same_command_finishes_the_voice(folder, whisper):
    subprocess.run(["ffmpeg", "-v", "error", "-i", folder / "talk.wav", folder / "talk.m4a"], check=True)
    (folder / "talk.wav").unlink()
    line = ["dstts", "tune", folder, "--base", kokoro.write_base(Path("base"), {"af_heart": 3}), "--out", "voice"]
    line += ["--ranks", 2, "--whisper", whisper, f"evaluate.recogniser={whisper}", "evaluate.naturalness=false"]
    line += ["evaluate.clips=1", "phases.voice.steps=2", "phases.tune.steps=2", "trial=false"]
    with started(*line, log=Path("log")) as process:
        wait_until(lambda: Path("voice/step-2").exists() or process.poll() is not None)
        os.killpg(process.pid, signal.SIGKILL)
    assert not Path("voice/export").exists(), Path("log").read_text()

    output = command(*line)
    assert "resuming from" in output and "transcribing" not in output and "2 cpu rank(s)" in output
    assert ["before", "after", "recordings"] in [each.split() for each in output.splitlines()]
    assert output.endswith("voice/report.html\n") and len(values(Path("voice"), "loss")) == 4
    assert dstts.load("voice").voices == dstts.load("voice/export").voices == ["voice"]
    assert read_config(Path("voice/export"))["step"] == dstts.Run("voice").best_step


def test_a_transcript_without_spaces_is_split_without_changing_its_characters():
    written = ["今天早上水开了，请拿两个杯子。", "「茶很快就好」她说。", "我们用 iPhone 拍了一张照片。"]
    heard = ["今天早上水开了请拿两个被子", "茶很快就好他说", "我们用iPhone拍了一张照片"]
    assert split_transcript("".join(written), heard, "zh") == written
