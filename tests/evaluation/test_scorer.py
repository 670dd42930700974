"""Test the default scoring models for similarity and naturalness on real speech."""

import sys
from importlib import metadata
from types import SimpleNamespace

import pooch
import pytest
import torch

from dstts.audio.files import resample
from dstts.config.evaluation import Evaluate
from dstts.data.listing import read_dataset
from dstts.evaluation.resemblyzer import Resemblyzer
from dstts.evaluation.samples import Sample, choose_items, recorded_samples
from dstts.evaluation.scorer import RATE, Scorer
from dstts.synthesis import load
from dstts.tools.demo.digits import Espeak


@pytest.fixture(scope="module")
def clips(test_data):
    return read_dataset(test_data / "ljspeech32", "en").clips


@pytest.mark.slow
def test_a_recording_scores_far_above_another_voice_and_above_babble(clips, exported):
    item = choose_items(Evaluate(clips=1), clips[3:4], clips[4:])[0]
    espeak = Espeak(160, 0)
    babble = load(exported).speak("red blue gold " * 3, voice=item.references[0].path)
    samples = [
        *recorded_samples([item]),
        Sample(item, torch.from_numpy(espeak.say(item.prompt.text, "en-us+f2")), espeak.sample_rate),
        Sample(item, torch.from_numpy(babble.audio), babble.sample_rate),
    ]
    recording, *others = Scorer(Evaluate(), torch.device("cpu")).score(samples)
    assert recording.similarity > 0.9
    assert max(take.similarity for take in others) < 0.65
    assert recording.naturalness > 4
    assert others[1].naturalness < recording.naturalness - 1


@pytest.mark.install  # The package takes long to import.
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_vectors_are_those_of_the_resemblyzer_package(clips, monkeypatch):
    versions = SimpleNamespace(get_distribution=metadata.distribution)
    monkeypatch.setitem(sys.modules, "pkg_resources", versions)  # Setuptools has dropped it.
    import resemblyzer

    ours = Resemblyzer()
    theirs = resemblyzer.VoiceEncoder("cpu")
    for clip, gain in zip(clips[:3], (1, 1, 0.02), strict=True):
        audio = torch.nn.functional.pad(gain * resample(clip.audio.read(22050), 22050, RATE), (RATE, RATE))
        assert ours(audio).numpy() @ theirs.embed_utterance(resemblyzer.preprocess_wav(audio.numpy())) > 0.97


def test_without_the_default_speaker_model_a_run_is_warned_and_goes_without(monkeypatch, dataset):
    def unreachable(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    monkeypatch.setattr(pooch, "retrieve", unreachable)
    scorer = Scorer(Evaluate(naturalness=False), torch.device("cpu"))
    settings, (warning,) = scorer.check(["en"])
    assert settings.speaker_model == "none"
    assert "no similarities" in warning
    assert "pip install --no-deps resemblyzer" in warning
    clips = read_dataset(dataset, "en").clips
    (take,) = scorer.score(list(recorded_samples(choose_items(Evaluate(clips=1), clips[:1], clips[1:]))))
    assert take.similarity is None
