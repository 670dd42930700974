"""Test the Python API, apart from `load` and `speak`."""

import base64
import io
import shutil

import numpy as np
import pytest
import soundfile
import torch
import yaml

import dstts
from dstts.audio.pacing import stretch
from dstts.audio.pitch import estimate_pitch
from dstts.cli import app
from tests.support import kokoro, xtts

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")


@pytest.fixture(scope="module")
def model(exported):
    return dstts.load(exported)


def said(model, voice):
    return model.speak("red", voice=voice).audio.tobytes()


def test_a_dict_trains_on_two_ranks_and_its_run_exports_and_speaks(tmp_path, dataset, capsys, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    path = xtts.write_config(tmp_path, dataset, phases=[{"name": "pretrain", "steps": 1}])
    config = yaml.safe_load(path.read_text()) | {"run_dir": tmp_path / "Zoë's run"}
    run = dstts.train(config, "phases.0.steps=2", ranks=2)
    assert "2 cpu rank(s)" in capsys.readouterr().out
    assert (run.folder, run.steps, run.best_step) == (tmp_path / "Zoë's run", [2], 2)
    takes = [dstts.load(each).speak("red").audio for each in (run.export(tmp_path / "voice"), run)]
    np.testing.assert_allclose(*takes, atol=1e-5)

    with pytest.raises(dstts.UserError, match=r"^the config: sed: unknown key. Did you mean 'seed'"):
        dstts.train(config | {"sed": 1})
    with pytest.raises(dstts.UserError, match=r"^cannot resume from .*seed was 0 and is now 1"):
        dstts.train(config | {"seed": 1})


def test_a_stream_makes_each_sentence_when_asked_and_adds_up_to_the_whole(model):
    done = []
    text = "Red. ... Green blue. Grey."
    pieces = model.stream(text, on_sentence=lambda count, total: done.append(count))
    first_sentence = [next(pieces)]
    while not first_sentence[-1].sentences:
        assert done == []
        first_sentence.append(next(pieces))
    assert done == [1]
    streamed = np.concatenate([each.audio for each in (*first_sentence, *pieces)])
    np.testing.assert_allclose(streamed, model.speak(text).audio, atol=1e-6, rtol=0)  # Chunks round differently.
    with pytest.raises(dstts.UserError, match=r"between 0\.25 and 4"):
        model.stream("Red.", speed=float("nan"))


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.3, 4])
def test_stretching_keeps_the_pitch_the_level_and_the_order(speed):
    audio = kokoro.tones([110, 220], [60, 60])
    stretched = stretch(audio, kokoro.RATE, speed)
    assert len(stretched) == round(len(audio) / speed)
    assert [estimate_pitch(half, kokoro.RATE, 300).median().item() for half in stretched.chunk(2)] == pytest.approx(
        [110, 220], rel=0.01
    )
    assert stretched.std().item() == pytest.approx(audio.std().item(), rel=0.03)


def test_speed_scales_kokoros_durations_and_stretches_other_models(tmp_path, model):
    paced = dstts.load(kokoro.write_base(tmp_path, {"af_heart": 3}))
    slow, usual = (paced.speak("Red green.", speed=speed).audio for speed in (0.5, 1))
    assert len(slow) == pytest.approx(2 * len(usual), rel=0.25) and len(slow) % kokoro.PAIR == 0
    assert not np.array_equal(slow, stretch(torch.from_numpy(usual), kokoro.RATE, 0.5))
    assert len(model.speak("red", speed=2).audio) == pytest.approx(len(model.speak("red").audio) / 2, abs=1)


def test_an_array_in_any_usual_form_is_the_voice_of_its_file(model, dataset):
    one = dataset / "wavs/0.wav"
    other = dataset / "wavs/4.wav"
    floats, rate = soundfile.read(one)
    forms = [
        (floats, rate),
        (rate, soundfile.read(one, dtype="int16")[0]),
        (torch.from_numpy(floats).float()[None], rate),
        (np.stack([floats, floats], axis=1), np.int64(rate)),
        dstts.Speech(floats.astype("f"), rate),
    ]
    assert {said(model, form) for form in forms} == {said(model, one)}
    assert said(model, [(floats, rate), other]) == said(model, [one, other]) != said(model, one)


@pytest.mark.parametrize(
    ("voice", "message"),
    [
        (np.ones(9000), "does not tell its sample rate"),
        ((np.ones(9000), 16), "sample rate must be"),
        ((np.full(9000, np.nan), 16000), "must be numbers"),
        ((np.full(9000, 20000.0), 16000), "32768"),
        ((np.ones((80, 900)), 16000), "up to 8 channels"),
        ((np.zeros(0), 16000), "up to 8 channels"),
        ((np.zeros(9000), 16000), "array: it is silent"),
    ],
)
def test_a_wrong_array_is_named(model, voice, message):
    with pytest.raises(dstts.UserError, match=message):
        model.speak("red", voice=voice)


def test_a_kept_voice_outlives_its_recordings(tmp_path, exported, model, dataset):
    references = [shutil.copy(dataset / f"wavs/{number}.wav", tmp_path) for number in (0, 4)]
    expected = said(model, references)
    voice = model.clone(references)
    options = [f"--voice={each}" for each in references] + [f"--keep-voice={tmp_path / 'cli.voice'}"]
    app(["speak", str(exported), "--text=red", f"--out={tmp_path / 'take.wav'}", *options], standalone_mode=False)
    for path in tmp_path.glob("*.wav"):
        path.unlink()
    voice.save(tmp_path / "ann.voice")
    assert {said(model, each) for each in (voice, tmp_path / "ann.voice", tmp_path / "cli.voice")} == {expected}

    (tmp_path / "cut.voice").write_bytes((tmp_path / "ann.voice").read_bytes()[:500])
    with pytest.raises(dstts.UserError, match="is damaged"):
        said(model, tmp_path / "cut.voice")
    with pytest.raises(dstts.UserError, match=r"must end in \.voice"):
        voice.save(tmp_path / "ann.wav")


def test_speech_saves_to_a_file_object_and_plays_in_a_notebook(tmp_path):
    speech = dstts.Speech(np.full(8000, 0.25, "f"), 16000)
    for options, format in [({}, "WAV"), ({"format": "MP3"}, "MP3")]:
        speech.save(buffer := io.BytesIO(), **options)
        assert soundfile.info(io.BytesIO(buffer.getvalue())).format == format
    with (tmp_path / "take.ogg").open("wb") as file:
        speech.save(file)
    assert soundfile.info(tmp_path / "take.ogg").format == "OGG"
    with pytest.raises(dstts.UserError, match="a binary file"):
        speech.save(io.StringIO())
    played = base64.b64decode(speech._repr_html_().split("base64,")[1].split('"')[0])
    assert np.array_equal(soundfile.read(io.BytesIO(played))[0], speech.audio)
