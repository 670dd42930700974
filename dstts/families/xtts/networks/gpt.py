"""GPT-2 over voice latents, text and codes, and low-rank adapters on its trunk through peft."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.nn import NO_DROPOUT, Dropout, Packing
from dstts.families.xtts import config
from dstts.families.xtts.networks.attention import LayerCache
from dstts.families.xtts.networks.conditioning import ConditioningEncoder, Folding, Perceiver
from dstts.families.xtts.networks.guidance import AlignedPath
from dstts.families.xtts.networks.sequences import IGNORE_INDEX, GptSequences, PackedSegments

Attention = Packing | LayerCache
_WRAPPED = ".base_layer."  # in the name of a layer that has an adapter


def _init_std(width: int) -> float:
    """GPT-2's 0.02 at XTTS-v2's width. A narrow model learns much more slowly from weights as small as that."""
    return 0.02 * math.sqrt(1024 / width)


class Projection(nn.Module):
    """A linear layer whose matrix is stored (in, out), as GPT-2's are."""

    def __init__(self, before: int, after: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(before, after))
        nn.init.normal_(self.weight, std=std)
        self.bias = nn.Parameter(torch.zeros(after))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)


class AttentionWeights(nn.Module):
    def __init__(self, width: int, output_std: float) -> None:
        super().__init__()
        self.c_attn = Projection(width, 3 * width, _init_std(width))
        self.c_proj = Projection(width, width, output_std)


class FeedForward(nn.Module):
    def __init__(self, width: int, output_std: float) -> None:
        super().__init__()
        self.c_fc = Projection(width, 4 * width, _init_std(width))
        self.c_proj = Projection(4 * width, width, output_std)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, size: config.Gpt, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        output_std = _init_std(size.width) / math.sqrt(2 * size.layers)
        self.heads = size.heads
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.ln_1 = nn.LayerNorm(size.width)
        self.attn = AttentionWeights(size.width, output_std)
        self.ln_2 = nn.LayerNorm(size.width)
        self.mlp = FeedForward(size.width, output_std)

    def forward(
        self, x: Tensor, attention: Attention, path: AlignedPath | None, dropout: Dropout
    ) -> tuple[Tensor, Tensor | None]:
        """Straying is returned, not noted on the side, so that recomputation and ZeRO-3 see its gradient."""
        qkv = self.before_attention(x).unflatten(1, (3, self.heads, -1))
        mixed = attention.attend(qkv, dropout, self.attention_dropout)
        x = self.after_attention(x, mixed.flatten(1), dropout["attention"], dropout["mlp"])
        return x, path.straying(qkv) if path else None

    # These two know nothing of rows, so one compilation serves every batch.
    def before_attention(self, x: Tensor) -> Tensor:
        return self.attn.c_attn(self.ln_1(x))

    def after_attention(self, x: Tensor, mixed: Tensor, first: Dropout, second: Dropout) -> Tensor:
        x = x + first(self.attn.c_proj(mixed), self.dropout)
        return x + second(self.mlp(self.ln_2(x)), self.dropout)


class Trunk(nn.Module):
    def __init__(self, size: config.Gpt, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.h = nn.ModuleList(Block(size, dropout, attention_dropout) for _ in range(size.layers))
        self.ln_f = nn.LayerNorm(size.width)

    def forward(
        self, x: Tensor, by_layer: Sequence[Attention], path: AlignedPath | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor | None]:
        """(tokens, width), with no batch dimension. With a path, also how far each head of each layer strays."""
        x = dropout(x, self.dropout)
        straying = []
        for layer, (block, attention) in enumerate(zip(self.h, by_layer, strict=True)):
            x, of_layer = block(x, attention, path, dropout[layer])
            straying.append(of_layer)
        return self.ln_f(x), torch.cat(straying) if path else None


def _embedding(count: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.randn(count, width) * _init_std(width), freeze=False)


class Positions(nn.Module):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.emb = _embedding(count, width)

    def forward(self, positions: Tensor) -> Tensor:
        return self.emb(positions)


class Prediction(NamedTuple):
    text_nll: Tensor  # summed over the targets
    code_nll: Tensor
    latents: Tensor  # (code inputs of all clips, width). Latent n of a clip predicts its code n.
    straying: Tensor | None  # (layers * heads,)


class Gpt(nn.Module):
    def __init__(self, model: config.Settings) -> None:
        super().__init__()
        self.size = size = model.gpt
        self.start_code, self.stop_code = special_codes(model)
        self.conditioning_encoder = ConditioningEncoder(size, model.mel.bands)
        self.conditioning_perceiver = Perceiver(size) if size.perceiver_layers else nn.Identity()
        self.text_embedding = _embedding(size.text_tokens, size.width)
        self.text_pos_embedding = Positions(size.text_positions, size.width)
        self.mel_embedding = _embedding(self.stop_code + 1, size.width)
        self.mel_pos_embedding = Positions(size.code_positions, size.width)
        self.gpt = Trunk(size, model.dropout, model.attention_dropout or 0.0)
        self.final_norm = nn.LayerNorm(size.width)
        self.text_head = nn.Linear(size.width, size.text_tokens)
        self.mel_head = nn.Linear(size.width, self.stop_code + 1)
        if not size.perceiver_layers:  # XTTS v1.1 stores two tables that nothing reads.
            self.prompt_embedding = _embedding(self.stop_code + 1, size.width).requires_grad_(False)
            self.prompt_pos_embedding = Positions(216, size.width).requires_grad_(False)

    def voice(self, reference_mels: Tensor, folding: Folding | None = None) -> Tensor:
        """(clips, bands, frames) -> (clips, latents, width)"""
        return self.conditioning_perceiver(self.conditioning_encoder(reference_mels, folding))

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
        folding: Folding | None = None,
        path: AlignedPath | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Prediction:
        voice = self.voice(reference_mels, folding).flatten(0, 1)
        text = self.embed_text(sequences.text.inputs, sequences.text.positions)
        codes = self.embed_codes(sequences.codes.inputs, sequences.codes.positions)
        packed = torch.cat([voice, text, codes]).index_select(0, sequences.order)
        hidden, straying = self.gpt(packed, [sequences.packing] * self.size.layers, path, dropout.if_training(self))
        states = self.final_norm(hidden)
        text_states = states.index_select(0, sequences.text.indices)
        latents = states.index_select(0, sequences.codes.indices)
        return Prediction(
            _nll(self.text_head(text_states), sequences.text),
            _nll(self.mel_head(latents), sequences.codes),
            latents,
            straying,
        )

    def blocks(self) -> list[nn.Module]:
        return [*self.conditioning_encoder.attn, *self.gpt.h]

    def compilable(self) -> list[tuple[nn.Module, str]]:
        return [(block, method) for block in self.gpt.h for method in ("before_attention", "after_attention")]


def special_codes(model: config.Settings) -> tuple[int, int]:
    """Start and stop, which follow the codec's own."""
    return model.codec.codes, model.codec.codes + 1


def _nll(logits: Tensor, segments: PackedSegments) -> Tensor:
    return F.cross_entropy(logits.float(), segments.targets, ignore_index=IGNORE_INDEX, reduction="sum")


def adapted_gpt(model: config.Settings, trains_vocabulary: bool = False) -> Gpt:
    """Only the adapters train, and the text tables if they have new tokens."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    assert model.lora is not None
    gpt = Gpt(model)
    projections = {name: module for name, module in gpt.named_modules() if isinstance(module, Projection)}
    for name, projection in projections.items():
        # The same layer under the class that peft knows.
        twin = Conv1D(1, 1)
        twin.nx, twin.nf = projection.weight.shape
        twin.weight = projection.weight
        twin.bias = projection.bias
        gpt.set_submodule(name, twin)
    rank = model.lora.rank
    alpha = model.lora.alpha or 2 * model.lora.rank
    inject_adapter_in_model(
        LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(projections), fan_in_fan_out=True), gpt
    )
    for table in (gpt.text_embedding, gpt.text_head):
        table.requires_grad_(trains_vocabulary)
    return gpt


def with_adapter_names(gpt: nn.Module, plain: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A plain GPT's tensors as this one names them, with its own fresh adapters if it has any."""
    return {
        name: own if ".lora_" in name else plain[name.replace(_WRAPPED, ".")] for name, own in gpt.named_parameters()
    }


def merged(gpt: nn.Module) -> dict[str, Tensor]:
    """The tensors of a plain GPT that computes the same."""
    from peft.tuners.lora import LoraLayer

    for module in gpt.modules():
        if isinstance(module, LoraLayer):
            module.merge()
    return {name.replace(_WRAPPED, "."): tensor for name, tensor in gpt.named_parameters() if ".lora_" not in name}
