"""Style diffusion: the EDM loss (Karras et al. 2022) and an ancestral second-order sampler, ADPM2.

A style here is the acoustic and the prosodic one together. Only the denoiser runs in 16 bits: what must stay in fp32
arrives in dataclasses, which an engine does not cast.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dstts.errors import UserError
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks.denoiser import Denoiser
from dstts.nn.lengths import Lengths

HIGHEST_SIGMA, LOWEST_SIGMA, RHO = 3.0, 1e-4, 9.0

Estimate = Callable[[Tensor, Tensor, Tensor], Tensor]  # (noisy styles, sigmas, whose text is dropped) to clean styles


@dataclass(frozen=True)
class Sampling:
    """All that is random in sampling styles."""

    noise: Tensor  # (steps, clips, 2 * style_width): the start, then what each move to the next sigma adds
    text_dropped: Tensor  # (2 * (steps - 1), clips): a move makes two estimates
    guidance_scale: float = 1.0

    @classmethod
    def draw(
        cls,
        settings: Settings,
        steps: int,
        generators: Sequence[torch.Generator],
        text_dropout: float,
        guidance_scale: float = 1.0,
    ) -> "Sampling":
        """There is a generator for each clip."""
        if steps < 2:
            raise UserError(f"the style diffusion cannot sample in {steps} step(s). Use at least 2.")
        noise = [torch.randn(steps, 2 * settings.style_width, generator=die) for die in generators]
        rolls = [torch.rand(2 * (steps - 1), generator=die) for die in generators]
        return cls(torch.stack(noise, dim=1), torch.stack(rolls, dim=1) < text_dropout, guidance_scale)


@dataclass(frozen=True)
class Denoising:
    """All that is random in the loss."""

    sigma: Tensor  # (clips,)
    noise: Tensor  # (clips, 2 * style_width)
    text_dropped: Tensor  # (clips,)

    @classmethod
    def draw(cls, settings: Settings, generators: Sequence[torch.Generator], text_dropout: float) -> "Denoising":
        """There is a generator for each clip."""
        mean, deviation = settings.noise.log_sigma_mean, settings.noise.log_sigma_std
        sigmas = [(mean + deviation * torch.randn((), generator=die)).exp() for die in generators]
        noise = [torch.randn(2 * settings.style_width, generator=die) for die in generators]
        rolls = [torch.rand((), generator=die) for die in generators]
        return cls(torch.stack(sigmas), torch.stack(noise), torch.stack(rolls) < text_dropout)


@dataclass(frozen=True)
class Known:
    sigma_data: Tensor  # a scalar: the standard deviation of real styles
    target: Tensor | None = None  # (clips, 2 * style_width): the real styles, for the loss


class Styles(NamedTuple):
    sampled: Tensor | None  # (clips, 2 * style_width)
    loss: Tensor | None  # (clips,)


class StyleDiffusion(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.unet = Denoiser(settings)  # the name in checkpoints

    def blocks(self) -> list[nn.Module]:
        return list(self.unet.blocks)

    def forward(
        self,
        text: Tensor,
        lengths: Lengths,
        reference: Tensor | None,
        known: Known,
        sampling: Sampling | None = None,
        denoising: Denoising | None = None,
    ) -> Styles:
        """`sampling` asks for styles and `denoising` for the loss. Both are differentiable, and in fp32.

        `text` is PL-BERT's (clips, tokens, bert.width). `reference` is a style of each clip's speaker.
        """

        def estimate(noisy: Tensor, sigma: Tensor, dropped: Tensor) -> Tensor:
            """EDM's preconditioning, which gives the network's input and its target unit variance."""
            spread = torch.hypot(sigma, known.sigma_data)
            signal = known.sigma_data / spread
            predicted = self.unet(noisy / spread, sigma.log() / 4, text, lengths, dropped, reference)
            return signal * (signal * noisy + sigma * predicted.float())

        return Styles(
            sampled=None if sampling is None else _sample(estimate, sampling),
            loss=None if denoising is None else _loss(estimate, denoising, known),
        )


def _loss(estimate: Estimate, denoising: Denoising, known: Known) -> Tensor:
    if known.target is None:
        raise ValueError("the diffusion's loss needs Known.target")
    sigma = denoising.sigma[:, None]
    error = estimate(known.target + sigma * denoising.noise, sigma, denoising.text_dropped) - known.target
    return error.square().mean(1) * (denoising.sigma**-2 + known.sigma_data**-2)


def _sample(estimate: Estimate, sampling: Sampling) -> Tensor:
    def slope(x: Tensor, sigma: float, dropped: Tensor) -> Tensor:
        sigmas = x.new_full((len(x), 1), sigma)
        clean = estimate(x, sigmas, dropped)
        if sampling.guidance_scale != 1:
            clean = torch.lerp(estimate(x, sigmas, torch.ones_like(dropped)), clean, sampling.guidance_scale)
        return (x - clean) / sigma

    x = HIGHEST_SIGMA * sampling.noise[0]
    for move, (sigma, following) in enumerate(pairwise(_schedule(len(sampling.noise)))):
        # The midpoint rule goes below the following sigma, and fresh noise makes up the difference.
        below = following**2 / sigma
        stride = below - sigma
        halfway = x + stride / 2 * slope(x, sigma, sampling.text_dropped[2 * move])
        x = x + stride * slope(halfway, sigma + stride / 2, sampling.text_dropped[2 * move + 1])
        x = x + math.sqrt(following**2 - below**2) * sampling.noise[move + 1]
    return x


def _schedule(steps: int) -> list[float]:
    """Falling sigmas, whose RHO-th roots are evenly spaced."""
    first, last = HIGHEST_SIGMA ** (1 / RHO), LOWEST_SIGMA ** (1 / RHO)
    return [(first + (last - first) * step / (steps - 1)) ** RHO for step in range(steps)]
