"""Test what `dstts speak` writes, keeps and refuses."""

import numpy as np
import pytest
import soundfile
import torch

import dstts
from dstts.audio import files
from dstts.cli import app
from dstts.families.styletts2 import text as styletts2

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")


@pytest.fixture
def speak(exported, capfd):
    def speak(*arguments, model=exported):
        app(["speak", str(model), *map(str, arguments)], standalone_mode=False)
        return capfd.readouterr()

    return speak


def test_speech_does_not_use_cudnns_attention(exported):
    torch.backends.cuda.enable_cudnn_sdp(True)
    dstts.load(exported)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("ending", ["wav", "flac", "ogg", "mp3"])
def test_only_what_dstts_made_is_replaced(tmp_path, ending):
    path = tmp_path / f"take.{ending}"
    speech = dstts.Speech(np.full(8000, 0.1, "f"), 16000)
    path.touch()
    speech.save(path)
    speech.save(path)
    soundfile.write(path, np.zeros(4000), 16000)
    before = path.read_bytes()
    with pytest.raises(dstts.UserError, match="dstts did not make"):
        speech.save(path)
    assert path.read_bytes() == before
    speech.save(path, overwrite=True)
    assert soundfile.info(path).frames == 8000


def test_ten_minutes_are_saved_as_ogg(tmp_path):
    dstts.Speech(np.full(24000 * 600, 0.01, "f"), 24000).save(tmp_path / "book.ogg")
    assert soundfile.info(tmp_path / "book.ogg").duration == 600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--text red --out {}/me.wav", "dstts did not make"),
        ("--text red --out {0}/me.wav --voice {0}/me.wav --overwrite", "is the voice to imitate"),
        ("--text red --out {}/take.m4a", "must end in"),
        ("--text red --out {}/me.wav/take.wav", "cannot write"),
        ("--lines {0}/script.txt --out {0}", "did not make .*0001.wav"),
        ("--text red --out {0}/take.wav --voice {0}/me.wav --keep-voice {0}/me.voice", "exists.*--overwrite"),
        ("--lines {0}/long.txt --out {0}/takes", "at most 300,000"),
        ("--text red --text blue --out {}/take.wav", "--text is given 2 times"),
    ],
)
def test_mistakes_are_found_before_the_model_is_opened(tmp_path, speak, arguments, message):
    for name in ("me.wav", "0001.wav"):
        soundfile.write(tmp_path / name, np.zeros(100), 8000)
    (tmp_path / "script.txt").write_text("red")
    (tmp_path / "me.voice").write_text("mine")
    (tmp_path / "long.txt").write_text("red " * 250_000)
    with pytest.raises(dstts.UserError, match=message):
        speak(*arguments.format(tmp_path).split(), model=tmp_path / "no model")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_a_shorter_script_deletes_nothing_and_names_what_it_did_not_make(tmp_path, speak, flags):
    script = tmp_path / "script.txt"
    takes = tmp_path / "takes"
    script.write_text("red\nred\nred")
    speak("--lines", script, "--out", takes)
    soundfile.write(takes / "2024.wav", np.zeros(100), 8000)
    before = contents(takes)
    script.write_text("blue\n...")
    with pytest.warns(UserWarning, match="nothing to pronounce|also holds") as caught:
        speak("--lines", script, "--out", takes, *flags)
    said = " ".join(str(each.message) for each in caught)
    assert (
        "has nothing to pronounce, and gets no 0002.wav" in said and "also holds 0002.wav, 0003.wav, 2024.wav" in said
    )
    after = contents(takes)
    assert after.pop("0001.wav") != before.pop("0001.wav")
    assert after == before


def test_a_script_that_fails_replaces_no_take(tmp_path, speak, monkeypatch):
    script = tmp_path / "script.txt"
    takes = tmp_path / "takes"
    script.write_text("red")
    speak("--lines", script, "--out", takes)
    before = contents(takes)
    speak_each = dstts.Synthesizer.speak_each

    def fail_after_the_first(model, texts, **options):
        yield next(speak_each(model, texts, **options))
        raise dstts.UserError("the second line failed.")

    monkeypatch.setattr(dstts.Synthesizer, "speak_each", fail_after_the_first)
    script.write_text("blue\ngold")
    with pytest.raises(dstts.UserError, match="the second line"):
        speak("--lines", script, "--out", takes)
    assert contents(takes) == before


def test_a_voice_file_is_replaced_only_on_request_and_on_success(tmp_path, speak, exported, dataset):
    kept = tmp_path / "my.voice"
    voice = dstts.load(exported).clone(dataset / "wavs/0.wav")
    voice.save(kept)
    before = contents(tmp_path)
    with pytest.raises(dstts.UserError, match="already exists"):
        voice.save(kept)
    arguments = ["--voice", dataset / "wavs/2.wav", "--keep-voice", kept, "--out", tmp_path / "a.wav", "--overwrite"]
    with pytest.raises(dstts.UserError, match="nothing that the model can pronounce"):
        speak("--text", "...", *arguments)
    assert contents(tmp_path) == before
    speak("--text", "red", *arguments)
    assert dstts.Voice.open(kept).recordings[0].seconds == pytest.approx(1.4, abs=0.01)
    voice.save(kept, overwrite=True)
    assert kept.read_bytes() == before["my.voice"]


def test_a_tiny_temperature_takes_the_likeliest_sound_and_a_huge_one_is_refused(exported):
    model = dstts.load(exported)
    assert model.speak("e", temperature=1e-39).audio.tolist() == model.speak("e", temperature=0).audio.tolist()
    with pytest.raises(dstts.UserError, match="at most 100"):
        model.speak("e", temperature=1e39)


def test_a_dry_run_shows_the_pieces_and_a_long_text_its_progress(tmp_path, speak):
    assert speak("--text", "**Red** 1. Blue 👍", "--dry-run").out == "red one\nblue\n"
    assert "10/10" in speak("--text", "e! " * 10, "--out", tmp_path / "take.wav").err


def test_a_short_text_cannot_run_away_for_long(exported):
    model = dstts.load(exported)
    model._speaker._gpt.mel_head.bias[-1] = -1e9
    with pytest.warns(UserWarning, match="did not stop"):
        assert len(model.speak("go").audio) < 3 * model.sample_rate


def test_every_reference_is_heard_but_only_as_far_as_it_is_needed(tmp_path, exported, dataset, monkeypatch):
    model = dstts.load(exported)
    one = dataset / "wavs/0.wav"
    other = dataset / "wavs/2.wav"
    takes = [model.speak("red", voice=voice).audio.tobytes() for voice in (one, other, [one, other])]
    assert len(set(takes)) == 3

    soundfile.write(tmp_path / "long.wav", np.tile(soundfile.read(one)[0], 200), 16000)
    decoded = []
    decode = files.decode
    monkeypatch.setattr(files, "decode", lambda *a, **k: decoded.append(sound := decode(*a, **k)) or sound)
    excerpts = []
    excerpt = files.excerpt
    monkeypatch.setattr(files, "excerpt", lambda *a: excerpts.append(audio := excerpt(*a)) or audio)
    model.speak("red", voice=tmp_path / "long.wav")
    assert max(map(len, [*excerpts, *(sound.channels for sound in decoded)])) == 30 * 16000

    soundfile.write(tmp_path / "mute.wav", np.zeros(32000), 16000)
    with pytest.raises(dstts.UserError, match=r"mute\.wav: it is silent"):
        model.speak("red", voice=tmp_path / "mute.wav")


def test_a_sound_that_styletts2_has_no_token_for_is_named():
    assert styletts2.lost_in(styletts2.phonemize("lin", "fr")) == ["\N{COMBINING TILDE}"]
    assert styletts2.lost_in(styletts2.phonemize("lait", "fr")) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.speak(None),
        lambda model: model.speak(["red"]),
        lambda model: model.speak("red", voice=3),
        lambda model: model.speak("red", language=1),
        lambda model: model.speak("red", temperature="hot"),
        lambda model: model.speak("red", seed=0.5),
        lambda model: dstts.load(None),
        lambda model: dstts.Speech(np.zeros(9, "f"), 8000).save(7),
    ],
)
def test_a_wrong_type_is_named(exported, call):
    with pytest.raises(dstts.UserError, match=r"`\w+` must be"):
        call(dstts.load(exported))
