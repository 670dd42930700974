"""Spectrograms, and the losses that compare two waveforms through them. All of it runs in fp32."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks


class PowerSpectrogram(nn.Module):
    window: Tensor

    def __init__(self, n_fft: int, hop: int, window: int, padding: str = "reflect") -> None:
        super().__init__()
        self.n_fft = n_fft
        self.hop = hop
        self.padding = padding
        self.register_buffer("window", torch.hann_window(window, device="cpu"), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """(..., samples) -> (..., bins, frames)"""
        rows = audio.reshape(-1, audio.shape[-1]).to(self.window.dtype)
        window = self.window
        spectrum = torch.stft(
            rows, self.n_fft, self.hop, len(window), window, pad_mode=self.padding, return_complex=True
        )
        return (spectrum.real.square() + spectrum.imag.square()).reshape(*audio.shape[:-1], *spectrum.shape[1:])


class MelSpectrogram(nn.Module):
    """The power in each band. Models differ in their conventions, which `mel_filters` takes.

    Torchaudio's module would store its filters among the weights, and could not be built on the meta device.
    """

    filters: Tensor

    def __init__(
        self, rate: int, fft: int, hop: int, window: int, bands: int, padding: str = "reflect", **conventions: Any
    ) -> None:
        super().__init__()
        self.power = PowerSpectrogram(fft, hop, window, padding)
        self.register_buffer("filters", mel_filters(rate, fft, bands, **conventions), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """(..., samples) -> (..., bands, frames)"""
        with torch.autocast(audio.device.type, enabled=False):
            return self.filters @ self.power(audio)


def mel_filters(
    rate: int,
    fft: int,
    bands: int,
    lowest: float = 0,
    highest: float | None = None,
    scale: str = "htk",
    equal_area: bool = False,
) -> Tensor:
    """(bands, bins). A short FFT leaves low bands empty. They stay, since published weights count them."""
    with torch.device("cpu"), warnings.catch_warnings(action="ignore"):
        norm = "slaney" if equal_area else None
        return melscale_fbanks(fft // 2 + 1, lowest, highest or rate / 2, bands, rate, norm, scale).T.contiguous()


def magnitude(power: Tensor, floor: float) -> Tensor:
    """With a soft floor: the square root has no slope at zero, and a clamp would pass no gradient to silence."""
    return (power + floor**2).sqrt()


class Distances(NamedTuple):
    """Each is a mean within a clip, summed over the clips."""

    mel: Tensor
    stft: Tensor


class SpectralDistance(nn.Module):
    """L1 between log-mel magnitudes, and between log and linear magnitudes at several resolutions."""

    filters: Tensor

    def __init__(self, rate: int, fft_sizes: Sequence[int], mel_fft: int, bands: int, floor: float) -> None:
        super().__init__()
        self.fft_sizes = tuple(fft_sizes)
        self.mel_fft = mel_fft
        self.floor = floor
        sizes = sorted({*fft_sizes, mel_fft})
        self.powers = nn.ModuleDict({str(size): PowerSpectrogram(size, size // 4, size) for size in sizes})
        self.register_buffer("filters", mel_filters(rate, mel_fft, bands), persistent=False)

    def forward(self, generated: Tensor, recorded: Tensor) -> Distances:
        """Both are (clips, samples)."""
        ours, theirs = (
            {int(size): magnitude(power(audio), self.floor) for size, power in self.powers.items()}
            for audio in (generated, recorded)
        )
        mel = clip_means(((self.filters @ ours[self.mel_fft]) / (self.filters @ theirs[self.mel_fft])).log().abs())
        # No spectral convergence: its division by the target's energy explodes on a silent crop.
        stft = [clip_means((ours[n] / theirs[n]).log().abs() + (ours[n] - theirs[n]).abs()) for n in self.fft_sizes]
        return Distances(mel, torch.stack(stft).mean())


def clip_means(values: Tensor) -> Tensor:
    """The mean of each clip (the first dimension), summed."""
    return values.mean() * len(values)


def keep_band(audio: Tensor, band: Tensor) -> Tensor:
    """Low-pass each clip of (clips, samples) at its own share of the Nyquist frequency. A share of 1 changes nothing.

    Applied to both sides of a loss, this keeps a model from learning that a low-rate recording's missing top is silent.
    """
    samples = audio.shape[-1]
    slope = 0.03
    spectrum = torch.fft.rfft(audio, 2 * samples)  # padded, so that the end does not wrap round to the start
    frequency = torch.linspace(0, 1, samples + 1, device=audio.device)
    gain = ((band[:, None] - frequency) / slope).clamp(0, 1)
    gain = torch.where(band[:, None] >= 1, 1.0, (gain * torch.pi / 2).sin().square())
    return torch.fft.irfft(spectrum * gain)[:, :samples]
