"""The network of the style diffusion: a transformer over the text, with the noisy style beside every token.

The keys of its ModuleDicts, and the nesting of its Sequentials, give the tensors the names that checkpoints use.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dstts.errors import UserError
from dstts.families.styletts2.config import Settings
from dstts.nn.lengths import Lengths

POSITIONS = 512  # in the original's checkpoints, however many PL-BERT has


def _width(settings: Settings) -> int:
    return 2 * settings.style_width + settings.bert.width


def _mean_token(x: Tensor, real: Tensor) -> Tensor:
    """(clips, tokens, width) to (clips, width). The sum could overflow in fp16."""
    return ((x * real[..., None]).sum(1, dtype=torch.float32) / real.sum(1, keepdim=True)).to(x.dtype)


class FourierFeatures(nn.Module):
    def __init__(self, frequencies: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(frequencies))

    def forward(self, level: Tensor) -> Tensor:
        """(clips, 1) in fp32, which the phases need, to (clips, 1 + 2 * frequencies)."""
        phases = math.tau * level * self.weights.float()
        return torch.cat([level, phases.sin(), phases.cos()], dim=1).to(self.weights.dtype)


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


class SelfAttention(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.head_width = settings.diffusion.head_width
        width, inner = _width(settings), settings.diffusion.heads * self.head_width
        self.norm, self.to_q = Affine(settings), nn.Linear(width, inner, bias=False)
        self.norm_context, self.to_kv = Affine(settings), nn.Linear(width, 2 * inner, bias=False)
        self.attention = nn.ModuleDict({"to_out": nn.Linear(inner, width)})

    def forward(self, x: Tensor, real: Tensor, reference: Tensor | None) -> Tensor:
        normal = functional.layer_norm(x, x.shape[2:])
        queries = self._heads(self.to_q(self.norm(normal, reference)))
        keys, values = self._heads(self.to_kv(self.norm_context(normal, reference))).chunk(2, dim=1)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, real[:, None, None])
        return self.attention["to_out"](mixed.transpose(1, 2).flatten(2))

    def _heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (-1, self.head_width)).transpose(1, 2)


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
            x, inner = _mean_token(x, real), _mean_token(inner, real)
        return x + self.feed_forward["2"](inner)


class Denoiser(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        style, width, layers = 2 * settings.style_width, _width(settings), settings.diffusion.layers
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
        if (tokens := text.shape[1]) > POSITIONS:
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
