"""The distributions of the next sample. A sample is one of `levels` whole numbers, or that spread over -1 to 1."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.families.wavernn.config import Settings

LOGISTICS = 10
_NARROWEST = math.log(1e-14)
_EDGE = 0.999  # A sample beyond this gets the whole tail.


class Output:
    """A softmax over the levels, which are spaced evenly or by the mu-law."""

    def __init__(self, bits: int, companded: bool) -> None:
        self.levels = self.width = 2**bits
        self._mu = self.levels - 1 if companded else 0

    def labels(self, audio: Tensor) -> Tensor:
        audio = audio.double()
        if not self._mu:
            return ((audio + 1) * (self.levels - 1) / 2).long()
        companded = audio.sign() * (self._mu * audio.abs()).log1p() / math.log1p(self._mu)
        return ((companded + 1) * self._mu / 2 + 0.5).long()

    def spread(self, labels: Tensor) -> Tensor:
        """As the network reads them."""
        return 2 * labels / (self.levels - 1) - 1

    def audio(self, spread: Tensor) -> Tensor:
        return spread.sign() * (spread.abs() * math.log1p(self._mu)).expm1() / self._mu if self._mu else spread

    def surprise(self, predicted: Tensor, labels: Tensor) -> Tensor:
        """(..., width), (...) -> (...): the negative log-likelihood."""
        return -predicted.log_softmax(-1).gather(-1, labels[..., None]).squeeze(-1)

    def sample(self, predicted: Tensor, uniform: Tensor, temperature: float) -> Tensor:
        """(pieces, width), (pieces, 2) -> (pieces), spread."""
        return self.spread(_choose(predicted, uniform[:, 0], temperature))


class Mixture(Output):
    """Logistic distributions over 16-bit samples (Salimans et al., 2017): their weights, means and log scales."""

    def __init__(self) -> None:
        super().__init__(16, companded=False)
        self.width = 3 * LOGISTICS

    def surprise(self, predicted: Tensor, labels: Tensor) -> Tensor:
        weights, means, log_scales = predicted.chunk(3, dim=-1)
        heard, sharpness = self.spread(labels)[..., None], (-log_scales.clamp(min=_NARROWEST)).exp()
        centre, half_step = (heard - means) * sharpness, sharpness / (self.levels - 1)
        below_top, above_bottom = F.logsigmoid(centre + half_step), F.logsigmoid(half_step - centre)
        # The difference of two sigmoids as a product. In so narrow a bin, the difference itself is mostly rounding.
        inside = below_top + above_bottom + (-(-2 * half_step).expm1()).clamp(min=1e-30).log()
        each = torch.where(heard < -_EDGE, below_top, torch.where(heard > _EDGE, above_bottom, inside))
        return -(each + weights.log_softmax(-1)).logsumexp(-1)

    def sample(self, predicted: Tensor, uniform: Tensor, temperature: float) -> Tensor:
        weights, means, log_scales = predicted.chunk(3, dim=-1)
        chosen = _choose(weights, uniform[:, 0], temperature)[:, None]
        mean, log_scale = means.gather(1, chosen)[:, 0], log_scales.gather(1, chosen)[:, 0]
        return (mean + temperature * log_scale.exp() * uniform[:, 1].logit(1e-5)).clamp(-1, 1)


def _choose(logits: Tensor, uniform: Tensor, temperature: float) -> Tensor:
    return ((logits / temperature).softmax(1).cumsum(1)[:, :-1] <= uniform[:, None]).sum(1)


def output_of(settings: Settings) -> Output:
    return Mixture() if settings.output == "mixture" else Output(settings.bits, settings.output == "mu_law")
