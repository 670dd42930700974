"""HiFi-GAN on the GPT's latents and a speaker vector."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.families.xtts.config import Settings

SLOPE = 0.1


def to_vocoder_rate(latents: Tensor, model: Settings) -> Tensor:
    """(codes, width) -> (width, frames), in the two steps that the published weights were trained with.

    A code is no whole number of frames long, so a crop is taken after this, never before.
    """
    frames = latents.T[None]
    for factor in (model.samples_per_code / model.vocoder.hop, model.vocoder.sample_rate / model.mel.sample_rate):
        if factor != 1:
            frames = F.interpolate(frames, scale_factor=factor, mode="linear")
    return frames[0]


class ResidualStack(nn.Module):
    def __init__(self, width: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()

        def conv(dilation: int) -> nn.Module:
            return weight_norm(nn.Conv1d(width, width, kernel, dilation=dilation, padding=dilation * (kernel // 2)))

        self.convs1 = nn.ModuleList(map(conv, dilations))
        self.convs2 = nn.ModuleList(conv(1) for _ in dilations)

    def forward(self, x: Tensor) -> Tensor:
        for dilated, plain in zip(self.convs1, self.convs2, strict=True):
            x = x + plain(F.leaky_relu(dilated(F.leaky_relu(x, SLOPE)), SLOPE))
        return x


class Vocoder(nn.Module):
    def __init__(self, model: Settings) -> None:
        super().__init__()
        size, speaker_width = model.vocoder, model.speaker_encoder.vector_width
        self.stacks_per_stage = len(size.block_kernels)
        self.conv_pre = nn.Conv1d(model.gpt.width, size.channels, 7, padding=3)
        self.cond_layer = nn.Conv1d(speaker_width, size.channels, 1)
        self.ups, self.conds, self.resblocks = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        width = size.channels
        for rate, kernel in zip(size.upsample_rates, size.upsample_kernels, strict=True):
            self.ups.append(weight_norm(nn.ConvTranspose1d(width, width // 2, kernel, rate, (kernel - rate) // 2)))
            width //= 2
            self.conds.append(nn.Conv1d(speaker_width, width, 1))
            self.resblocks.extend(ResidualStack(width, each, size.block_dilations) for each in size.block_kernels)
        self.conv_post = nn.Conv1d(width, 1, 7, padding=3, bias=False)

    def forward(self, frames: Tensor, speaker: Tensor) -> Tensor:
        """(clips, width, frames) and (clips, speaker width) -> (clips, samples)"""
        speaker = speaker[..., None]
        x = self.conv_pre(frames) + self.cond_layer(speaker)
        stacks = iter(self.resblocks)
        for upsample, condition in zip(self.ups, self.conds, strict=True):
            x = upsample(F.leaky_relu(x, SLOPE)) + condition(speaker)
            outputs = [next(stacks)(x) for _ in range(self.stacks_per_stage)]
            x = outputs[0] if len(outputs) == 1 else sum(outputs[1:], outputs[0]) / len(outputs)
        # This last slope is torch's default, not SLOPE, in the published model.
        return torch.tanh(self.conv_post(F.leaky_relu(x)).float())[:, 0]

    def blocks(self) -> list[nn.Module]:
        return list(self.resblocks)
