"""Test reading a document into one audio file with subtitles."""

import json
import weakref

import numpy as np
import pysubs2
import pytest
import soundfile

import dstts
from dstts import UserError
from dstts.audio.files import is_synthesised
from dstts.cli import app
from dstts.synthesis import documents
from dstts.synthesis.subtitles import write_subtitles
from dstts.synthesis.timing import Sentence
from tests.support.beeper import RATE, Beeper, beeper, beeps

LONG = (
    "When the tide had gone out, we walked along the wall to the old harbour, where nobody had moored a boat for years."
)
CHAPTER = f'# The Café\n\n"Are you coming?" asked Niamh. {LONG}\n\n- salt\n- 2 eggs\n'


@pytest.fixture
def chapter(tmp_path):
    (tmp_path / "chapter.md").write_text(CHAPTER, encoding="utf-8")
    return tmp_path / "chapter.md"


@pytest.fixture
def speak(monkeypatch, capfd):
    monkeypatch.setattr("dstts.synthesis.load", lambda *_, **__: beeper())

    def speak(*arguments):
        app(["speak", "model", *map(str, arguments)], standalone_mode=False)
        return capfd.readouterr()

    return speak


def test_the_command_and_python_give_the_same_recording_and_times(tmp_path, chapter, speak):
    (tmp_path / "names.tsv").write_text("Niamh\tNeev\n")
    options = ["--lexicon", tmp_path / "names.tsv", "--loudness", -19]
    speak("--file", chapter, "--out", tmp_path / "a.wav", "--subtitles", tmp_path / "a.json", *options)
    speak("--text", CHAPTER, "--out", tmp_path / "b.wav", "--subtitles", tmp_path / "b.json", *options)
    speech = beeper().speak(CHAPTER, lexicon={"Niamh": "Neev"}, loudness=-19)
    for name in "ab":
        np.testing.assert_allclose(soundfile.read(tmp_path / f"{name}.wav")[0], speech.audio, atol=1e-4)
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    segments = json.loads((tmp_path / "a.json").read_bytes())["segments"]
    assert [each["text"] for each in segments] == ["The Café", '"Are you coming?" asked Niamh.', LONG, "salt", "2 eggs"]
    times = [(word["start"], word["end"]) for each in segments for word in each["words"]]
    np.testing.assert_allclose(times, beeps(speech.audio), atol=0.011)
    assert "asked Neev\n" in speak("--file", chapter, "--dry-run", *options).out


@pytest.mark.parametrize("ending", ["srt", "vtt"])
def test_cues_are_short_hold_every_word_and_start_with_their_sound(tmp_path, chapter, ending):
    beeper().speak_file(chapter, tmp_path / "a.flac", subtitles=tmp_path / f"a.{ending}")
    cues = pysubs2.load(str(tmp_path / f"a.{ending}"))
    lines = [cue.plaintext.split("\n") for cue in cues]
    assert max(map(len, lines)) == 2 and max(len(line) for each in lines for line in each) <= 42
    assert " ".join(lines[2] + lines[3]) == LONG and lines[2][-1].endswith(",")
    heard = beeps(soundfile.read(tmp_path / "a.flac")[0])
    firsts = np.cumsum([0, *(len(cue.plaintext.split()) for cue in cues)])
    np.testing.assert_allclose([cue.start / 1000 for cue in cues], heard[firsts[:-1], 0], atol=0.011)
    np.testing.assert_allclose([cue.end / 1000 for cue in cues], heard[firsts[1:] - 1, 1], atol=0.011)


def test_text_stays_text_in_webvtt_and_hours_are_counted(tmp_path):
    write_subtitles(tmp_path / "a.vtt", [Sentence("a --> <v b> & c", 3599.9996, 36001.5)])
    expected = "WEBVTT\n\n01:00:00.000 --> 10:00:01.500\na --&gt; &lt;v b&gt; &amp; c\n\n"
    assert (tmp_path / "a.vtt").read_text() == expected


def test_a_model_without_durations_gets_a_cue_for_each_sentence(exported):
    with pytest.warns(UserWarning, match="did not stop"):
        model = dstts.load(exported)
        model._speaker._gpt.mel_head.bias[-1] = -1e9
        speech = model.speak("Go. [pause:1s] No.")
    first, second = speech.sentences
    assert (first.text, first.words, second.text) == ("Go.", (), "No.")
    assert second.start - first.end == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize(
    "content",
    [
        CHAPTER.replace("\n", "\r\n").encode("utf-8-sig"),
        CHAPTER.replace("\n", "\r").encode("utf-16"),
        f"---\ntitle: A book\ntags:\n  - sea\n---\n{CHAPTER}".encode(),
        CHAPTER.replace("salt", "**salt**").replace("\n", "  \n").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    (tmp_path / "saved.md").write_bytes(content)
    assert beeper().read_file(tmp_path / "saved.md") == beeper().read(CHAPTER)


@pytest.mark.parametrize("ending", ["wav", "ogg", "mp3"])
def test_no_audio_is_held_while_a_document_is_read(tmp_path, monkeypatch, ending):
    (tmp_path / "book.txt").write_text("We walked to the harbour. " * 100)
    made = []
    alive = []
    post_init = lambda speech: made.append(weakref.ref(speech.audio))  # noqa: E731
    init = dstts.Speech.__init__
    monkeypatch.setattr(dstts.Speech, "__init__", lambda self, *a: init(self, *a) or post_init(self))
    count = lambda *_: alive.append(sum(each() is not None for each in made))  # noqa: E731
    out = tmp_path / f"book.{ending}"
    beeper().speak_file(tmp_path / "book.txt", out, on_sentence=count)
    assert len(alive) == 100 and max(alive) <= 3
    assert soundfile.info(out).duration == pytest.approx(165, abs=0.2) and is_synthesised(out)


def test_a_recording_too_long_for_a_wav_header_becomes_rf64(tmp_path, chapter, monkeypatch):
    monkeypatch.setattr(documents, "_LARGEST_WAV", RATE)
    beeper().speak_file(chapter, tmp_path / "a.wav")
    assert soundfile.info(tmp_path / "a.wav").format == "RF64" and is_synthesised(tmp_path / "a.wav")


def test_a_mistake_on_the_last_page_is_found_before_the_first_is_spoken(tmp_path, chapter):
    chapter.write_text(CHAPTER + "\nAsk [Bo](/bˈO/).", encoding="utf-8")
    speaker = Beeper()
    with pytest.raises(UserError, match="reads no phonemes"):
        dstts.Synthesizer(speaker).speak_file(chapter, tmp_path / "a.wav")
    assert not speaker.said


@pytest.mark.parametrize("name", ["a.wav", "a.srt"])
def test_a_file_that_is_saved_during_the_reading_is_kept(tmp_path, chapter, name):
    def save(done, total):
        (tmp_path / name).write_text("mine")

    with pytest.raises(UserError, match="overwrite"):
        beeper().speak_file(chapter, tmp_path / "a.wav", subtitles=tmp_path / "a.srt", on_sentence=save)
    assert (tmp_path / name).read_text() == "mine"


def test_an_interruption_keeps_the_earlier_recording_and_leaves_nothing_behind(tmp_path, chapter):
    beeper().speak_file(chapter, tmp_path / "a.wav")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        beeper().speak_file(chapter, tmp_path / "a.wav", subtitles=tmp_path / "a.srt", on_sentence=interrupt)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--file chapter.md --text Hi --out a.wav", "give one of"),
        ("--file missing.md --out a.wav", "missing.md"),
        ("--file book.epub --out a.wav", "neither plain text nor Markdown"),
        ("--file chapter.md --out a.wav --subtitles edited.srt", "edited.srt already exists"),
        ("--file chapter.md --out a.wav --subtitles a.txt", "must end in .srt"),
        ("--file a.json --out a.wav --subtitles a.json --overwrite", "never replaced"),
        ("--file chapter.md --out a.wav --loudness 19", "between -40 and -12"),
        ("--file chapter.md --out a.wav --loudness nan", "between -40 and -12"),
        ("--file chapter.md --out a.wav --lexicon missing.tsv", "missing.tsv"),
        ("--lines chapter.md --out takes --subtitles a.srt", "Use --file"),
    ],
)
def test_mistakes_are_found_before_the_model_is_opened(tmp_path, chapter, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edited.srt").write_text("mine")
    with pytest.raises(UserError, match=message):
        app(["speak", "no model", *arguments.split()], standalone_mode=False)


def test_a_long_document_shows_its_progress(tmp_path, speak):
    (tmp_path / "book.txt").write_text("Go on. " * 12)
    assert "12/12" in speak("--file", tmp_path / "book.txt", "--out", tmp_path / "a.wav").err
