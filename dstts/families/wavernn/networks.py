"""WaveRNN (Kalchbrenner et al., 2018) in fatchord's form: two GRUs predict each sample from the last and the mels."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.wavernn.config import Settings
from dstts.nn.batch_norm import BatchNorm, moments_of
from dstts.nn.recurrent import LayerWeights

LOGISTICS = 10
_NARROWEST = math.log(1e-14)
_EDGE = 0.999  # A sample beyond this gets the whole tail.

Hidden = tuple[Tensor | None, Tensor | None]


class Fp32Conv(nn.Conv1d):
    """Batch norm magnifies the rounding of mels that hardly change, and at their rate fp32 costs next to nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return F.conv1d(x.float(), self.weight.float(), None if self.bias is None else self.bias.float())


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (Fp32Conv(width, width, 1, bias=False) for _ in range(2))
        super().__init__(first, BatchNorm(width), nn.ReLU(), second, BatchNorm(width))

    def forward(self, x: Tensor, groups: Tensor | None) -> Tensor:  # type: ignore[override]
        first, first_norm, relu, second, second_norm = self
        return x + second_norm(second(relu(first_norm(first(x), groups=groups))), groups=groups)


class Upsampler(nn.Module):
    """Repeats each value, and smooths the result. All bands share the filter."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor
        taps = 2 * factor + 1
        self.weight = nn.Parameter(torch.full((1, 1, 1, taps), 1 / taps))

    def forward(self, x: Tensor) -> Tensor:
        """The filter reaches one frame to each side, so each new value is a blend of three old ones."""
        taps = torch.arange(2 * self.factor + 1, device=x.device)
        places = torch.arange(self.factor, device=x.device)[:, None] + taps
        frames = places[..., None] // self.factor == torch.arange(3, device=x.device)  # (phases, taps, 3)
        blends = (frames * self.weight.float().view(-1, 1)).sum(1)
        return F.linear(F.pad(x.float(), (1, 1)).unfold(2, 3, 1), blends).flatten(2)


class Gru(nn.GRU):
    def forward(  # type: ignore[override]
        self, x: Tensor, hidden: Tensor | None, through: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor]:
        """(samples, clips, width), read `through` a linear layer's weight and bias. Two such maps in a row are one."""
        # bf16 is too coarse for a state that lasts a thousand samples, and only the newest cuDNN has it.
        dtype = torch.float32 if x.dtype == torch.bfloat16 else x.dtype
        from_input, from_state, bias, state_bias = (parameter.to(dtype) for parameter in self.parameters())
        if through:
            weight, shift = (each.to(dtype) for each in through)
            from_input, bias = from_input @ weight, torch.addmv(bias, from_input, shift)
        hidden = from_state.new_zeros(1, x.shape[1], self.hidden_size) if hidden is None else hidden
        weights = [from_input, from_state, bias, state_bias]
        # With biases, one layer, no dropout; then one way, and time first.
        output, hidden = torch.gru(x.to(dtype), hidden, weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)
        return output.to(x.dtype), hidden


class WaveRnn(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.hop = settings.mel.hop
        self.context = settings.context
        bands = settings.mel.bands
        width = settings.rnn_width
        inner = settings.resnet_width
        self.share = settings.feature_width // 4
        self.resnet_in = Fp32Conv(bands, inner, 2 * settings.context + 1, bias=False)
        self.resnet_norm = BatchNorm(inner)
        self.resnet = nn.ModuleList(Residual(inner) for _ in range(settings.resnet_blocks))
        self.resnet_out = Fp32Conv(inner, settings.feature_width, 1)
        self.upsamplers = nn.Sequential(*map(Upsampler, settings.factors))
        self.to_rnns = LayerWeights(nn.Linear(1 + bands + self.share, width))
        self.rnn1 = Gru(width, width)
        self.rnn2 = Gru(width + self.share, width)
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
        return torch.cat([self.upsamplers(mels.mT)[..., margin:-margin].mT, held], dim=2).to(mels.dtype)

    def predict(self, previous: Tensor, conditions: Tensor, hidden: Hidden) -> tuple[Tensor, Hidden]:
        # Time first, or each GRU would copy them so.
        previous = previous.T
        conditions = conditions.transpose(0, 1)
        for_input, *shares = conditions.split([conditions.shape[2] - 3 * self.share, *[self.share] * 3], dim=2)
        narrow = torch.cat([previous[..., None], for_input], dim=2)
        widening = self.to_rnns()
        x = F.linear(narrow, *widening)
        # Reading the narrow input spares a sixth of all arithmetic, but joining the maps does not pay for one sample.
        change, first = self.rnn1(narrow, hidden[0], widening) if len(x) > 1 else self.rnn1(x, hidden[0])
        x = x + change
        change, second = self.rnn2(torch.cat([x, shares[0]], dim=2), hidden[1])
        x = self.fc1(torch.cat([x + change, shares[1]], dim=2)).relu()
        return self.fc3(self.fc2(torch.cat([x, shares[2]], dim=2)).relu()).transpose(0, 1), (first, second)


class Output:
    """The distribution of the next sample: a softmax over `levels` labels, which are spaced evenly or by the mu-law."""

    def __init__(self, bits: int, companded: bool) -> None:
        self.levels = self.width = 2**bits
        self._mu = self.levels - 1 if companded else 0

    def labels(self, audio: Tensor) -> Tensor:
        audio = audio.double()
        if not self._mu:
            return ((audio + 1) * (self.levels - 1) / 2).long()
        companded = audio.sign() * (self._mu * audio.abs()).log1p() / math.log1p(self._mu)
        return ((companded + 1) * self._mu / 2 + 0.5).long()

    def scaled(self, labels: Tensor) -> Tensor:
        """From -1 to 1, as the network reads them."""
        return 2 * labels / (self.levels - 1) - 1

    def audio(self, scaled: Tensor) -> Tensor:
        return scaled.sign() * (scaled.abs() * math.log1p(self._mu)).expm1() / self._mu if self._mu else scaled

    def nll(self, predicted: Tensor, labels: Tensor) -> Tensor:
        """(..., width), (...) -> (...): the negative log-likelihood."""
        return -predicted.log_softmax(-1).gather(-1, labels[..., None]).squeeze(-1)

    def sample(self, predicted: Tensor, uniform: Tensor, temperature: float) -> Tensor:
        """(pieces, width), (pieces, 2) -> (pieces), scaled."""
        return self.scaled(_choose(predicted, uniform[:, 0], temperature))


class Mixture(Output):
    """Logistic distributions over 16-bit samples (Salimans et al., 2017): their weights, means and log scales."""

    def __init__(self) -> None:
        super().__init__(16, companded=False)
        self.width = 3 * LOGISTICS

    def nll(self, predicted: Tensor, labels: Tensor) -> Tensor:
        weights, means, log_scales = predicted.chunk(3, dim=-1)
        target = self.scaled(labels)[..., None]
        sharpness = (-log_scales.clamp(min=_NARROWEST)).exp()
        centre = (target - means) * sharpness
        half_step = sharpness / (self.levels - 1)
        below_top = F.logsigmoid(centre + half_step)
        above_bottom = F.logsigmoid(half_step - centre)
        # The difference of two sigmoids as a product. In so narrow a bin, the difference itself is mostly rounding.
        inside = below_top + above_bottom + (-(-2 * half_step).expm1()).clamp(min=1e-30).log()
        each = torch.where(target < -_EDGE, below_top, torch.where(target > _EDGE, above_bottom, inside))
        return -(each + weights.log_softmax(-1)).logsumexp(-1)

    def sample(self, predicted: Tensor, uniform: Tensor, temperature: float) -> Tensor:
        weights, means, log_scales = predicted.chunk(3, dim=-1)
        chosen = _choose(weights, uniform[:, 0], temperature)[:, None]
        mean = means.gather(1, chosen)[:, 0]
        log_scale = log_scales.gather(1, chosen)[:, 0]
        return (mean + temperature * log_scale.exp() * uniform[:, 1].logit(1e-5)).clamp(-1, 1)


def _choose(logits: Tensor, uniform: Tensor, temperature: float) -> Tensor:
    return ((logits / temperature).softmax(1).cumsum(1)[:, :-1] <= uniform[:, None]).sum(1)


def output_of(settings: Settings) -> Output:
    return Mixture() if settings.output == "mixture" else Output(settings.bits, settings.output == "mu_law")
