"""Define fatchord's WaveRNN (after Kalchbrenner et al., 2018), whose two GRUs predict audio sample by sample."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.nn import BatchNorm, moments_of
from dstts.families.wavernn.config import Settings
from dstts.nn.recurrent import LayerWeights

LOGISTICS = 10
_MIN_LOG_SCALE = math.log(1e-14)
_EDGE = 0.999  # A sample beyond this gets the probability of the whole tail.

Hidden = tuple[Tensor | None, Tensor | None]


class Fp32Conv(nn.Conv1d):
    """Apply a 1D convolution in fp32, even under mixed precision.

    Batch norm would amplify the rounding errors of nearly constant mels, and fp32 costs very little at the frame rate.
    """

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
    """Upsample mels in time by repeating each value and smoothing with a learned filter that all bands share."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor
        taps = 2 * factor + 1
        self.weight = nn.Parameter(torch.full((1, 1, 1, taps), 1 / taps))

    def forward(self, x: Tensor) -> Tensor:
        """Upsample features in time, their last dimension, as if by repeating each frame and applying a learned filter.

        The filter spans three frames, so each output is computed directly as a weighted sum of three.
        """
        taps = torch.arange(2 * self.factor + 1, device=x.device)
        positions = torch.arange(self.factor, device=x.device)[:, None] + taps
        frames = positions[..., None] // self.factor == torch.arange(3, device=x.device)  # (phases, taps, 3)
        blends = (frames * self.weight.float().view(-1, 1)).sum(1)
        return F.linear(F.pad(x.float(), (1, 1)).unfold(2, 3, 1), blends).flatten(2)


class Gru(nn.GRU):
    def forward(  # type: ignore[override]
        self, x: Tensor, hidden: Tensor | None, input_layer: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor]:
        """Run the GRU over (samples, clips, width) inputs.

        `input_layer` is the weight and bias of a linear layer that precedes the GRU, and is merged into its input
        weights.
        """
        # bf16 is too coarse for a state that lasts a thousand samples, and only the newest cuDNN has it.
        dtype = torch.float32 if x.dtype == torch.bfloat16 else x.dtype
        from_input, from_state, bias, state_bias = (parameter.to(dtype) for parameter in self.parameters())
        if input_layer:
            weight, shift = (tensor.to(dtype) for tensor in input_layer)
            bias = torch.addmv(bias, from_input, shift)
            from_input = from_input @ weight
        hidden = from_state.new_zeros(1, x.shape[1], self.hidden_size) if hidden is None else hidden
        weights = [from_input, from_state, bias, state_bias]
        # The flags mean: biases, one layer, no dropout, the training mode, one direction, and time first.
        output, hidden = torch.gru(x.to(dtype), hidden, weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)
        return output.to(x.dtype), hidden


class WaveRnn(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.hop = settings.mel.hop
        self.context = settings.context
        width = settings.rnn_width
        inner = settings.resnet_width
        self.part_width = settings.feature_width // 4
        self.resnet_in = Fp32Conv(settings.mel.bands, inner, 2 * settings.context + 1, bias=False)
        self.resnet_norm = BatchNorm(inner)
        self.resnet = nn.ModuleList(Residual(inner) for _ in range(settings.resnet_blocks))
        self.resnet_out = Fp32Conv(inner, settings.feature_width, 1)
        self.upsamplers = nn.Sequential(*map(Upsampler, settings.factors))
        self.to_rnns = LayerWeights(nn.Linear(1 + settings.mel.bands + self.part_width, width))
        self.rnn1 = Gru(width, width)
        self.rnn2 = Gru(width + self.part_width, width)
        self.fc1 = nn.Linear(width + self.part_width, settings.head_width)
        self.fc2 = nn.Linear(settings.head_width + self.part_width, settings.head_width)
        self.fc3 = nn.Linear(settings.head_width, output_of(settings).width)

    def forward(self, previous: Tensor, mels: Tensor, groups: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Predict the distribution of each next audio sample from earlier samples and the mels, by teacher forcing.

        The batch statistics of the batch norm layers are returned too.
        """
        return self.predict(previous, self.conditions(mels, groups), (None, None))[0], moments_of(self)

    def conditions(self, mels: Tensor, groups: Tensor | None = None) -> Tensor:
        """Upsample (clips, frames, bands) mels into (clips, samples, bands + features) conditioning for the GRUs.

        The mels must include the context frames at both ends.
        """
        x = self.resnet_norm(self.resnet_in(mels.mT), groups=groups).relu()
        for block in self.resnet:
            x = block(x, groups)
        margin = self.context * self.hop
        repeated = self.resnet_out(x).mT[:, :, None].expand(-1, -1, self.hop, -1).flatten(1, 2)
        return torch.cat([self.upsamplers(mels.mT)[..., margin:-margin].mT, repeated], dim=2).to(mels.dtype)

    def predict(self, previous: Tensor, conditions: Tensor, hidden: Hidden) -> tuple[Tensor, Hidden]:
        # Time goes first, or each GRU would make a transposed copy.
        conditions = conditions.transpose(0, 1)
        for_input, *parts = conditions.split([conditions.shape[2] - 3 * self.part_width, *[self.part_width] * 3], dim=2)
        narrow = torch.cat([previous.T[..., None], for_input], dim=2)
        widening = self.to_rnns()
        x = F.linear(narrow, *widening)
        # Merging the input layer into the GRU saves a sixth of all compute, but does not pay off for a single sample.
        change, first = self.rnn1(narrow, hidden[0], widening) if len(x) > 1 else self.rnn1(x, hidden[0])
        x = x + change
        change, second = self.rnn2(torch.cat([x, parts[0]], dim=2), hidden[1])
        x = self.fc1(torch.cat([x + change, parts[1]], dim=2)).relu()
        return self.fc3(self.fc2(torch.cat([x, parts[2]], dim=2)).relu()).transpose(0, 1), (first, second)


class Output:
    """Model the next audio sample as a softmax over quantisation levels, which are spaced evenly or by the mu-law."""

    def __init__(self, bits: int, companded: bool) -> None:
        self.levels = self.width = 2**bits
        self._mu = self.levels - 1 if companded else 0

    def labels(self, audio: Tensor) -> Tensor:
        """Quantise a waveform in [-1, 1] into integer class labels."""
        audio = audio.double()
        if not self._mu:
            return ((audio + 1) * (self.levels - 1) / 2).long()
        companded = audio.sign() * (self._mu * audio.abs()).log1p() / math.log1p(self._mu)
        return ((companded + 1) * self._mu / 2 + 0.5).long()

    def scaled(self, labels: Tensor) -> Tensor:
        """Map the class labels of quantised audio samples linearly to the range [-1, 1], as the network's input."""
        return 2 * labels / (self.levels - 1) - 1

    def audio(self, scaled: Tensor) -> Tensor:
        """Convert quantised samples in the range [-1, 1] back into a waveform, by undoing any mu-law companding."""
        return scaled.sign() * (scaled.abs() * math.log1p(self._mu)).expm1() / self._mu if self._mu else scaled

    def nll(self, predicted: Tensor, labels: Tensor) -> Tensor:
        """Return the negative log-likelihood of each label under the predicted (..., width) distribution."""
        return -predicted.log_softmax(-1).gather(-1, labels[..., None]).squeeze(-1)

    def sample(self, predicted: Tensor, uniform: Tensor, temperature: float) -> Tensor:
        """Draw the next audio sample, from -1 to 1, for each piece of a sentence.

        The pieces are generated in parallel. `predicted` holds the (pieces, width) logits, and `uniform` holds (pieces,
        2) uniform random numbers.
        """
        return self.scaled(_sample_class(predicted, uniform[:, 0], temperature))


class Mixture(Output):
    """Model the next 16-bit audio sample as a discretised mixture of logistics (Salimans et al., 2017).

    The network predicts the components' weights, means and log scales.
    """

    def __init__(self) -> None:
        super().__init__(16, companded=False)
        self.width = 3 * LOGISTICS

    def nll(self, predicted: Tensor, labels: Tensor) -> Tensor:
        weights, means, log_scales = predicted.chunk(3, dim=-1)
        target = self.scaled(labels)[..., None]
        sharpness = (-log_scales.clamp(min=_MIN_LOG_SCALE)).exp()
        centre = (target - means) * sharpness
        half_step = sharpness / (self.levels - 1)
        below_top = F.logsigmoid(centre + half_step)
        above_bottom = F.logsigmoid(half_step - centre)
        # This computes the difference of two sigmoids as a product. In so narrow a bin, subtracting them would give
        # mostly rounding error.
        inside = below_top + above_bottom + (-(-2 * half_step).expm1()).clamp(min=1e-30).log()
        log_probabilities = torch.where(target < -_EDGE, below_top, torch.where(target > _EDGE, above_bottom, inside))
        return -(log_probabilities + weights.log_softmax(-1)).logsumexp(-1)

    def sample(self, predicted: Tensor, uniform: Tensor, temperature: float) -> Tensor:
        weights, means, log_scales = predicted.chunk(3, dim=-1)
        chosen = _sample_class(weights, uniform[:, 0], temperature)[:, None]
        mean = means.gather(1, chosen)[:, 0]
        log_scale = log_scales.gather(1, chosen)[:, 0]
        return (mean + temperature * log_scale.exp() * uniform[:, 1].logit(1e-5)).clamp(-1, 1)


def _sample_class(logits: Tensor, uniform: Tensor, temperature: float) -> Tensor:
    """Sample a class from each row of logits by inverting its cumulative distribution at a given uniform number."""
    return ((logits / temperature).softmax(1).cumsum(1)[:, :-1] <= uniform[:, None]).sum(1)


def output_of(settings: Settings) -> Output:
    """Return the output distribution that a WaveRNN's settings select."""
    return Mixture() if settings.output == "mixture" else Output(settings.bits, settings.output == "mu_law")
