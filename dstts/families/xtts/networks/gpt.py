"""Define XTTS's GPT-2, which reads voice latents and text, and predicts audio codes."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.generation import LayerCache
from dstts.api.lm import add_lora
from dstts.api.nn import NO_DROPOUT, Dropout, Packing
from dstts.families.xtts import config
from dstts.families.xtts.networks.conditioning import ConditioningEncoder, PaddingFold, Perceiver
from dstts.families.xtts.networks.guidance import AlignedPath
from dstts.families.xtts.networks.sequences import IGNORE_INDEX, GptSequences, PackedSegments

Attention = Packing | LayerCache


def _init_std(width: int) -> float:
    """Return the standard deviation of the initial weights, which is GPT-2's 0.02 at XTTS-v2's width.

    It is larger for a narrow model, which would learn much more slowly from weights as small as that.
    """
    return 0.02 * math.sqrt(1024 / width)


class Projection(nn.Module):
    """Apply a linear layer whose weight is stored as (in, out), as in GPT-2."""

    def __init__(self, in_features: int, out_features: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        nn.init.normal_(self.weight, std=std)
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)


class Block(nn.Module):
    def __init__(self, size: config.Gpt, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        width = size.width
        output_std = _init_std(width) / math.sqrt(2 * size.layers)
        self.heads = size.heads
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.ln_1 = nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": Projection(width, 3 * width, _init_std(width)), "c_proj": Projection(width, width, output_std)}
        )
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            OrderedDict(
                c_fc=Projection(width, 4 * width, _init_std(width)),
                activation=nn.GELU(approximate="tanh"),
                c_proj=Projection(4 * width, width, output_std),
            )
        )

    def forward(
        self, x: Tensor, attention: Attention, path: AlignedPath | None, dropout: Dropout
    ) -> tuple[Tensor, Tensor | None]:
        """Run one transformer block, and optionally measure how far each head's attention strays from a text alignment.

        The second result is each head's attention on text tokens that the alignment `path` does not assign to the
        audio. It is returned instead of stored, so that activation checkpointing and ZeRO-3 see its gradient.
        """
        qkv = self.before_attention(x).unflatten(1, (3, self.heads, -1))
        attended = attention.attend(qkv, dropout, self.attention_dropout)
        x = self.after_attention(x, attended.flatten(1), dropout["attention"], dropout["mlp"])
        return x, path.off_path(qkv) if path else None

    # These two methods do not depend on how sequences are packed, so one compilation serves every batch.
    def before_attention(self, x: Tensor) -> Tensor:
        return self.attn["c_attn"](self.ln_1(x))

    def after_attention(self, x: Tensor, attended: Tensor, attention_dropout: Dropout, mlp_dropout: Dropout) -> Tensor:
        x = x + attention_dropout(self.attn["c_proj"](attended), self.dropout)
        return x + mlp_dropout(self.mlp(self.ln_2(x)), self.dropout)


class Trunk(nn.Module):
    def __init__(self, size: config.Gpt, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.h = nn.ModuleList(Block(size, dropout, attention_dropout) for _ in range(size.layers))
        self.ln_f = nn.LayerNorm(size.width)

    def forward(
        self, x: Tensor, by_layer: Sequence[Attention], path: AlignedPath | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor | None]:
        """Run the transformer on packed sequences of shape (tokens, width), and return its final hidden states.

        Given a text-to-audio alignment `path`, also return how much attention each head of each layer puts on text
        tokens that are not being spoken at that moment.
        """
        x = dropout(x, self.dropout)
        off_path = []
        for layer, (block, attention) in enumerate(zip(self.h, by_layer, strict=True)):
            x, layer_off_path = block(x, attention, path, dropout[layer])
            off_path.append(layer_off_path)
        return self.ln_f(x), torch.cat(off_path) if path else None


def _embedding(count: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding.from_pretrained(torch.empty(count, width), freeze=False)
    nn.init.normal_(embedding.weight, std=_init_std(width))  # A build on the meta device skips this.
    return embedding


def _position_embedding(count: int, width: int) -> nn.Module:
    return nn.Sequential(OrderedDict(emb=_embedding(count, width)))


class Prediction(NamedTuple):
    text_nll: Tensor  # Both losses are summed over the target tokens.
    code_nll: Tensor
    latents: Tensor  # (code inputs of all clips, width). Latent n of a clip predicts its code n.
    off_path: Tensor | None  # (layers * heads,)


class Gpt(nn.Module):
    def __init__(self, model: config.Settings) -> None:
        super().__init__()
        self.size = size = model.gpt
        self.start_code, self.stop_code = special_codes(model)
        self.conditioning_encoder = ConditioningEncoder(size, model.mel.bands)
        self.conditioning_perceiver = Perceiver(size) if size.perceiver_layers else nn.Identity()
        self.text_embedding = _embedding(size.text_tokens, size.width)
        self.text_pos_embedding = _position_embedding(size.text_positions, size.width)
        self.mel_embedding = _embedding(self.stop_code + 1, size.width)
        self.mel_pos_embedding = _position_embedding(size.code_positions, size.width)
        self.gpt = Trunk(size, model.dropout, model.attention_dropout or 0.0)
        self.final_norm = nn.LayerNorm(size.width)
        self.text_head = nn.Linear(size.width, size.text_tokens)
        self.mel_head = nn.Linear(size.width, self.stop_code + 1)
        if not size.perceiver_layers:  # XTTS v1.1 stores two embedding matrices that nothing reads.
            self.prompt_embedding = _embedding(self.stop_code + 1, size.width).requires_grad_(False)
            self.prompt_pos_embedding = _position_embedding(216, size.width).requires_grad_(False)

    def voice(self, reference_mels: Tensor, fold: PaddingFold | None = None) -> Tensor:
        """Encode reference mel spectrograms into the latents that condition the GPT, (clips, latents, width)."""
        return self.conditioning_perceiver(self.conditioning_encoder(reference_mels, fold))

    def embed_text(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.text_embedding(tokens) + self.text_pos_embedding(positions)

    def embed_codes(self, codes: Tensor, positions: Tensor) -> Tensor:
        return self.mel_embedding(codes) + self.mel_pos_embedding(positions)

    def states(self, embedded: Tensor, by_layer: Sequence[Attention]) -> Tensor:
        return self.final_norm(self.gpt(embedded, by_layer)[0])

    def forward(
        self,
        reference_mels: Tensor,
        sequences: GptSequences,
        fold: PaddingFold | None = None,
        path: AlignedPath | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Prediction:
        voice = self.voice(reference_mels, fold).flatten(0, 1)
        text = self.embed_text(sequences.text.inputs, sequences.text.positions)
        codes = self.embed_codes(sequences.codes.inputs, sequences.codes.positions)
        packed = torch.cat([voice, text, codes]).index_select(0, sequences.order)
        hidden, off_path = self.gpt(packed, [sequences.packing] * self.size.layers, path, dropout.if_training(self))
        states = self.final_norm(hidden)
        latents = states.index_select(0, sequences.codes.indices)
        return Prediction(
            _nll(self.text_head(states.index_select(0, sequences.text.indices)), sequences.text),
            _nll(self.mel_head(latents), sequences.codes),
            latents,
            off_path,
        )

    def blocks(self) -> list[nn.Module]:
        return [*self.conditioning_encoder.attn, *self.gpt.h]

    def compilable(self) -> list[tuple[nn.Module, str]]:
        return [(block, method) for block in self.gpt.h for method in ("before_attention", "after_attention")]


def special_codes(model: config.Settings) -> tuple[int, int]:
    """Return the ids of the start and stop tokens for audio, which come after the codec's own codes."""
    return model.codec.codes, model.codec.codes + 1


def _nll(logits: Tensor, segments: PackedSegments) -> Tensor:
    return F.cross_entropy(logits.float(), segments.targets, ignore_index=IGNORE_INDEX, reduction="sum")


def adapted_gpt(model: config.Settings, trains_vocabulary: bool = False) -> Gpt:
    """Build a frozen GPT with trainable LoRA adapters. With `trains_vocabulary`, its text embeddings train too."""
    assert model.lora is not None
    gpt = Gpt(model)
    projections = [module for module in gpt.modules() if isinstance(module, Projection)]
    for _ in projections:
        torch.randn(1)  # These draws advance the generator, and so decide which adapters a given seed starts with.
    add_lora(gpt, model.lora, projections)
    for layer in (gpt.text_embedding, gpt.text_head):
        layer.requires_grad_(trains_vocabulary)
    return gpt
