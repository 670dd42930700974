"""`sigma_data`: how far real styles spread, which the style diffusion scales its inputs and outputs by."""

import torch
from torch import Tensor, nn

from dstts.families.styletts2.config import Settings


class StyleSpread(nn.Module):
    """The mean over all the clips that the diffusion has trained on. Before the first, it is the setting."""

    mean: Tensor
    clips: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.estimated, self.given = settings.noise.estimate_sigma_data, settings.noise.sigma_data
        self.register_buffer("mean", torch.tensor(self.given))
        self.register_buffer("clips", torch.tensor(0.0))

    def forward(self) -> Tensor:
        return torch.where((self.clips > 0) & self.estimated, self.mean, self.given)

    def advance(self, total: Tensor, clips: Tensor) -> None:
        """`total` is the sum of each clip's standard deviation."""
        self.clips += clips
        self.mean += (total - clips * self.mean) / self.clips
