"""Test that `dstts speak` and `dstts.load` accept each family's published weights unchanged."""

import pytest
import torch

import dstts
from dstts.api.registry import family_of
from tests.support import coqui, upstream


def test_coquis_xtts_speaks_with_its_stock_voices_or_a_recording(tmp_path, dataset):
    folder = coqui.write_folder(tmp_path / "XTTS-v2", weights := coqui.random_weights())
    weights["gpt.mel_head.bias"][-1] = 100  # It stops at once.
    coqui.write_folder(folder, weights)
    with pytest.raises(dstts.UserError, match="comes without voices"):
        dstts.load(folder).speak("red")
    voice = {"gpt_cond_latent": torch.zeros(1, 32, 16), "speaker_embedding": torch.zeros(1, 512, 1)}
    torch.save({"Ana": voice}, folder / "speakers_xtts.pth")
    model = dstts.load(folder / "model.pth")
    assert (model.voices, model.languages[0]) == (["Ana"], "en")
    assert len(model.speak("red").audio)
    assert len(model.speak("red", voice=dataset / "wavs/2.wav").audio)


def test_a_styletts2_checkpoint_speaks(tmp_path, dataset):
    model = dstts.load(upstream.write_checkpoint(tmp_path / "epochs_2nd_00020.pth"))
    assert model.speak("red", voice=dataset / "wavs/2.wav").audio.std() > 0
    assert family_of(str(tmp_path)) == "styletts2"


def test_what_is_no_model_is_named(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pth")
    with pytest.raises(dstts.UserError, match="neither a dstts export nor the published weights"):
        dstts.load(tmp_path)
    with pytest.raises(dstts.UserError, match="there is nothing at"):
        dstts.load("my-vioce")
