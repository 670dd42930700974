"""From aligned text, pitch, energy and style to audio: blocks at the rate of frames, then HiFi-GAN or iSTFTNet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.nn.styletts.adain import FrameBlock, SnakeBlock, Snakes, normed_conv
from dstts.nn.styletts.settings import NetworkSettings

HARMONICS = 9  # the fundamental included
VOICED_ABOVE = 10  # Hz
_SINE_LEVEL = 0.1
_VOICED_NOISE = 0.003
_UNVOICED_NOISE = _SINE_LEVEL / 3
_LOUDEST = 10.0  # as a log magnitude. Far above any audio, and far below an overflow.


class Decoder(nn.Module):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        sizes = settings.decoder
        style_width = settings.style_width
        self.F0_conv, self.N_conv = (weight_norm(nn.Conv1d(1, 1, 3, stride=2, padding=1)) for _ in range(2))
        with torch.no_grad():  # Hertz would drown the text beside them, until a long training had scaled them down.
            self.get_parameter("F0_conv.parametrizations.weight.original0").mul_(0.01)
        self.asr_res = nn.Sequential(normed_conv(settings.width, sizes.text_width, 1))
        self.encode = FrameBlock(settings.width + 2, sizes.width, style_width)
        joined = sizes.width + sizes.text_width + 2
        self.decode = nn.ModuleList(FrameBlock(joined, sizes.width, style_width) for _ in range(3))
        self.decode.append(FrameBlock(joined, sizes.channels, style_width, doubles=True))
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
        """Returns fp32 audio, (clips, 2n * mel.hop).

        `text` is (clips, width, n), and `real`, (clips, n), is False in its padding. `pitch` and `energy` are
        (clips, 2n), `style` is (clips, style_width), and `excitation` comes from `harmonic_excitation`. With `frames`,
        (clips, any number), only those of the 2n are turned into sound, which is where most of the work lies.
        """
        prosody = [self.F0_conv(pitch[:, None]), self.N_conv(energy[:, None])]
        x = self.encode(torch.cat([text, *prosody], dim=1), style, mask)
        skip = [self.asr_res(text), *prosody]
        for block in self.decode:
            x = block(torch.cat([x, *skip], dim=1), style, mask)
        if frames is not None:
            x = x.take_along_dim(frames[:, None], dim=2)
        return self.generator(x, style, excitation)

    def blocks(self) -> list[nn.Module]:
        """For activation checkpointing."""
        return [self.encode, *self.decode, *self.generator.noise_res, *self.generator.resblocks]


class Generator(nn.Module):
    """Stages that each raise the rate and halve the width, then add the source at that rate and refine the sum.

    `forward` takes (clips, channels, frames), the style and the excitation, and returns fp32 (clips, samples).
    """

    def __init__(self, settings: NetworkSettings, signal_width: int) -> None:
        """The source and the last layer's output both have `signal_width` channels."""
        super().__init__()
        sizes = settings.decoder
        style_width = settings.style_width
        self.widths = [sizes.channels >> stage for stage in range(len(sizes.upsample_rates) + 1)]
        self.m_source = nn.ModuleDict({"l_linear": nn.Linear(HARMONICS, 1)})
        self.ups, self.noise_convs, self.noise_res, self.resblocks = (nn.ModuleList() for _ in range(4))
        for stage, width in enumerate(self.widths[1:]):
            rate = sizes.upsample_rates[stage]
            kernel = sizes.upsample_kernels[stage]
            trim, odd = divmod(kernel - rate, 2)
            self.ups.append(weight_norm(nn.ConvTranspose1d(self.widths[stage], width, kernel, rate, trim + odd, odd)))
            later_rates = sizes.upsample_rates[stage + 1 :]
            stride = math.prod(later_rates)
            reach = (2 * stride, stride, (stride + 1) // 2) if later_rates else (1, 1, 0)
            self.noise_convs.append(nn.Conv1d(signal_width, width, *reach))
            self.noise_res.append(SnakeBlock(width, 7 if later_rates else 11, (1, 3, 5), style_width))
            for size, dilations in zip(sizes.block_kernels, sizes.block_dilations, strict=True):
                self.resblocks.append(SnakeBlock(width, size, dilations, style_width))
        self.conv_post = normed_conv(self.widths[-1], signal_width, 7)

    def mix(self, excitation: Tensor) -> Tensor:
        """The harmonics as one signal, (clips, samples)."""
        return self.m_source["l_linear"](excitation)[..., 0].tanh()

    def refine(self, stage: int, x: Tensor, source: Tensor, style: Tensor) -> Tensor:
        x = x + self.noise_res[stage](self.noise_convs[stage](source), style)
        count = len(self.resblocks) // len(self.ups)
        first, *others = (self.resblocks[stage * count + index](x, style) for index in range(count))
        return sum(others, first) / count


class HifiGan(Generator):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings, 1)
        self.alphas = Snakes(self.widths)

    def forward(self, x: Tensor, style: Tensor, excitation: Tensor) -> Tensor:
        source = self.mix(excitation)[:, None]
        for stage, up in enumerate(self.ups):
            x = self.refine(stage, up(self.alphas(x, stage)), source, style)
        return self.conv_post(self.alphas(x, len(self.ups)))[:, 0].float().tanh()


class IstftNet(Generator):
    """Reads the source, and writes the audio, as short spectra."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings, settings.decoder.istft_fft + 2)
        self.spectra = Stft(settings.decoder.istft_fft, settings.decoder.istft_hop)

    def forward(self, x: Tensor, style: Tensor, excitation: Tensor) -> Tensor:
        with torch.no_grad():
            source = self.spectra.analyse(self.mix(excitation).float()).to(x.dtype)
        for stage, up in enumerate(self.ups):
            x = up(F.leaky_relu(x, 0.1))
            if stage == len(self.ups) - 1:
                x = F.pad(x, (1, 0), mode="reflect")  # An STFT has a frame at both ends.
            x = self.refine(stage, x, source, style)
        levels, angles = self.conv_post(F.leaky_relu(x, 0.01)).float().chunk(2, dim=1)
        return self.spectra.synthesise(levels.clamp(max=_LOUDEST).exp(), angles.sin())


class Stft:
    """iSTFTNet's transform and its inverse."""

    def __init__(self, fft: int, hop: int) -> None:
        self.fft = fft
        self.hop = hop

    def window(self, device: torch.device) -> Tensor:
        """No buffer, which an engine would round to 16 bits."""
        return torch.hann_window(self.fft, dtype=torch.float64, device=device).float()

    def analyse(self, signal: Tensor) -> Tensor:
        """(clips, samples) to (clips, fft + 2, frames): the magnitudes above the angles."""
        spectra = torch.stft(signal, self.fft, self.hop, window=self.window(signal.device), return_complex=True)
        # The first frame is mirrored, and so real. Its rounding would choose between the angles pi and -pi.
        spectra.imag[..., 0] = 0
        return torch.cat([spectra.abs(), spectra.angle()], dim=1)

    def synthesise(self, magnitudes: Tensor, angles: Tensor) -> Tensor:
        """`torch.istft` would wait for the device, to check the window."""
        pieces = torch.fft.irfft(torch.polar(magnitudes, angles), self.fft, dim=1)
        weights = self.window(pieces.device)[None, :, None]
        return self._overlap(pieces * weights) / self._overlap(weights.square().expand(-1, -1, pieces.shape[2]))

    def _overlap(self, pieces: Tensor) -> Tensor:
        """Adds up (clips, fft, frames), from the middle of the first piece to that of the last."""
        samples = (pieces.shape[2] - 1) * self.hop
        return F.fold(pieces, (1, samples), (1, self.fft), padding=(0, self.fft // 2), stride=(1, self.hop)).flatten(1)


@dataclass(frozen=True)
class SourceNoise:
    """The original also draws starting phases and a second noise, but neither reaches its output."""

    values: Tensor  # (clips, samples, HARMONICS), standard normal

    @classmethod
    def draw(cls, settings: NetworkSettings, frames: int, generators: Sequence[torch.Generator]) -> "SourceNoise":
        """On the CPU, for this many mel frames, with one generator for each clip."""
        samples = frames * settings.mel.hop
        return cls(torch.stack([torch.randn(samples, HARMONICS, generator=each) for each in generators]))


@torch.no_grad()
def harmonic_excitation(settings: NetworkSettings, pitch: Tensor, noise: SourceNoise) -> Tensor:
    """The pitch's harmonics as sines: (clips, frames) in Hz to (clips, frames * mel.hop, HARMONICS).

    Phases need fp32, so this runs outside an engine.
    """
    hop = settings.mel.hop
    pitch = pitch.float()
    with torch.autocast(pitch.device.type, enabled=False):
        multiples = torch.arange(1, HARMONICS + 1, device=pitch.device)[:, None]
        turns_per_sample = (pitch[:, None] * multiples / settings.mel.sample_rate) % 1
        # Phases reach tens of thousands, so another order of these factors would round to visibly other sines.
        phases = F.interpolate(turns_per_sample.cumsum(2) * math.tau * hop, scale_factor=hop, mode="linear")
    voiced = (pitch > VOICED_ABOVE).repeat_interleave(hop, dim=1)[..., None]
    hiss = noise.values.to(pitch.device, non_blocking=True) * torch.where(voiced, _VOICED_NOISE, _UNVOICED_NOISE)
    return hiss.add_(phases.sin_().mT * (voiced * _SINE_LEVEL))


def smoothed(curve: Tensor, width: int) -> Tensor:
    """The moving average of (clips, frames) over an odd width, with zeros beyond the ends. 0 leaves it as it is."""
    return F.avg_pool1d(F.pad(curve, (width // 2, width // 2)), width, stride=1) if width else curve
