"""Define XTTS's speaker encoder, a squeeze-and-excitation ResNet that turns 16 kHz audio into a speaker embedding."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram

from dstts.families.xtts import config

SAMPLE_RATE = 16_000


class PreEmphasis(nn.Module):
    filter: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filter", torch.tensor([[[-0.97, 1.0]]]))

    def forward(self, audio: Tensor) -> Tensor:
        before, now = self.filter.flatten().unbind()
        return before * torch.cat([audio[:, 1:2], audio[:, :-1]], dim=1) + now * audio


class Excitation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(1, width // 8)
        self.fc = nn.Sequential(nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.fc(x.mean(dim=(2, 3)))[..., None, None]


class Block(nn.Module):
    def __init__(self, before: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.se = Excitation(width)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x).relu())))
        return (self.se(residual) + self.downsample(x)).relu()


class SpeakerEncoder(nn.Module):
    def __init__(self, size: config.SpeakerEncoder) -> None:
        super().__init__()
        with torch.device("cpu"):  # torchaudio reads its filters' values, so they cannot be on the meta device.
            mel = MelSpectrogram(SAMPLE_RATE, 512, 400, 160, n_mels=size.bands, window_fn=torch.hamming_window)
        self.torch_spec = nn.Sequential(PreEmphasis(), mel)
        before = size.channels[0]
        bands = size.bands
        self.conv1 = nn.Conv2d(1, before, 3, padding=1)
        self.bn1 = nn.BatchNorm2d(before)
        self.layer_names = [f"layer{number + 1}" for number in range(len(size.channels))]
        for name, width, count in zip(self.layer_names, size.channels, size.blocks, strict=True):
            stride = 1 if name == self.layer_names[0] else 2
            rest = (Block(width, width, 1) for _ in range(count - 1))
            self.add_module(name, nn.Sequential(Block(before, width, stride), *rest))
            before = width
            bands = -(-bands // stride)
        pooled = before * bands
        inner = size.attention_width
        self.attention = nn.Sequential(
            nn.Conv1d(pooled, inner, 1), nn.ReLU(), nn.BatchNorm1d(inner), nn.Conv1d(inner, pooled, 1)
        )
        self.fc = nn.Linear(2 * pooled, size.vector_width)
        self.train()

    def train(self, mode: bool = True) -> Self:
        # The batch norms keep their stored statistics, so that a clip's embedding never depends on its batch.
        super().train(False)
        self.training = mode
        return self

    def forward(self, audio: Tensor) -> Tensor:
        """Turn audio of shape (clips, samples) into speaker embeddings of unit length, (clips, width)."""
        with torch.autocast(audio.device.type, enabled=False):
            mels = F.instance_norm((self.torch_spec(audio) + 1e-6).log())
        x = self.bn1(self.conv1(mels[:, None]).relu())
        for name in self.layer_names:
            x = self.get_submodule(name)(x)
        x = x.flatten(1, 2)
        weights = self.attention(x).float().softmax(dim=2)
        x = x.float()
        mean = (x * weights).sum(2)
        std = ((x.square() * weights).sum(2) - mean.square()).clamp(min=1e-5).sqrt()
        return F.normalize(self.fc(torch.cat([mean, std], dim=1)).float())
