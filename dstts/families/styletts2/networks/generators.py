"""The decoder's second half, from frames to samples: HiFi-GAN or iSTFTNet, both driven by the excitation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.families.styletts2.config import Networks
from dstts.families.styletts2.networks.adain import SnakeBlock, Snakes, normed_conv
from dstts.families.styletts2.networks.excitation import HARMONICS

_LOUDEST = 10.0  # as a log magnitude. Far above any audio, and far below an overflow.


class Generator(nn.Module):
    """Stages that each raise the rate and halve the width, then add the source at that rate and refine the sum.

    `forward` takes (clips, channels, frames), the style and the excitation, and returns fp32 (clips, samples).
    """

    def __init__(self, settings: Networks, signal_width: int) -> None:
        """The source and the last layer's output both have `signal_width` channels."""
        super().__init__()
        sizes, style_width = settings.decoder, settings.style_width
        self.widths = [sizes.channels >> stage for stage in range(len(sizes.upsample_rates) + 1)]
        self.m_source = nn.ModuleDict({"l_linear": nn.Linear(HARMONICS, 1)})
        self.ups, self.noise_convs, self.noise_res, self.resblocks = (nn.ModuleList() for _ in range(4))
        for stage, width in enumerate(self.widths[1:]):
            rate, kernel = sizes.upsample_rates[stage], sizes.upsample_kernels[stage]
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
    def __init__(self, settings: Networks) -> None:
        super().__init__(settings, 1)
        self.alphas = Snakes(self.widths)

    def forward(self, x: Tensor, style: Tensor, excitation: Tensor) -> Tensor:
        source = self.mix(excitation)[:, None]
        for stage, up in enumerate(self.ups):
            x = self.refine(stage, up(self.alphas(x, stage)), source, style)
        return self.conv_post(self.alphas(x, len(self.ups)))[:, 0].float().tanh()


class ShortSpectra:
    """iSTFTNet's transform and its inverse."""

    def __init__(self, fft: int, hop: int) -> None:
        self.fft, self.hop = fft, hop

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


class IstftNet(Generator):
    """Reads the source, and writes the audio, as short spectra."""

    def __init__(self, settings: Networks) -> None:
        super().__init__(settings, settings.decoder.istft_fft + 2)
        self.spectra = ShortSpectra(settings.decoder.istft_fft, settings.decoder.istft_hop)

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
