"""Define the style diffusion: its denoiser, the EDM loss (Karras et al. 2022), and the ADPM2 ancestral sampler.

A style here is the acoustic and the prosodic style, concatenated. Only the denoiser runs in 16 bits. Tensors that must
stay in fp32 arrive in dataclasses, which a DeepSpeed engine does not cast. The keys of the ModuleDicts and the nesting
of the Sequentials reproduce the tensor names of upstream's checkpoints.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dstts.api import UserError
from dstts.api.nn import Lengths
from dstts.families.styletts2.config import Settings

MAX_SIGMA = 3.0
MIN_SIGMA = 1e-4
RHO = 9.0
POSITIONS = 512  # Upstream's checkpoints have this many, whatever the number of PL-BERT's positions.

# This maps (noisy styles, sigmas, which clips have their text dropped) to denoised styles.
Estimate = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Sampling:
    """Hold the random draws that sampling styles from the diffusion model needs."""

    noise: Tensor  # (steps, clips, 2 * style_width). The first is the initial noise, and each step adds the next.
    text_dropped: Tensor  # (2 * (steps - 1), clips), because each step calls the denoiser twice.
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
        """Draw the noise and the text dropout for sampling styles, with one random generator for each clip."""
        if steps < 2:
            raise UserError(f"the style diffusion cannot sample in {steps} step(s). Use at least 2.")
        noise = [torch.randn(steps, 2 * settings.style_width, generator=generator) for generator in generators]
        uniforms = [torch.rand(2 * (steps - 1), generator=generator) for generator in generators]
        return cls(torch.stack(noise, dim=1), torch.stack(uniforms, dim=1) < text_dropout, guidance_scale)


@dataclass(frozen=True)
class Denoising:
    """Hold the random draws that the diffusion's training loss needs."""

    sigma: Tensor  # (clips,)
    noise: Tensor  # (clips, 2 * style_width)
    text_dropped: Tensor  # (clips,)

    @classmethod
    def draw(cls, settings: Settings, generators: Sequence[torch.Generator], text_dropout: float) -> "Denoising":
        """Draw the noise level, noise and text dropout for the diffusion loss, with one random generator per clip."""
        normals = [torch.randn((), generator=generator) for generator in generators]
        sigmas = [(settings.noise.log_sigma_mean + settings.noise.log_sigma_std * normal).exp() for normal in normals]
        noise = [torch.randn(2 * settings.style_width, generator=generator) for generator in generators]
        uniforms = [torch.rand((), generator=generator) for generator in generators]
        return cls(torch.stack(sigmas), torch.stack(noise), torch.stack(uniforms) < text_dropout)


@dataclass(frozen=True)
class RealStyles:
    """Hold the standard deviation of real recordings' style vectors and, in training, those vectors as targets."""

    sigma_data: Tensor  # This scalar is the standard deviation of real styles.
    target: Tensor | None = None  # (clips, 2 * style_width). Only the loss needs these real styles.


class Styles(NamedTuple):
    sampled: Tensor | None  # (clips, 2 * style_width)
    loss: Tensor | None  # (clips,)


class StyleDiffusion(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.unet = Denoiser(settings)  # Upstream's checkpoints use this name.

    def blocks(self) -> list[nn.Module]:
        """Return the blocks that activation checkpointing recomputes."""
        return list(self.unet.blocks)

    def compilable(self) -> list[tuple[nn.Module, str]]:
        return [(block, "forward") for block in self.unet.blocks]

    def forward(
        self,
        text: Tensor,
        lengths: Lengths,
        reference: Tensor | None,
        real_styles: RealStyles,
        sampling: Sampling | None = None,
        denoising: Denoising | None = None,
    ) -> Styles:
        """Sample styles if `sampling` is given, and compute the diffusion loss if `denoising` is given.

        Both results are differentiable and in fp32. `text` is PL-BERT's output, of shape (clips, tokens, bert.width).
        `reference` is a style vector of each clip's speaker.
        """

        def estimate(noisy: Tensor, sigma: Tensor, dropped: Tensor) -> Tensor:
            """Denoise styles with EDM's preconditioning, which gives the network's input and target unit variance."""
            total_sigma = torch.hypot(sigma, real_styles.sigma_data)
            signal = real_styles.sigma_data / total_sigma
            predicted = self.unet(noisy / total_sigma, sigma.log() / 4, text, lengths, dropped, reference)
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

    x = MAX_SIGMA * sampling.noise[0]
    for step, (sigma, next_sigma) in enumerate(pairwise(_schedule(len(sampling.noise)))):
        # The midpoint step goes below the next sigma, and fresh noise makes up the difference.
        sigma_down = next_sigma**2 / sigma
        stride = sigma_down - sigma
        midpoint = x + stride / 2 * slope(x, sigma, sampling.text_dropped[2 * step])
        x = x + stride * slope(midpoint, sigma + stride / 2, sampling.text_dropped[2 * step + 1])
        x = x + math.sqrt(next_sigma**2 - sigma_down**2) * sampling.noise[step + 1]
    return x


def _schedule(steps: int) -> list[float]:
    """Return the sampler's decreasing noise levels (the Karras schedule), whose RHO-th roots are evenly spaced."""
    first = MAX_SIGMA ** (1 / RHO)
    last = MIN_SIGMA ** (1 / RHO)
    return [(first + (last - first) * step / (steps - 1)) ** RHO for step in range(steps)]


class StyleSpread(nn.Module):
    """Track the diffusion's `sigma_data`: the mean standard deviation of the styles of all clips seen so far.

    Before the first clip, the configured value is returned.
    """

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
        """Update the running mean with a batch. `total` is the sum of the standard deviations of its clips' styles."""
        self.clips += clips
        self.mean += (total - clips * self.mean) / self.clips


class Denoiser(nn.Module):
    """Denoise a style vector with a transformer over the text, in which every token also gets the noisy style."""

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
        """Return the denoiser's prediction, of shape (clips, 2 * style_width) like `noisy` and `reference`.

        `level` is the noise level, of shape (clips, 1) in fp32. `text` is (clips, tokens, bert.width), and clips that
        are `dropped` read a learned null embedding instead. A single-speaker model ignores `reference`.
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
        null_text = self.fixed_embedding["embedding"](torch.arange(tokens, device=text.device))
        repeated_style = noisy.to(text.dtype)[:, None].expand(-1, tokens, -1)
        x = torch.cat([repeated_style, torch.where(dropped[:, None, None], null_text, text)], dim=2)
        for block in self.blocks:
            x = block(x + condition, lengths.real, reference)
        return self.to_out["1"](x[..., None])[..., 0]


class Block(nn.Module):
    """Apply one transformer block of the denoiser. A block that `pools` returns the mean over the tokens.

    Pooling before the last linear layer saves a third of the compute.
    """

    def __init__(self, settings: Settings, pools: bool) -> None:
        super().__init__()
        width = _width(settings)
        inner = width * settings.diffusion.multiplier
        self.pools = pools
        self.attention = SelfAttention(settings)
        self.feed_forward = nn.ModuleDict({"0": nn.Linear(width, inner), "2": nn.Linear(inner, width)})

    def forward(self, x: Tensor, mask: Tensor, reference: Tensor | None) -> Tensor:
        x = x + self.attention(x, mask, reference)
        inner = functional.gelu(self.feed_forward["0"](x))
        if self.pools:
            x = _mean_token(x, mask)
            inner = _mean_token(inner, mask)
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

    def forward(self, x: Tensor, mask: Tensor, reference: Tensor | None) -> Tensor:
        normalised = functional.layer_norm(x, x.shape[2:])
        queries = self._heads(self.to_q(self.norm(normalised, reference)))
        keys, values = self._heads(self.to_kv(self.norm_context(normalised, reference))).chunk(2, dim=1)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask[:, None, None])
        return self.attention["to_out"](mixed.transpose(1, 2).flatten(2))

    def _heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (-1, self.head_width)).transpose(1, 2)


class Affine(nn.Module):
    """Apply a layer norm's scale and shift, which are learned for one speaker or predicted from a reference style."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = _width(settings)
        self.adaptive = settings.multispeaker
        if self.adaptive:
            self.fc = nn.Linear(2 * settings.style_width, 2 * width)
        else:
            self.weight = nn.Parameter(torch.ones(width))
            self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, normalised: Tensor, reference: Tensor | None) -> Tensor:
        if not self.adaptive:
            return torch.addcmul(self.bias, normalised, self.weight)
        gain, shift = self.fc(reference)[:, None].chunk(2, dim=2)
        return torch.addcmul(shift, normalised, 1 + gain)


class FourierFeatures(nn.Module):
    def __init__(self, frequencies: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(frequencies))

    def forward(self, level: Tensor) -> Tensor:
        """Embed (clips, 1) diffusion noise levels as themselves and their sines and cosines at learned frequencies.

        The result is (clips, 1 + 2 * frequencies). The input must be in fp32, to keep the angles accurate.
        """
        phases = math.tau * level * self.weights.float()
        return torch.cat([level, phases.sin(), phases.cos()], dim=1).to(self.weights.dtype)


def _width(settings: Settings) -> int:
    return 2 * settings.style_width + settings.bert.width


def _mean_token(x: Tensor, mask: Tensor) -> Tensor:
    """Average (clips, tokens, width) over the unpadded tokens. The sum uses fp32, since it could overflow in fp16."""
    return ((x * mask[..., None]).sum(1, dtype=torch.float32) / mask.sum(1, keepdim=True)).to(x.dtype)
