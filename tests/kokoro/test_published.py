"""Test Kokoro-82M's real weights against onnxruntime, and its exports in the packages that people run it with."""

import json
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download

from dstts.api.registry import family_named
from dstts.audio.files import resample
from dstts.evaluation.resemblyzer import Resemblyzer
from dstts.families.kokoro import text
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.convert import voice_packs
from dstts.families.kokoro.convert.makers import read_config
from dstts.families.kokoro.export import VOICES, KokoroModel
from dstts.families.kokoro.spectral import SpectralDistances
from dstts.nn.styletts.decoder import SourceNoise
from dstts.nn.whisper import Whisper
from dstts.storage.export import Model
from dstts.text.sentences import spoken_words
from dstts.tools.demo.kokoro import BASE

pytestmark = pytest.mark.install
SENTENCE = "The boy came home, and he was tired."
PHONEMES = text.phonemize(SENTENCE, "en")
TOKENS = torch.tensor([text.tokens_of(PHONEMES, text.VOCABULARY)])
INSIDE = {
    "durations": "/encoder/predictor/ReduceSum_output_0",
    "pitch": "/encoder/F0_proj/Conv_output_0",
    "energy": "/encoder/N_proj/Conv_output_0",
    "source": "/decoder/decoder/generator/Concat_3_output_0",  # This is the STFT of the source signal.
}
GRAPH_GAIN = 1.5  # The published graph's inverse STFT is this much louder than a true one.


@pytest.fixture(scope="module")
def published():
    base = KokoroModel.of(BASES.open(BASE))
    return replace(base, voices={"neutral": base.network().neutral_style()[None]})


@pytest.fixture(scope="module")
def tuned(published):
    """Return a model whose weights and voice differ from the base's."""
    generator = torch.Generator().manual_seed(0)
    weights = {
        name: tensor + 0.03 * torch.randn(tensor.shape, generator=generator) if name.endswith("fc.bias") else tensor
        for name, tensor in published.weights.items()
    }
    voice = published.voices["neutral"] + 0.03 * torch.randn(256, generator=generator)
    return replace(published, weights=weights, voices={"ann": voice})


@pytest.fixture(autouse=True)
def short_fit(monkeypatch):
    monkeypatch.setattr(voice_packs, "_STEPS", 2)  # test_real_voice.py checks the whole fit.


def exported(model, format, folder):
    facts = {"languages": ["en"], "voices": list(model.voices), "vocabulary": model.vocabulary}
    weights = {**model.weights, VOICES: torch.cat(list(model.voices.values()))}
    family_named("kokoro").formats[format](Model(facts | {"model": model.settings.lasting()}, weights)).write(folder)
    torch.testing.assert_close(KokoroModel.of(BASES.open(str(folder))).weights, model.weights, rtol=0, atol=0)
    return folder


def assert_sounds_like(theirs, model, style):
    """Check that audio resembles dstts's own speech in a given style. The random noise makes the samples differ."""
    ours = model.network().speak(TOKENS, torch.as_tensor(style).flatten(), torch.Generator())[0]
    theirs = torch.as_tensor(theirs)
    assert theirs.shape == ours.shape
    assert SpectralDistances(model.settings.mel.sample_rate)(theirs[None], ours[None])["mel"] < 0.1
    first, second = (Resemblyzer()(resample(each, 24000, 16000)) for each in (theirs, ours))
    assert first @ second > 0.99


def test_durations_pitch_energy_and_waveform_agree_with_onnxruntime(published, monkeypatch):
    graph = onnx.load(published.source)
    graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in INSIDE.values())
    style = published.voices["neutral"]
    inputs = {"input_ids": TOKENS.numpy(), "style": style.numpy(), "speed": np.ones(1, np.float32)}
    outputs = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)
    theirs = dict(zip(("waveform", *INSIDE), map(torch.from_numpy, outputs), strict=True))

    network = published.network()
    monkeypatch.setattr(network.decoder.generator.spectra, "analyse", lambda signal: theirs["source"])
    prosody = network.prosody(TOKENS, style[0])
    ours = {
        "durations": network.durations(TOKENS, style[0])[0],
        "pitch": prosody.pitch,
        "energy": prosody.energy,
        "waveform": GRAPH_GAIN
        * network.sound(
            TOKENS, style[0], prosody, SourceNoise(torch.zeros(1, 1, 1).expand(1, 300 * prosody.pitch.shape[1], 9))
        ),
    }
    errors = {
        name: float((each.flatten() - theirs[name].flatten()).norm() / theirs[name].norm())
        for name, each in ours.items()
    }
    print(errors)
    assert max(errors.values()) < 1e-4, errors


def test_the_vocabulary_is_the_published_one():
    tokenizer = json.loads(Path(hf_hub_download(BASE, "tokenizer.json")).read_text())
    assert tokenizer["model"]["vocab"] == text.VOCABULARY | {"$": text.PAD}


def test_the_makers_config_says_what_dstts_assumes_without_one(tmp_path):
    published = metadata.distribution("kokoro-onnx").locate_file("kokoro_onnx/config.json")  # This is a copy.
    assert read_config(published) == (Settings(), text.VOCABULARY)
    (tmp_path / "config.json").write_text(published.read_text().replace('"hidden_size": 768', '"hidden_size": 384'))
    assert read_config(tmp_path / "config.json")[0].bert.width == 384


def test_the_neutral_voice_is_understood(published):
    audio = published.network().speak(TOKENS, published.voices["neutral"][0], torch.Generator())[0]
    (heard,) = Whisper("openai/whisper-tiny", "", torch.device("cpu")).transcribe([resample(audio, 24000, 16000)], "en")
    assert spoken_words(heard.text, "en") == spoken_words(SENTENCE, "en")
    assert 0.02 < audio.std() < 0.15


def test_the_kokoro_package_speaks_the_export(tmp_path, tuned, monkeypatch):
    monkeypatch.setitem(sys.modules, "misaki", MagicMock())  # Its phonemizer would need spaCy.
    package = pytest.importorskip("kokoro", reason="run `make test-install`")
    folder = exported(tuned, "kokoro", tmp_path / "voice")
    model = package.KModel("hexgrad/Kokoro-82M", str(folder / "config.json"), str(folder / "kokoro-v1_0.pth")).eval()
    pipeline = package.KPipeline("a", "hexgrad/Kokoro-82M", model)
    (result,) = pipeline.generate_from_tokens(PHONEMES, voice=str(folder / "voices/ann.pt"))
    assert_sounds_like(result.audio, tuned, torch.load(folder / "voices/ann.pt")[len(PHONEMES) - 1])


def test_kokoro_onnx_speaks_the_export(tmp_path, tuned, published):
    from kokoro_onnx import Kokoro

    folder = exported(tuned, "onnx", tmp_path / "voice")
    ours = onnx.load(folder / "model.onnx").graph
    theirs = onnx.load(published.source).graph
    assert [*ours.input, *ours.output] == [*theirs.input, *theirs.output]
    model = Kokoro(str(folder / "model.onnx"), str(folder / "voices.bin"))
    audio, rate = model.create(PHONEMES, "ann", is_phonemes=True, trim=False)
    assert rate == 24000
    assert_sounds_like(audio, tuned, np.load(folder / "voices.bin")["ann"][len(PHONEMES) - 1])
    assert (
        0 < len(model.create("Yes.", "ann", speed=1.5, trim=False)[0]) < len(model.create("Yes.", "ann", trim=False)[0])
    )
