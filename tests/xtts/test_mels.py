"""Test that mel spectrograms computed for a whole micro-batch equal those of each clip alone."""

import pytest
import torch

from dstts.families.xtts.config import Mel
from dstts.families.xtts.mels import AlignerAudio, Mels, distinct_frames
from dstts.nn.aligner import AlignerBatch

SETTINGS = [
    Mel(),
    Mel(reference_fft=4096, reference_hop=1024, reference_window=4096),
    Mel(hop=100, window=301, codec_fft=402, reference_fft=333, bands=20),
]


@pytest.mark.parametrize("settings", SETTINGS)
def test_concatenated_clips_get_the_mels_that_they_have_alone(settings):
    mel = Mels(settings, torch.rand(settings.bands) + 1).for_codec
    lengths = [6400, 2047, 9001, 2048, 2049]
    sounds = [torch.randn(length) for length in lengths]
    tokens = [torch.arange(count) for count in (3, 1, 4, 1, 5)]
    together = AlignerAudio.join(settings, tokens, lengths, sounds).to_batch(mel)
    torch.testing.assert_close(vars(together), vars(AlignerBatch.pad(tokens, [mel(sound).T for sound in sounds])))


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("longest", [6400, 8192, 8200])
def test_a_references_length_tells_which_of_its_frames_are_silent(settings, longest):
    lengths = [1, *range(1000, longest, 97), *range(longest - settings.window // 2 - 4, longest, 64), longest]
    audio = 1000 * torch.randn(len(lengths), longest) * (torch.arange(longest) < torch.tensor(lengths)[:, None])
    mels = Mels(settings, torch.ones(settings.bands)).for_reference(audio)
    kept, frames = distinct_frames(settings, lengths, longest)
    assert frames == mels.shape[2]
    for mel, count in zip(mels, kept, strict=True):
        needed = 1 + int((mel != mel[:, -1:]).any(dim=0).sum())
        assert needed <= count <= needed + 1
