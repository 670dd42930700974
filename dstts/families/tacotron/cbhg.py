"""A bank of convolutions, highway layers and a bidirectional GRU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.nn.batch_norm import BatchNorm
from dstts.nn.lengths import Lengths, run_both_ways


class NormedConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, relu: bool = True) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2, bias=False), BatchNorm(outputs)
        self.relu, self.even = relu, kernel % 2 == 0

    def forward(self, x: Tensor, real: Tensor, groups: Tensor | None) -> Tensor:
        y = self.conv(x * real[:, None])
        # An even kernel makes one frame more, which the original's norm counts.
        counted = F.pad(real, (1, 0), value=True) if self.even else real
        return self.norm(y.relu() if self.relu else y, counted, groups)[..., : x.shape[2]]


class Highway(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        nn.init.zeros_(self.change.bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(x, self.change(x).relu(), self.gate(x).sigmoid())


class Cbhg(nn.Module):
    def __init__(self, inputs: int, width: int, projection: int, kernels: int, highways: int) -> None:
        super().__init__()
        self.bank = nn.ModuleList(NormedConvolution(inputs, width, kernel + 1) for kernel in range(kernels))
        self.narrow = NormedConvolution(kernels * width, projection, 3)
        self.restore = NormedConvolution(projection, inputs, 3, relu=False)
        self.to_highways = nn.Linear(inputs, width, bias=False) if inputs != width else nn.Identity()
        self.highways = nn.Sequential(*(Highway(width) for _ in range(highways)))
        self.rnn = nn.GRU(width, width, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, lengths: Lengths, groups: Tensor | None = None) -> Tensor:
        """(clips, time, inputs) -> (clips, time, 2 * width)"""
        banked = torch.cat([layer(x.mT, lengths.real, groups) for layer in self.bank], dim=1)
        pooled = F.max_pool1d(banked, 2, stride=1, padding=1)[..., :-1]
        x = x + self.restore(self.narrow(pooled, lengths.real, groups), lengths.real, groups).mT
        return run_both_ways(self.rnn, self.highways(self.to_highways(x)), lengths)
