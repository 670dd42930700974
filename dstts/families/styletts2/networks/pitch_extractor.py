"""Define the pitch extractor, a pretrained joint detection and classification (JDC) network that stays frozen."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from dstts.families.styletts2.config import Settings


class _FrozenBatchNorm(nn.BatchNorm2d):
    """Apply batch norm with the stored statistics, even in training mode, followed by a leaky ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        x = F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return F.leaky_relu(x, inplace=True)


def _two_convs(inputs: int, outputs: int) -> nn.Sequential:
    first, second = (nn.Conv2d(channels, outputs, 3, padding=1, bias=False) for channels in (inputs, outputs))
    # Checkpoints store the second convolution at index 3.
    return nn.Sequential(first, _FrozenBatchNorm(outputs), nn.Identity(), second)


def _pool(channels: int, bands: int) -> nn.Sequential:
    return nn.Sequential(_FrozenBatchNorm(channels), nn.MaxPool2d((1, bands)))


class _Stage(nn.Module):
    """Apply a residual block that halves the number of mel bands."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.pre_conv = _pool(inputs, 2)
        self.conv = _two_convs(inputs, outputs)
        self.conv1by1 = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pre_conv(x)
        return self.conv(x) + self.conv1by1(x)


class PitchExtractor(nn.Module):
    def __init__(self, settings: Settings) -> None:
        """Build the pitch extractor at its published size, ignoring `settings`, since no other size has weights."""
        super().__init__()
        self.conv_block = _two_convs(1, 64)
        self.res_block1 = _Stage(64, 128)
        self.res_block2 = _Stage(128, 192)
        self.res_block3 = _Stage(192, 256)
        self.pool_block = _pool(256, 4)
        self.bilstm_classifier = nn.LSTM(512, 256, batch_first=True, bidirectional=True)
        self.classifier = nn.Linear(512, 1)
        # The voicing detector is never run, but checkpoints hold it.
        self.detector_conv = nn.Sequential(nn.Conv2d(640, 256, 1, bias=False), _FrozenBatchNorm(256))
        self.bilstm_detector = nn.LSTM(512, 256, bidirectional=True)
        self.detector = nn.Linear(512, 2)

    def forward(self, mels: Tensor) -> Tensor:
        """Estimate the pitch in Hz, as (clips, frames), from unpadded (clips, 80, frames) mel spectrograms."""
        # This memory layout is faster.
        x = self.conv_block(mels.mT[:, None]).contiguous(memory_format=torch.channels_last)
        x = self.pool_block(self.res_block3(self.res_block2(self.res_block1(x))))
        with torch.autocast(mels.device.type, enabled=False):  # bf16 would round the pitch to whole hertz.
            x = rearrange(x.float(), "clips channels frames bands -> clips frames (channels bands)")
            return self.classifier(self.bilstm_classifier(x)[0]).squeeze(2).abs()
