"""Turns aligned text, pitch, energy and the acoustic style into audio."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.families.styletts2.config import Networks
from dstts.families.styletts2.networks.adain import FrameBlock, normed_conv
from dstts.families.styletts2.networks.generators import HifiGan, IstftNet


class Decoder(nn.Module):
    def __init__(self, settings: Networks) -> None:
        super().__init__()
        sizes, style_width = settings.decoder, settings.style_width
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
        real: Tensor | None = None,
        frames: Tensor | None = None,
    ) -> Tensor:
        """Returns fp32 audio, (clips, 2n * mel.hop).

        `text` is (clips, width, n), and `real`, (clips, n), is False in its padding. `pitch` and `energy` are
        (clips, 2n), `style` is (clips, style_width), and `excitation` comes from `excite`. With `frames`,
        (clips, any number), only those of the 2n are turned into sound, which is where most of the work lies.
        """
        prosody = [self.F0_conv(pitch[:, None]), self.N_conv(energy[:, None])]
        x = self.encode(torch.cat([text, *prosody], dim=1), style, real)
        reminder = [self.asr_res(text), *prosody]
        for block in self.decode:
            x = block(torch.cat([x, *reminder], dim=1), style, real)
        if frames is not None:
            x = x.take_along_dim(frames[:, None], dim=2)
        return self.generator(x, style, excitation)

    def blocks(self) -> list[nn.Module]:
        """For activation checkpointing."""
        return [self.encode, *self.decode, *self.generator.noise_res, *self.generator.resblocks]
