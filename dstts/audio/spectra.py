"""Compute spectrograms, and the spectral losses that compare two waveforms, always in fp32."""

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
        """Return the power spectrogram of audio (..., samples), with the shape (..., bins, frames)."""
        waveforms = audio.reshape(-1, audio.shape[-1]).to(self.window.dtype)
        spectrum = torch.stft(
            waveforms, self.n_fft, self.hop, len(self.window), self.window, pad_mode=self.padding, return_complex=True
        )
        return (spectrum.real.square() + spectrum.imag.square()).reshape(*audio.shape[:-1], *spectrum.shape[1:])


class MelSpectrogram(nn.Module):
    """Compute a mel power spectrogram, passing a model's own `conventions` on to `mel_filters`.

    torchaudio's module would store its filters among the weights, and could not be built on the meta device.
    """

    filters: Tensor

    def __init__(
        self, rate: int, fft: int, hop: int, window: int, bands: int, padding: str = "reflect", **conventions: Any
    ) -> None:
        super().__init__()
        self.power = PowerSpectrogram(fft, hop, window, padding)
        self.register_buffer("filters", mel_filters(rate, fft, bands, **conventions), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """Return the mel power spectrogram of audio (..., samples), with the shape (..., bands, frames)."""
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
    """Return a mel filter bank with the shape (bands, bins).

    A short FFT leaves the lowest bands empty. They are kept, since published weights expect that many bands.
    """
    with torch.device("cpu"), warnings.catch_warnings(action="ignore"):
        norm = "slaney" if equal_area else None
        return melscale_fbanks(fft // 2 + 1, lowest, highest or rate / 2, bands, rate, norm, scale).T.contiguous()


def soft_magnitude(power: Tensor, floor: float) -> Tensor:
    """Convert a power spectrogram to magnitudes that approach `floor` smoothly in silence.

    A plain square root has no finite gradient at zero, and a clamp would pass no gradient to silent bins.
    """
    return (power + floor**2).sqrt()


class Distances(NamedTuple):
    """Hold the mel loss and the STFT loss, each averaged within every clip and then summed over the clips."""

    mel: Tensor
    stft: Tensor


class SpectralDistance(nn.Module):
    """Compute the L1 log-mel loss and the multi-resolution STFT loss, which compares log and linear magnitudes."""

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
        """Return the spectral losses between generated and recorded audio, both of the shape (clips, samples)."""
        fake, real = (
            {int(size): soft_magnitude(power(audio), self.floor) for size, power in self.powers.items()}
            for audio in (generated, recorded)
        )
        mel = sum_clip_means(((self.filters @ fake[self.mel_fft]) / (self.filters @ real[self.mel_fft])).log().abs())
        # There is no spectral convergence term, since its division by the target's energy explodes on a silent crop.
        stft = [sum_clip_means((fake[n] / real[n]).log().abs() + (fake[n] - real[n]).abs()) for n in self.fft_sizes]
        return Distances(mel, torch.stack(stft).mean())


def sum_clip_means(values: Tensor) -> Tensor:
    """Average the values within each clip, which is the first dimension, and sum those averages over the clips."""
    return values.mean() * len(values)


def low_pass(audio: Tensor, band: Tensor) -> Tensor:
    """Low-pass filter each clip of a batch (clips, samples) at its own fraction `band` of the Nyquist frequency.

    A fraction of 1 changes nothing. Applied to both sides of a loss, this keeps a model from learning that the high
    frequencies which a low-rate recording lacks are silent.
    """
    samples = audio.shape[-1]
    slope = 0.03  # The filter fades out over this fraction of the Nyquist frequency.
    spectrum = torch.fft.rfft(audio, 2 * samples)  # padded, so that the end does not wrap round to the start
    frequency = torch.linspace(0, 1, samples + 1, device=audio.device)
    gain = ((band[:, None] - frequency) / slope).clamp(0, 1)
    gain = torch.where(band[:, None] >= 1, 1.0, (gain * torch.pi / 2).sin().square())
    return torch.fft.irfft(spectrum * gain)[:, :samples]
