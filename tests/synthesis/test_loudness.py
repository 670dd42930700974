"""Loudness, against the standard's own figure and against FFmpeg's meter."""

import math
import re
import shutil
import subprocess

import pytest
import soundfile
import torch

from dstts.audio.loudness import integrated_loudness, normaliser

RATE = 24000


def sine(seconds, amplitude, rate=RATE):
    return amplitude * (torch.arange(round(seconds * rate)) * 2 * torch.pi * 997 / rate).sin()


def syllables(seed):
    """Return pulses of very different levels, a sibilant and a pause."""
    levels = torch.rand(12, generator=torch.Generator().manual_seed(seed)) ** 4
    time = torch.arange(RATE // 4) / RATE
    pulses = (-(time % 0.008) * 300).exp() * (time % 0.008 * 2 * torch.pi * 700).sin() * torch.hann_window(len(time))
    hiss = torch.randn(len(time) + 4, generator=torch.Generator().manual_seed(seed)).diff(n=4) * 0.01
    return torch.cat([*(level * pulses for level in levels), hiss * torch.hann_window(len(hiss)), torch.zeros(RATE)])


@pytest.mark.parametrize("rate", [16000, 22050, 48000])
def test_a_full_scale_sine_has_the_standards_loudness(rate):
    assert integrated_loudness([sine(1, 1, rate)], rate) == pytest.approx(-3.01, abs=0.15)


def test_pauses_and_quiet_passages_are_gated_out_and_a_short_sound_is_measured():
    assert integrated_loudness([sine(20, 0.1), torch.zeros(20 * RATE), sine(20, 0.01)], RATE) == pytest.approx(
        -23.01, abs=0.15
    )
    assert integrated_loudness([sine(0.05, 0.1)], RATE) == pytest.approx(-23.01, abs=0.2)
    assert integrated_loudness([torch.zeros(RATE)], RATE) == -math.inf
    assert not normaliser(lambda: [torch.zeros(RATE)], RATE, -19)(torch.zeros(RATE)).any()


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="FFmpeg's meter is the reference")
@pytest.mark.parametrize(("target", "ceiling"), [(-30, -3), (-19, -3), (-17, -1)])
def test_the_target_is_met_below_the_ceiling(tmp_path, target, ceiling):
    chunks = [syllables(seed) for seed in range(3)]
    audio = torch.cat(list(map(normaliser(chunks.copy, RATE, target), chunks)))
    soundfile.write(tmp_path / "a.wav", audio.numpy(), RATE, "FLOAT")
    command = ["ffmpeg", "-nostats", "-i", tmp_path / "a.wav", "-af", "ebur128=peak=true", "-f", "null", "-"]
    summary = subprocess.run(command, capture_output=True, text=True, check=True).stderr.rpartition("Summary")[2]
    loudness, peak = map(float, re.findall(r"(?:I|Peak): +(\S+)", summary))
    assert loudness == pytest.approx(target, abs=0.3)
    assert peak <= ceiling


def test_a_target_that_only_clipping_could_reach_is_reported():
    clicks = torch.zeros(2 * RATE)
    clicks[::4000] = 1
    with pytest.warns(UserWarning, match="reaches only"):
        assert normaliser(lambda: [clicks], RATE, -12)(clicks).abs().max() < 1
