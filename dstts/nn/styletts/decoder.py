"""Define the decoder, which turns aligned text features, pitch, energy and a style into a waveform.

It runs residual blocks at the frame rate, and then a HiFi-GAN or iSTFTNet waveform generator.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.nn.convolution import Conv1d, ConvTranspose1d
from dstts.nn.styletts.adain import FrameBlock, SnakeBlock, Snakes, normed_conv, snake
from dstts.nn.styletts.settings import NetworkSettings

HARMONICS = 9  # This count includes the fundamental.
VOICED_ABOVE = 10  # A frame with a higher pitch than this, in Hz, counts as voiced.
_SINE_LEVEL = 0.1
_VOICED_NOISE = 0.003
_UNVOICED_NOISE = _SINE_LEVEL / 3
_MAX_LOG_MAGNITUDE = 10.0  # This is far above any real audio, and far below an overflow.


class Decoder(nn.Module):
    """Generate a waveform from frame-aligned text features, pitch and energy contours, and an acoustic style."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        sizes = settings.decoder
        self.F0_conv = weight_norm(nn.Conv1d(1, 1, 3, stride=2, padding=1))
        self.N_conv = weight_norm(nn.Conv1d(1, 1, 3, stride=2, padding=1))
        # A pitch in Hz would dominate the text features until a long training had scaled it down.
        with torch.no_grad():
            self.get_parameter("F0_conv.parametrizations.weight.original0").mul_(0.01)
        self.asr_res = nn.Sequential(normed_conv(settings.width, sizes.text_width, 1))
        self.encode = FrameBlock(settings.width + 2, sizes.width, settings.style_width)
        joined = sizes.width + sizes.text_width + 2
        self.decode = nn.ModuleList(FrameBlock(joined, sizes.width, settings.style_width) for _ in range(3))
        self.decode.append(FrameBlock(joined, sizes.channels, settings.style_width, upsamples=True))
        self.generator = HifiGan(settings) if sizes.kind == "hifigan" else IstftNet(settings)

    def forward(
        self,
        text: Tensor,
        pitch: Tensor,
        energy: Tensor,
        style: Tensor,
        excitation: Tensor,
        mask: Tensor | None = None,
        frames: Tensor | None = None,
    ) -> Tensor:
        """Return the generated fp32 waveform, of shape (clips, 2n * mel.hop).

        `text` is (clips, width, n), and the (clips, n) `mask` is False in its padding. `pitch` and `energy` are (clips,
        2n), `style` is (clips, style_width), and `excitation` comes from `harmonic_excitation`. If `frames` holds
        (clips, any number) indices into the 2n frames, only those go through the waveform generator, which does most of
        the compute.
        """
        x = self.frame_features(text, pitch, energy, style, mask)
        if frames is not None:
            x = x.take_along_dim(frames[:, None], dim=2)
        return self.generator(x, style, excitation)

    def frame_features(
        self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        """Run the blocks at the frame rate, and return the waveform generator's input, (clips, channels, 2n)."""
        prosody = [self.F0_conv(pitch[:, None]), self.N_conv(energy[:, None])]
        x = self.encode(torch.cat([text, *prosody], dim=1), style, mask)
        skip = [self.asr_res(text), *prosody]
        for block in self.decode:
            x = block(torch.cat([x, *skip], dim=1), style, mask)
        return x

    def blocks(self) -> list[nn.Module]:
        """Return the blocks that activation checkpointing recomputes."""
        return [self.encode, *self.decode, *self.generator.noise_res, *self.generator.resblocks]


class Generator(nn.Module):
    """Hold the upsampling stages that the HiFi-GAN and iSTFTNet waveform generators share.

    Each stage raises the rate and halves the width, adds the harmonic source at that rate, and applies residual blocks.
    A subclass's `forward` takes (clips, channels, frames), the style and the excitation, and returns fp32 (clips,
    samples).
    """

    def __init__(self, settings: NetworkSettings, signal_width: int) -> None:
        """Build the waveform generator's upsampling convolutions and residual blocks.

        The harmonic source and the last layer's output both have `signal_width` channels.
        """
        super().__init__()
        sizes = settings.decoder
        self.widths = [sizes.channels >> stage for stage in range(len(sizes.upsample_rates) + 1)]
        self.m_source = nn.ModuleDict({"l_linear": nn.Linear(HARMONICS, 1)})
        self.ups = nn.ModuleList()
        self.noise_convs = nn.ModuleList()
        self.noise_res = nn.ModuleList()
        self.resblocks = nn.ModuleList()
        for stage, width in enumerate(self.widths[1:]):
            rate = sizes.upsample_rates[stage]
            kernel = sizes.upsample_kernels[stage]
            trim, odd = divmod(kernel - rate, 2)
            self.ups.append(weight_norm(ConvTranspose1d(self.widths[stage], width, kernel, rate, trim + odd, odd)))
            later_rates = sizes.upsample_rates[stage + 1 :]
            stride = math.prod(later_rates)
            conv_shape = (2 * stride, stride, (stride + 1) // 2) if later_rates else (1, 1, 0)
            self.noise_convs.append(Conv1d(signal_width, width, *conv_shape))
            self.noise_res.append(SnakeBlock(width, 7 if later_rates else 11, (1, 3, 5), settings.style_width))
            for size, dilations in zip(sizes.block_kernels, sizes.block_dilations, strict=True):
                self.resblocks.append(SnakeBlock(width, size, dilations, settings.style_width))
        self.conv_post = normed_conv(self.widths[-1], signal_width, 7)

    def mix(self, excitation: Tensor) -> Tensor:
        """Mix the excitation's harmonics into one source signal of shape (clips, samples)."""
        return self.m_source["l_linear"](excitation)[..., 0].tanh()

    def refine(self, stage: int, x: Tensor, source: Tensor, style: Tensor) -> Tensor:
        """Add the harmonic source to a stage's features, and average the outputs of that stage's residual blocks."""
        x = x + self.noise_res[stage](self.noise_convs[stage](source), style)
        count = len(self.resblocks) // len(self.ups)
        mean = self.resblocks[stage * count](x, style) / count
        for index in range(1, count):
            mean.add_(self.resblocks[stage * count + index](x, style), alpha=1 / count)
        return mean


class HifiGan(Generator):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings, 1)
        self.alphas = Snakes(self.widths)

    def forward(self, x: Tensor, style: Tensor, excitation: Tensor) -> Tensor:
        source = self.mix(excitation)[:, None]
        for stage, up in enumerate(self.ups):
            x = self.refine(stage, up(snake(x, self.alphas(stage))), source, style)
        return self.conv_post(snake(x, self.alphas(len(self.ups))))[:, 0].float().tanh()


class IstftNet(Generator):
    """Generate a waveform as iSTFTNet does: predict a short-time spectrum, and invert it with an inverse STFT."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings, settings.decoder.istft_fft + 2)
        self.spectra = Stft(settings.decoder.istft_fft, settings.decoder.istft_hop)

    def forward(self, x: Tensor, style: Tensor, excitation: Tensor) -> Tensor:
        with torch.no_grad():
            source = self.spectra.analyse(self.mix(excitation).float()).to(x.dtype)
        for stage, up in enumerate(self.ups):
            x = up(F.leaky_relu(x, 0.1))
            if stage == len(self.ups) - 1:
                # A centred STFT has a frame at both ends, so it has one frame more. Padding in 2D keeps the layout.
                x = F.pad(x[:, :, None], (1, 0, 0, 0), mode="reflect")[:, :, 0]
            x = self.refine(stage, x, source, style)
        log_magnitudes, angles = self.conv_post(x, F.leaky_relu).float().chunk(2, dim=1)
        return self.spectra.synthesise(log_magnitudes.clamp(max=_MAX_LOG_MAGNITUDE).exp(), angles.sin())


@dataclass
class Stft:
    """Compute the short-time Fourier transform (STFT) and its inverse for the iSTFTNet generator."""

    fft: int
    hop: int

    def window(self, device: torch.device) -> Tensor:
        """Return an fp32 Hann window. It is not a buffer, because a DeepSpeed engine would round that to 16 bits."""
        return torch.hann_window(self.fft, dtype=torch.float64, device=device).float()

    def analyse(self, signal: Tensor) -> Tensor:
        """Return the STFT of (clips, samples) as (clips, fft + 2, frames): first the magnitudes, then the phases."""
        spectra = torch.stft(signal, self.fft, self.hop, window=self.window(signal.device), return_complex=True)
        # The first frame is symmetric, so its spectrum is real. Rounding would otherwise choose between pi and -pi.
        spectra.imag[..., 0] = 0
        return torch.cat([spectra.abs(), spectra.angle()], dim=1)

    def synthesise(self, magnitudes: Tensor, angles: Tensor) -> Tensor:
        """Compute the inverse STFT. Unlike `torch.istft`, this does not wait for the GPU to check the window."""
        pieces = torch.fft.irfft(torch.polar(magnitudes, angles), self.fft, dim=1)
        weights = self.window(pieces.device)[None, :, None]
        return self._overlap_add(pieces * weights) / self._overlap_add(weights.square().expand(-1, -1, pieces.shape[2]))

    def _overlap_add(self, pieces: Tensor) -> Tensor:
        """Overlap and add (clips, fft, frames) into a waveform, from the first frame's centre to the last frame's."""
        samples = (pieces.shape[2] - 1) * self.hop
        return F.fold(pieces, (1, samples), (1, self.fft), padding=(0, self.fft // 2), stride=(1, self.hop)).flatten(1)


@dataclass(frozen=True)
class SourceNoise:
    """Hold the Gaussian noise that is added to the decoder's harmonic excitation.

    Upstream StyleTTS2 also draws initial phases and a second noise, but neither affects its output.
    """

    values: Tensor  # (clips, samples, HARMONICS), standard normal

    @classmethod
    def draw(cls, settings: NetworkSettings, frames: int, generators: Sequence[torch.Generator]) -> "SourceNoise":
        """Draw the excitation noise for `frames` mel frames on the CPU, with one random generator for each clip."""
        samples = frames * settings.mel.hop
        return cls(torch.stack([torch.randn(samples, HARMONICS, generator=generator) for generator in generators]))


@torch.no_grad()
def harmonic_excitation(settings: NetworkSettings, pitch: Tensor, noise: SourceNoise) -> Tensor:
    """Synthesise noisy sine waves at the harmonics of a pitch contour, as the decoder's source signal.

    The input is (clips, frames) in Hz, and the result is (clips, frames * mel.hop, HARMONICS). The phases need fp32, so
    call this outside a DeepSpeed engine.
    """
    hop = settings.mel.hop
    pitch = pitch.float()
    with torch.autocast(pitch.device.type, enabled=False):
        multiples = torch.arange(1, HARMONICS + 1, device=pitch.device)[:, None]
        turns_per_sample = (pitch[:, None] * multiples / settings.mel.sample_rate) % 1
        # Phases reach tens of thousands, so multiplying in another order would visibly change the sines by rounding.
        phases = F.interpolate(turns_per_sample.cumsum(2) * math.tau * hop, scale_factor=hop, mode="linear")
    voiced = (pitch > VOICED_ABOVE).repeat_interleave(hop, dim=1)[..., None]
    scaled_noise = noise.values.to(pitch.device, non_blocking=True) * torch.where(
        voiced, _VOICED_NOISE, _UNVOICED_NOISE
    )
    return scaled_noise.add_(phases.sin_().mT * (voiced * _SINE_LEVEL))


def moving_average(curve: Tensor, width: int) -> Tensor:
    """Smooth a (clips, frames) contour with a zero-padded moving average of odd width. A width of 0 does nothing."""
    return F.avg_pool1d(F.pad(curve, (width // 2, width // 2)), width, stride=1) if width else curve
