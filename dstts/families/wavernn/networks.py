"""WaveRNN (Kalchbrenner et al., 2018) in fatchord's form: two GRUs predict each sample from the last and the mels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.outputs import output_of
from dstts.nn.batch_norm import BatchNorm, moments_of

Hidden = tuple[Tensor | None, Tensor | None]


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv1d(width, width, 1, bias=False) for _ in range(2))
        super().__init__(first, BatchNorm(width), nn.ReLU(), second, BatchNorm(width))

    def forward(self, x: Tensor, groups: Tensor | None) -> Tensor:  # type: ignore[override]
        first, first_norm, relu, second, second_norm = self
        return x + second_norm(second(relu(first_norm(first(x), groups=groups))), groups=groups)


class Upsampler(nn.Module):
    """Repeats each value, and smooths the result. All bands share the filter."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor, taps = factor, 2 * factor + 1
        self.weight = nn.Parameter(torch.full((1, 1, 1, taps), 1 / taps))

    def forward(self, x: Tensor) -> Tensor:
        """The filter reaches one frame to each side, so each new value is a blend of three old ones."""
        places = torch.arange(self.factor, device=x.device)[:, None] + torch.arange(
            2 * self.factor + 1, device=x.device
        )
        frames = places[..., None] // self.factor == torch.arange(3, device=x.device)  # (phases, taps, 3)
        blends = (frames * self.weight.view(-1, 1)).sum(1)
        return F.linear(F.pad(x, (1, 1)).unfold(2, 3, 1), blends).flatten(2)


class WaveRnn(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.hop, self.context, bands = settings.mel.hop, settings.context, settings.mel.bands
        width, inner, self.share = settings.rnn_width, settings.resnet_width, settings.feature_width // 4
        self.resnet_in = nn.Conv1d(bands, inner, 2 * settings.context + 1, bias=False)
        self.resnet_norm = BatchNorm(inner)
        self.resnet = nn.ModuleList(Residual(inner) for _ in range(settings.resnet_blocks))
        self.resnet_out = nn.Conv1d(inner, settings.feature_width, 1)
        self.upsamplers = nn.Sequential(*map(Upsampler, settings.factors))
        self.to_rnns = nn.Linear(1 + bands + self.share, width)
        self.rnn1 = nn.GRU(width, width, batch_first=True)
        self.rnn2 = nn.GRU(width + self.share, width, batch_first=True)
        self.fc1 = nn.Linear(width + self.share, settings.head_width)
        self.fc2 = nn.Linear(settings.head_width + self.share, settings.head_width)
        self.fc3 = nn.Linear(settings.head_width, output_of(settings).width)

    def forward(self, previous: Tensor, mels: Tensor, groups: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The distribution of the sample after each of `previous`, and the norms' moments."""
        return self.predict(previous, self.conditions(mels, groups), (None, None))[0], moments_of(self)

    def conditions(self, mels: Tensor, groups: Tensor | None = None) -> Tensor:
        """(clips, frames with the context at both ends, bands) -> (clips, samples, bands + features)"""
        x = self.resnet_norm(self.resnet_in(mels.mT), groups=groups).relu()
        for block in self.resnet:
            x = block(x, groups)
        features = self.resnet_out(x)
        margin = self.context * self.hop
        held = features.mT[:, :, None].expand(-1, -1, self.hop, -1).flatten(1, 2)
        return torch.cat([self.upsamplers(mels.mT)[..., margin:-margin].mT, held], dim=2)

    def predict(self, previous: Tensor, conditions: Tensor, hidden: Hidden) -> tuple[Tensor, Hidden]:
        for_input, *shares = conditions.split([conditions.shape[2] - 3 * self.share, *[self.share] * 3], dim=2)
        x = self.to_rnns(torch.cat([previous[..., None], for_input], dim=2))
        change, first = self.rnn1(x, hidden[0])
        x = x + change
        change, second = self.rnn2(torch.cat([x, shares[0]], dim=2), hidden[1])
        x = self.fc1(torch.cat([x + change, shares[1]], dim=2)).relu()
        return self.fc3(self.fc2(torch.cat([x, shares[2]], dim=2)).relu()), (first, second)
