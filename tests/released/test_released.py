"""Test that what a release stored resumes and speaks as it did there, also in another folder. See `store.py`."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.ndimage import binary_opening
from scipy.signal import correlate

import dstts
from dstts.data.listing import read_dataset
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.export import KokoroModel
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.export import export_run
from tests.released.store import ARCHIVES, CORRECTED, LONG_TEXT, LORA_LANGUAGES, RUNS, TEXT, TUNE, greedy_speech
from tests.support.commands import command
from tests.support.results import metrics
from tests.support.xtts import train

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")
# What ce41aee made of LONG_TEXT. The stored audio is of these phonemes, and English is now read with misaki's lexicon.
LONG_PHONEMES = "bɹˈɪŋ ðə ɹˈɛd ænd ðə ɡɹˈin kˈʌps ʌv tˈi əlˈɔŋ tə ðə ɡˈɑɹdən tədˈA, ænd lˈiv ðə blˈu wˈʌnz ɪnðə kˈɪʧən."


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Return a function that unpacks the archive which holds a part into the working directory."""

    def run(part):
        (commit,) = (commit for commit, parts in ARCHIVES.items() if part in parts)
        with tarfile.open(Path(__file__).with_name(f"{commit}.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path

    monkeypatch.chdir(tmp_path)
    return run


def without_pauses(audio):
    """Drop the digital silence between sentences, whose length does not depend on the model."""
    return audio[~binary_opening(audio == 0, np.ones(1000))]


def assert_same_speech(found, expected):
    np.testing.assert_allclose(without_pauses(found), without_pauses(expected), atol=0.01 * abs(expected).max())


def assert_long_sentence_contains(export, stored):
    speech = dstts.load(export).speak(LONG_PHONEMES).audio
    expected = np.load(stored).astype(np.float32)
    start = correlate(speech, expected, "valid").argmax()
    error = speech[start : start + len(expected)] - expected
    assert np.linalg.norm(error) < 0.03 * np.linalg.norm(expected)  # Rounding in the pitch adds up in the phase.


@pytest.mark.parametrize("family", RUNS)
def test_a_checkpoint_and_its_config_resume_with_the_same_losses(unpack, family):
    project = unpack(family)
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
def test_the_config_that_a_run_wrote_finds_the_run_in_its_new_place(unpack, family):
    project = unpack(family)
    config = resolve_config(project / family / "run/config.yaml")
    assert (config.run_dir, config.data.train[0].path) == (project / family / "run", project / "data")


@pytest.mark.parametrize("part", LORA_LANGUAGES)
def test_an_xtts_lora_checkpoint_its_export_and_its_base_speak_as_they_did(unpack, part):
    folder = unpack(part) / part
    export_run(folder / "run", folder / "again")
    for export, speech in (("export", "speech"), ("again", "speech"), ("base", "base-speech")):
        assert_same_speech(greedy_speech(dstts.load(folder / export)), np.load(folder / f"{speech}.npy"))


def test_an_xtts_export_and_a_checkpoint_speak_as_they_did(unpack):
    """Compare greedy speech, since XTTS's sampler draws other random numbers from a seed than the release's did."""
    folder = unpack("xtts") / "xtts"
    expected = np.load(unpack("xtts-lora-1") / "xtts-lora-1/base-speech.npy")  # That base is this export.
    export_run(folder / "run", folder / "again")
    for export in ("export", "again"):
        assert_same_speech(greedy_speech(dstts.load(folder / export)), expected)


@pytest.mark.parametrize("family", ["styletts2", "tacotron2", "tacotron", "wavernn"])
def test_an_export_and_a_checkpoint_speak_as_they_did(unpack, family):
    folder = unpack(family) / family
    export_run(folder / "run", folder / "again")
    for export in (folder / "export", folder / "again"):
        voice = dstts.load("tacotron/export", vocoder=export) if family == "wavernn" else dstts.load(export)
        assert_same_speech(voice.speak(TEXT).audio, np.load(folder / "speech.npy"))


def test_a_kokoro_export_and_checkpoint_speak_a_long_sentence_as_they_did(unpack):
    folder = unpack("kokoro") / "kokoro"
    export_run(folder / "run", folder / "again")
    for export in ("export", "again"):
        assert_long_sentence_contains(folder / export, folder / "speech.npy")


def test_a_kokoro_export_opens_whole_and_its_networks_compute_what_they_did(unpack):
    folder = unpack("kokoro") / "kokoro"
    weights = load_file(folder / "export/model.safetensors")
    styles = weights.pop("voices")
    model = KokoroModel.of(BASES.open(str(folder / "export")))
    network = model.network()
    torch.testing.assert_close(dict(network.state_dict()), weights, rtol=0, atol=0)
    assert model.vocabulary == json.loads((folder / "export/config.json").read_text())["vocabulary"]
    assert list(model.voices) == dstts.load(folder / "export").voices == ["bo", "ann"]
    for voice, style in zip(model.voices.values(), styles, strict=True):
        assert any(torch.allclose(row, style, atol=1e-6) for row in voice)

    stored = load_file(folder / "outputs.safetensors")
    inputs = stored.pop("tokens"), stored.pop("style")
    with torch.no_grad():
        durations, _ = network.durations(*inputs)
        audio, prosody = network.speak(*inputs, torch.Generator().manual_seed(0))
    assert_same_speech(audio.numpy(), stored.pop("audio").numpy())
    torch.testing.assert_close({"durations": durations, **prosody._asdict()}, stored, rtol=1e-4, atol=1e-4)


def test_an_llm_export_speaks_in_its_stored_voice_and_both_it_and_the_checkpoint_take_a_voice_file(unpack):
    folder = unpack("llm") / "llm"
    model = dstts.load(folder / "export")
    assert model.voices == ["bo", "ann"]
    assert_same_speech(greedy_speech(model), np.load(folder / "speech.npy"))
    cloned = np.load(folder / "cloned.npy")
    assert_same_speech(greedy_speech(model, folder / "bo.voice"), cloned)

    manifest = folder / "run/step-1/checkpoint.json"  # An export copies the codec from the path that this names.
    manifest.write_text(manifest.read_text().replace("/tmp/project/llm/codec", str(folder / "codec")))
    export_run(folder / "run", folder / "again")
    assert_same_speech(greedy_speech(dstts.load(folder / "again"), folder / "bo.voice"), cloned)


def test_a_tuned_voice_speaks_a_long_sentence_as_it_did(unpack):
    unpack("tune")
    assert_long_sentence_contains("voice/export", "tuned.npy")


def test_a_tune_folder_goes_on_with_the_users_edits_and_adds_only_the_new_recording(unpack):
    def texts():
        return [(clip.audio.path, clip.text) for clip in read_dataset(Path("voice/dataset").absolute(), "en").clips]

    unpack("tune")
    before = texts()
    sounds = [path.read_bytes() for path, _ in before]
    assert [text for _, text in before[2:]] == [CORRECTED, "Red red.", "Red red."]  # The talk gave four clips.
    for name in ("later.flac", "later.txt"):
        shutil.move(name, "recordings")

    output = command("dstts", *TUNE.split(), "phases.tune.steps=2", "evaluate.speak=false")
    assert "resuming from" in output
    *kept, (_, added) = texts()
    assert kept == before
    assert added == "We will see you later."
    assert [path.read_bytes() for path, _ in before] == sounds
    assert newest_checkpoint(Path("voice")).manifest.position.step == 3
    voice = dstts.load("voice/export")
    assert voice.voices == ["voice"]
    assert len(voice.speak(LONG_TEXT).audio) > voice.sample_rate
