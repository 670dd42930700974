"""Define ALBERT, a transformer encoder that applies one shared layer repeatedly.

The tensors have the names that transformers gives them. Importing its own ALBERT would take longer than importing
torch, in every command that opens a Kokoro or a StyleTTS2.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dstts.nn.styletts.settings import Bert

_NORM_EPS = 1e-12
_INITIAL_STD = 0.02
_TOKEN_TYPES = 2


class _Embeddings(nn.Module):
    def __init__(self, tokens: int, size: Bert) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(tokens, size.embedding_width, padding_idx=0)
        self.position_embeddings = nn.Embedding(size.positions, size.embedding_width)
        self.token_type_embeddings = nn.Embedding(_TOKEN_TYPES, size.embedding_width)
        self.LayerNorm = nn.LayerNorm(size.embedding_width, _NORM_EPS)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)[None]
        x = self.word_embeddings(tokens) + self.token_type_embeddings(torch.zeros_like(tokens))
        return self.LayerNorm(x + self.position_embeddings(positions))


class _Attention(nn.Module):
    def __init__(self, size: Bert) -> None:
        super().__init__()
        self.heads = size.heads
        self.head_width = size.width // size.heads
        self.query = nn.Linear(size.width, size.width)
        self.key = nn.Linear(size.width, size.width)
        self.value = nn.Linear(size.width, size.width)
        self.dense = nn.Linear(size.width, size.width)
        self.LayerNorm = nn.LayerNorm(size.width, _NORM_EPS)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        shape = (*x.shape[:2], self.heads, self.head_width)
        query, key, value = (layer(x).view(shape).transpose(1, 2) for layer in (self.query, self.key, self.value))
        attended = functional.scaled_dot_product_attention(query, key, value, bias)
        return self.LayerNorm(x + self.dense(attended.transpose(1, 2).flatten(2)))


class _Layer(nn.Module):
    def __init__(self, size: Bert) -> None:
        super().__init__()
        self.full_layer_layer_norm = nn.LayerNorm(size.width, _NORM_EPS)
        self.attention = _Attention(size)
        self.ffn = nn.Linear(size.width, size.inner_width)
        self.ffn_output = nn.Linear(size.inner_width, size.width)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = self.attention(x, bias)
        return self.full_layer_layer_norm(x + self.ffn_output(functional.gelu(self.ffn(x), approximate="tanh")))


class _Encoder(nn.Module):
    def __init__(self, size: Bert) -> None:
        super().__init__()
        self.repeats = size.layers
        self.embedding_hidden_mapping_in = nn.Linear(size.embedding_width, size.width)
        self.albert_layer_groups = nn.ModuleList([nn.ModuleDict({"albert_layers": nn.ModuleList([_Layer(size)])})])

    @property
    def layer(self) -> nn.Module:
        return self.get_submodule("albert_layer_groups.0.albert_layers.0")

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = self.embedding_hidden_mapping_in(x)
        for _ in range(self.repeats):
            x = self.layer(x, bias)
        return x


class Albert(nn.Module):
    """Encode tokens with ALBERT. There is no dropout: PL-BERT's config has such a key, but ALBERT never read it."""

    def __init__(self, tokens: int, size: Bert) -> None:
        super().__init__()
        self.embeddings = _Embeddings(tokens, size)
        self.encoder = _Encoder(size)
        self.pooler: nn.Module | None = nn.Linear(size.width, size.width)  # Checkpoints hold it, but it is unused.
        self.pooler.requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=_INITIAL_STD)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)
        nn.init.zeros_(self.embeddings.word_embeddings.weight[0])

    def forward(self, tokens: Tensor, real: Tensor) -> Tensor:
        """Encode (clips, tokens) token ids as (clips, tokens, width). `real` is False in the padding."""
        x = self.embeddings(tokens)
        bias = x.new_zeros(tokens.shape).masked_fill(~real, -torch.inf)
        return self.encoder(x, bias[:, None, None])
