"""Test `dstts segment` with the real voice activity detector, speech from espeak-ng and a tiny Whisper."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

from dstts.audio.files import AudioFile, resample
from dstts.cli import app
from dstts.errors import UserError
from dstts.nn.whisper import Whisper
from dstts.run import data
from dstts.run.config import resolve_config
from dstts.tools.demo.digits import Espeak
from dstts.tools.segment.dataset import drafting_dataset
from dstts.tools.segment.recording import Detector, Recording, in_16_bits
from tests.support import xtts
from tests.support.whisper import write_whisper

RATE = 22050
SENTENCES = ("Bring two cups of tea along.", "The morning train was late again.", "Nobody knew where we were going.")


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"), " Red|red\nred.")


@pytest.fixture(scope="module")
def sentences():
    espeak = Espeak(words_per_minute=150, word_gap=0)
    return [espeak.say(text, "en-us") for text in SENTENCES]


@pytest.fixture(scope="module")
def talk(tmp_path_factory, sentences):
    """Write a recording of three sentences, with a long silence before the last."""
    pauses = [np.zeros(round(seconds * RATE)) for seconds in (0.5, 0.8, 3)]
    path = tmp_path_factory.mktemp("talk") / "talk.wav"
    soundfile.write(path, np.concatenate([part for pair in zip(pauses, sentences, strict=True) for part in pair]), RATE)
    return path


@pytest.fixture
def segment(tmp_path, whisper, capfd):
    def run(*arguments):
        usual = {"--out": tmp_path / "ann", "--whisper": whisper}
        line = ["segment", *(word for pair in usual.items() if pair[0] not in arguments for word in pair), *arguments]
        app(list(map(str, line)), standalone_mode=False)
        return capfd.readouterr().err

    return run


def rows(dataset):
    header, *lines = (dataset / "metadata.csv").read_text(encoding="utf-8").splitlines()
    assert header == "audio_file|text|speaker_name"
    assert sorted(line.split("|")[0] for line in lines) == sorted(f"wavs/{p.name}" for p in dataset.glob("wavs/*"))
    return [line.split("|") for line in lines]


def test_the_detector_needs_no_torchscript(monkeypatch, segment, talk):
    monkeypatch.delattr(torch.jit, "load", raising=False)
    assert "3 clips" in segment(talk)


def test_each_sentence_becomes_a_clip_with_the_recordings_own_samples(tmp_path, segment, talk, sentences):
    output = segment(talk)
    out = tmp_path / "ann"
    assert sorted(path.name for path in out.iterdir()) == ["left_out.txt", "metadata.csv", "wavs"]
    assert [row[1:] for row in rows(out)] == [["Red red red.", "ann"]] * 3
    whole = soundfile.read(talk)[0]
    for (name, _, _), sentence in zip(rows(out), sentences, strict=True):
        clip, rate = soundfile.read(out / name)
        start = round(float(".".join(re.fullmatch(r"wavs/talk_00h00m(\d\d)s(\d{3})\.wav", name).groups())) * RATE)
        assert rate == RATE
        assert np.array_equal(clip, whole[start : start + len(clip)])
        assert np.square(clip).sum() == pytest.approx(np.square(sentence).sum(), rel=1e-3)
    (line,) = (out / "left_out.txt").read_text().splitlines()
    assert re.fullmatch(rf"{talk}, 0:00:0\d\.\d+ to 0:00:0\d\.\d+: no speech was found in it\.", line)
    assert "warning: 1 part(s)" in output
    assert "talk.wav is taken to be in 'de'" in output

    dataset = data.read_data(resolve_config(xtts.write_config(tmp_path, out), []), None)[1]
    assert (len(dataset.clips), len(dataset.rejected)) == (3, 0)


def test_recordings_of_one_name_and_of_any_form_keep_their_clips_apart(tmp_path, segment, talk):
    (tmp_path / "other").mkdir()
    quiet = resample(AudioFile.open(talk).read(RATE), RATE, 48000).numpy() * 0.02
    soundfile.write(tmp_path / "other/Talk.mp3", np.stack([quiet, quiet], axis=1), 48000)
    soundfile.write(tmp_path / "a|b.flac", np.zeros(RATE), RATE)
    output = segment(talk, tmp_path / "other/Talk.mp3", tmp_path / "a|b.flac", "--speaker", "Bo", "--language", "en-GB")
    found = [
        (name.split("_")[0], who, soundfile.info(tmp_path / "ann" / name)) for name, _, who in rows(tmp_path / "ann")
    ]
    assert [(name, who, info.samplerate, info.channels) for name, who, info in found] == [
        *[("wavs/talk", "Bo", RATE, 1)] * 3,
        *[("wavs/Talk-2", "Bo", 48000, 1)] * 3,
    ]
    assert "a|b.flac, 0:00:00.000 to 0:00:01.000: no speech" in (tmp_path / "ann/left_out.txt").read_text()
    assert "taken to be" not in output


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
def test_a_format_that_needs_ffmpeg_is_cut_alike(tmp_path, segment, talk, sentences):
    subprocess.run(["ffmpeg", "-v", "error", "-i", talk, tmp_path / "talk.m4a"], check=True)
    segment(tmp_path / "talk.m4a")
    energies = [np.square(soundfile.read(tmp_path / "ann" / name)[0]).sum() for name, _, _ in rows(tmp_path / "ann")]
    assert energies == pytest.approx([np.square(sentence).sum() for sentence in sentences], rel=0.05)


def test_an_english_only_whisper_works(tmp_path, segment, talk):
    segment(talk, "--whisper", write_whisper(tmp_path / "english", "Red.", multilingual=False))
    assert [text for _, text, _ in rows(tmp_path / "ann")] == ["Red."] * 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_detector_gives_the_probabilities_of_sileros_frame_by_frame_model_across_blocks(tmp_path, sentences):
    detector = Detector()  # This imports Silero without changing torch's threads.
    from silero_vad import load_silero_vad

    samples = in_16_bits(resample(torch.tensor(np.concatenate(sentences * 6)).float(), RATE, 16_000).numpy())
    samples.tofile(tmp_path / "samples")
    blocks = []
    activity = detector(Recording(tmp_path / "samples", 16_000, len(samples), peak=1), blocks.append)
    expected = load_silero_vad(onnx=True).audio_forward(torch.from_numpy(samples) / 32768, 16_000)[0]
    assert len(blocks) > 1
    np.testing.assert_allclose(activity.speech, expected, atol=1e-4)


def test_the_detector_leaves_torch_its_threads(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("silero_vad")]:
        monkeypatch.delitem(sys.modules, name)
    torch.set_num_threads(2)
    try:
        Detector()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(("text", "reason"), [(" ...", "heard no words"), ("red " * 10, "did not end")])
def test_a_clip_without_a_text_is_not_listed(tmp_path, segment, talk, text, reason):
    with pytest.raises(UserError, match=reason):
        segment(talk, "--whisper", write_whisper(tmp_path / "odd", text))
    assert not (tmp_path / "ann").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{talk} {folder}/gone.wav", "cannot read .*gone.wav"),
        ("{talk} {folder}/config.json", "cannot read .*config.json"),
        ("{talk} {folder}", "is a folder"),
        ("{talk} {talk}", "is given twice"),
        ("{folder}/silence.wav", "give no clip.*\n.*silence.wav.*no speech was found"),
        ("{folder}/empty.wav", "empty.wav"),
        ("{talk} --min-seconds 0.4 --max-seconds 0.5", "has no pause in .* Raise --max-seconds"),
        ("{talk} --max-seconds 31", "at most 30"),
        ("{talk} --min-seconds 12", "less than --max-seconds"),
        ("{talk} --min-pause nan", "--min-pause must be"),
        ("{talk} --language englsh", "Did you mean 'english'"),
        ("{talk} --language fr", "does not know 'fr', only "),
        ("{talk} --speaker a|b", "cannot name the speaker"),
        ("{talk} --whisper {folder}/gone", "--whisper: cannot load"),
        ("{talk} --whisper {folder}", "is a wavlm model"),
        ("{talk} --out {folder}/config.json/ann", "cannot write to"),
    ],
)
def test_a_mistake_is_named_before_the_weights_load_and_leaves_nothing(
    tmp_path, segment, talk, monkeypatch, arguments, message
):
    monkeypatch.delattr(Whisper, "model")
    (tmp_path / "config.json").write_text('{"model_type": "wavlm"}')
    soundfile.write(tmp_path / "silence.wav", np.random.default_rng(0).normal(0, 1e-3, 2 * RATE), RATE)
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), RATE)
    with pytest.raises(UserError, match=message):
        segment(*(argument.format(talk=talk, folder=tmp_path) for argument in arguments.split()))
    assert not (tmp_path / "ann").exists()


def test_a_missing_extra_is_named(segment, talk, monkeypatch):
    monkeypatch.setitem(sys.modules, "silero_vad", None)
    with pytest.raises(UserError, match=r"Install dstts\[segment\]"):
        segment(talk)


def test_a_list_is_never_overwritten_even_if_it_appears_meanwhile(tmp_path, segment, talk):
    listing = tmp_path / "ann/metadata.csv"
    with pytest.raises(UserError, match="never overwritten"), drafting_dataset(listing.parent) as draft:
        (draft / "metadata.csv").write_text("ours")
        listing.write_text("edited")
    with pytest.raises(UserError, match="never overwritten"):
        segment(talk, "--whisper", tmp_path / "not looked for")
    assert [(path, path.read_text()) for path in listing.parent.iterdir()] == [(listing, "edited")]


def test_an_interruption_leaves_no_dataset_and_a_killed_commands_draft_is_cleared(tmp_path, segment, talk):
    out = tmp_path / "ann"
    with pytest.raises(KeyboardInterrupt), drafting_dataset(out) as draft:
        (draft / "wavs/half.wav").touch()
        with pytest.raises(UserError, match="another `dstts segment` is writing"):
            segment(talk)
        assert (draft / "wavs/half.wav").exists()
        raise KeyboardInterrupt
    assert not out.exists()

    (draft / "wavs").mkdir(parents=True)
    (draft / "wavs/half.wav").touch()
    segment(talk)
    assert len(rows(out)) == 3
    assert not draft.exists()
