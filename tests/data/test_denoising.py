import pytest
import torch
import torch.nn.functional as F

from dstts.audio.denoising import denoise


def decibels(signal):
    return 10 * signal.square().mean().log10().item()


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
@pytest.mark.parametrize("padding", [0, 1])
def test_the_noise_in_pauses_falls_and_the_voice_keeps_its_waveform(rate, padding):
    time = torch.arange(3 * rate + 7) / rate
    voice = 0.1 * sum((2 * torch.pi * 150 * harmonic * time).sin() / harmonic for harmonic in range(1, 9))
    voice *= (time > 1) & (time < 2)
    noise = 0.007 * torch.randn(len(time), generator=torch.Generator().manual_seed(0))
    padded = F.pad(voice + noise, (0, padding * rate))  # Digital silence must not be taken for the noise.
    cleaned = denoise(padded, rate)
    assert cleaned.shape == padded.shape
    assert decibels(cleaned[: rate // 2]) < decibels(noise) - 13
    speech = slice(round(1.1 * rate), round(1.9 * rate))
    assert decibels(cleaned[speech] - voice[speech]) < decibels(voice[speech]) - 20


def test_silence_and_a_clip_shorter_than_a_frame_stay_finite():
    assert not denoise(torch.zeros(8000), 16000).any()
    assert denoise(torch.ones(300), 16000).isfinite().all()
