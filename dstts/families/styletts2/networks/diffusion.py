"""Style diffusion: the EDM loss (Karras et al. 2022), an ancestral second-order sampler (ADPM2), and the denoiser.

A style here is the acoustic and the prosodic one together. Only the denoiser runs in 16 bits: what must stay in fp32
arrives in dataclasses, which an engine does not cast. The keys of the ModuleDicts, and the nesting of the Sequentials,
give the tensors the names that checkpoints use.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dstts.errors import UserError
from dstts.families.styletts2.config import Settings
from dstts.nn.lengths import Lengths

HIGHEST_SIGMA = 3.0
LOWEST_SIGMA = 1e-4
RHO = 9.0
POSITIONS = 512  # in the original's checkpoints, however many PL-BERT has

Estimate = Callable[[Tensor, Tensor, Tensor], Tensor]  # (noisy styles, sigmas, whose text is dropped) to clean styles


@dataclass(frozen=True)
class Sampling:
    """All that is random in sampling styles."""

    noise: Tensor  # (steps, clips, 2 * style_width): the start, then what each step to the next sigma adds
    text_dropped: Tensor  # (2 * (steps - 1), clips): a step makes two estimates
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
        noise = [torch.randn(steps, 2 * settings.style_width, generator=each) for each in generators]
        rolls = [torch.rand(2 * (steps - 1), generator=each) for each in generators]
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
        mean = settings.noise.log_sigma_mean
        deviation = settings.noise.log_sigma_std
        sigmas = [(mean + deviation * torch.randn((), generator=each)).exp() for each in generators]
        noise = [torch.randn(2 * settings.style_width, generator=each) for each in generators]
        rolls = [torch.rand((), generator=each) for each in generators]
        return cls(torch.stack(sigmas), torch.stack(noise), torch.stack(rolls) < text_dropout)


@dataclass(frozen=True)
class RealStyles:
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
        real_styles: RealStyles,
        sampling: Sampling | None = None,
        denoising: Denoising | None = None,
    ) -> Styles:
        """`sampling` asks for styles and `denoising` for the loss. Both are differentiable, and in fp32.

        `text` is PL-BERT's (clips, tokens, bert.width). `reference` is a style of each clip's speaker.
        """

        def estimate(noisy: Tensor, sigma: Tensor, dropped: Tensor) -> Tensor:
            """EDM's preconditioning, which gives the network's input and its target unit variance."""
            spread = torch.hypot(sigma, real_styles.sigma_data)
            signal = real_styles.sigma_data / spread
            predicted = self.unet(noisy / spread, sigma.log() / 4, text, lengths, dropped, reference)
            return signal * (signal * noisy + sigma * predicted.float())

        return Styles(
            sampled=None if sampling is None else _sample(estimate, sampling),
            loss=None if denoising is None else _loss(estimate, denoising, real_styles),
        )


def _loss(estimate: Estimate, denoising: Denoising, real_styles: RealStyles) -> Tensor:
    if real_styles.target is None:
        raise ValueError("the diffusion's loss needs RealStyles.target")
    sigma = denoising.sigma[:, None]
    error = estimate(real_styles.target + sigma * denoising.noise, sigma, denoising.text_dropped) - real_styles.target
    return error.square().mean(1) * (denoising.sigma**-2 + real_styles.sigma_data**-2)


def _sample(estimate: Estimate, sampling: Sampling) -> Tensor:
    def slope(x: Tensor, sigma: float, dropped: Tensor) -> Tensor:
        sigmas = x.new_full((len(x), 1), sigma)
        clean = estimate(x, sigmas, dropped)
        if sampling.guidance_scale != 1:
            clean = torch.lerp(estimate(x, sigmas, torch.ones_like(dropped)), clean, sampling.guidance_scale)
        return (x - clean) / sigma

    x = HIGHEST_SIGMA * sampling.noise[0]
    for step, (sigma, following) in enumerate(pairwise(_schedule(len(sampling.noise)))):
        # The midpoint rule goes below the following sigma, and fresh noise makes up the difference.
        below = following**2 / sigma
        stride = below - sigma
        halfway = x + stride / 2 * slope(x, sigma, sampling.text_dropped[2 * step])
        x = x + stride * slope(halfway, sigma + stride / 2, sampling.text_dropped[2 * step + 1])
        x = x + math.sqrt(following**2 - below**2) * sampling.noise[step + 1]
    return x


def _schedule(steps: int) -> list[float]:
    """Falling sigmas, whose RHO-th roots are evenly spaced."""
    first = HIGHEST_SIGMA ** (1 / RHO)
    last = LOWEST_SIGMA ** (1 / RHO)
    return [(first + (last - first) * step / (steps - 1)) ** RHO for step in range(steps)]


class StyleSpread(nn.Module):
    """`sigma_data`: how far the styles of all clips so far spread, on average. Before the first, it is the setting."""

    mean: Tensor
    clips: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.estimated = settings.noise.estimate_sigma_data
        self.given = settings.noise.sigma_data
        self.register_buffer("mean", torch.tensor(self.given))
        self.register_buffer("clips", torch.tensor(0.0))

    def forward(self) -> Tensor:
        return torch.where((self.clips > 0) & self.estimated, self.mean, self.given)

    def advance(self, total: Tensor, clips: Tensor) -> None:
        """`total` is the sum of each clip's standard deviation."""
        self.clips += clips
        self.mean += (total - clips * self.mean) / self.clips


class Denoiser(nn.Module):
    """A transformer over the text, with the noisy style beside every token."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        style = 2 * settings.style_width
        width = _width(settings)
        layers = settings.diffusion.layers
        self.fixed_embedding = nn.ModuleDict({"embedding": nn.Embedding(POSITIONS, settings.bert.width)})
        self.to_time = nn.Sequential(nn.Sequential(FourierFeatures(style // 2), nn.Linear(style + 1, width)), nn.GELU())
        self.to_features = nn.Sequential(nn.Linear(style, width), nn.GELU()) if settings.multispeaker else None
        self.to_mapping = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU())
        self.blocks = nn.ModuleList(Block(settings, pools=index == layers - 1) for index in range(layers))
        self.to_out = nn.ModuleDict({"1": nn.Conv1d(width, style, 1)})

    def forward(
        self, noisy: Tensor, level: Tensor, text: Tensor, lengths: Lengths, dropped: Tensor, reference: Tensor | None
    ) -> Tensor:
        """Returns (clips, 2 * style_width), which is also the shape of `noisy` and `reference`.

        `level` is the noise's, (clips, 1) in fp32. `text` is (clips, tokens, bert.width), and the clips that are
        `dropped` read a learned stand-in for it. A model of one speaker does not read `reference`.
        """
        tokens = text.shape[1]
        if tokens > POSITIONS:
            raise UserError(
                f"a text has {tokens} tokens, but the style diffusion reads at most {POSITIONS}. Split the text."
            )
        condition = self.to_time(level)
        if self.to_features is not None:
            if reference is None:
                raise UserError("a model of many speakers needs a reference style. Give it a clip of the voice.")
            reference = reference.to(text.dtype)
            condition = condition + self.to_features(reference)
        condition = self.to_mapping(condition)[:, None]
        stand_in = self.fixed_embedding["embedding"](torch.arange(tokens, device=text.device))
        beside = noisy.to(text.dtype)[:, None].expand(-1, tokens, -1)
        x = torch.cat([beside, torch.where(dropped[:, None, None], stand_in, text)], dim=2)
        for block in self.blocks:
            x = block(x + condition, lengths.real, reference)
        return self.to_out["1"](x[..., None])[..., 0]


class Block(nn.Module):
    """One that `pools` returns the mean over the tokens. Taking it before the last linear layer saves a third."""

    def __init__(self, settings: Settings, pools: bool) -> None:
        super().__init__()
        width = _width(settings)
        inner = width * settings.diffusion.multiplier
        self.pools = pools
        self.attention = SelfAttention(settings)
        self.feed_forward = nn.ModuleDict({"0": nn.Linear(width, inner), "2": nn.Linear(inner, width)})

    def forward(self, x: Tensor, real: Tensor, reference: Tensor | None) -> Tensor:
        x = x + self.attention(x, real, reference)
        inner = functional.gelu(self.feed_forward["0"](x))
        if self.pools:
            x = _mean_token(x, real)
            inner = _mean_token(inner, real)
        return x + self.feed_forward["2"](inner)


class SelfAttention(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.head_width = settings.diffusion.head_width
        width = _width(settings)
        inner = settings.diffusion.heads * self.head_width
        self.norm = Affine(settings)
        self.to_q = nn.Linear(width, inner, bias=False)
        self.norm_context = Affine(settings)
        self.to_kv = nn.Linear(width, 2 * inner, bias=False)
        self.attention = nn.ModuleDict({"to_out": nn.Linear(inner, width)})

    def forward(self, x: Tensor, real: Tensor, reference: Tensor | None) -> Tensor:
        normal = functional.layer_norm(x, x.shape[2:])
        queries = self._heads(self.to_q(self.norm(normal, reference)))
        keys, values = self._heads(self.to_kv(self.norm_context(normal, reference))).chunk(2, dim=1)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, real[:, None, None])
        return self.attention["to_out"](mixed.transpose(1, 2).flatten(2))

    def _heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (-1, self.head_width)).transpose(1, 2)


class Affine(nn.Module):
    """A layer norm's scale and shift: learned for one speaker, and computed from the reference for many."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = _width(settings)
        self.adaptive = settings.multispeaker
        if self.adaptive:
            self.fc = nn.Linear(2 * settings.style_width, 2 * width)
        else:
            self.weight = nn.Parameter(torch.ones(width))
            self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, normal: Tensor, reference: Tensor | None) -> Tensor:
        if not self.adaptive:
            return torch.addcmul(self.bias, normal, self.weight)
        gain, shift = self.fc(reference)[:, None].chunk(2, dim=2)
        return torch.addcmul(shift, normal, 1 + gain)


class FourierFeatures(nn.Module):
    def __init__(self, frequencies: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(frequencies))

    def forward(self, level: Tensor) -> Tensor:
        """(clips, 1) in fp32, which the phases need, to (clips, 1 + 2 * frequencies)."""
        phases = math.tau * level * self.weights.float()
        return torch.cat([level, phases.sin(), phases.cos()], dim=1).to(self.weights.dtype)


def _width(settings: Settings) -> int:
    return 2 * settings.style_width + settings.bert.width


def _mean_token(x: Tensor, real: Tensor) -> Tensor:
    """(clips, tokens, width) to (clips, width). The sum could overflow in fp16."""
    return ((x * real[..., None]).sum(1, dtype=torch.float32) / real.sum(1, keepdim=True)).to(x.dtype)
