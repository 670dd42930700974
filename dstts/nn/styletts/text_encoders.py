"""Define the two phoneme encoders: a CNN with an LSTM for the decoder, and PL-BERT for the prosody predictor."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pad_sequence

from dstts.errors import UserError
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import BiLstm, Lengths, run_both_ways
from dstts.nn.styletts.settings import NetworkSettings


@dataclass(frozen=True)
class PaddedTokens:
    tokens: Tensor  # (clips, most tokens)
    lengths: Lengths

    @classmethod
    def pad(cls, texts: Sequence[Tensor]) -> "PaddedTokens":
        return cls(pad_sequence(list(texts), batch_first=True).long(), Lengths.of([len(text) for text in texts]))


class ChannelNorm(nn.Module):
    """Layer norm for (clips, width, tokens), under the names that checkpoints give its tensors."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x.mT, self.gamma.shape, self.gamma, self.beta).mT


class TextEncoder(nn.Module):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.width
        self.dropout = settings.fixed_dropout(0.2)
        self.embedding = nn.Embedding(settings.tokens, width)
        self.cnn = nn.ModuleList(
            nn.Sequential(weight_norm(nn.Conv1d(width, width, 5, padding=2)), ChannelNorm(width))
            for _ in range(settings.layers)
        )
        self.lstm = BiLstm(width, width)

    def forward(self, tokens: Tensor, lengths: Lengths, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """(clips, tokens) to (clips, width, tokens), with zeros in the padding."""
        x = self.embedding(tokens).mT
        dropout = dropout.if_training(self)["text encoder"]
        for index, layer in enumerate(self.cnn):
            x = functional.leaky_relu(layer(x * lengths.real[:, None]), 0.2)
            x = dropout[index].channels_first(x, self.dropout)
        return run_both_ways(self.lstm, x.mT, lengths).mT


class PlBert(nn.Module):
    """The phoneme-level ALBERT that the predictor and the style diffusion read."""

    def __init__(self, settings: NetworkSettings) -> None:
        from transformers import AlbertConfig, AlbertModel  # takes seconds to import

        super().__init__()
        size = settings.bert
        self.positions = size.positions
        # No dropout: PL-BERT's config has a `dropout` key, but ALBERT has never read it.
        config = AlbertConfig(
            vocab_size=settings.tokens,
            embedding_size=size.embedding_width,
            hidden_size=size.width,
            num_hidden_layers=size.layers,
            num_attention_heads=size.heads,
            intermediate_size=size.inner_width,
            max_position_embeddings=size.positions,
        )
        self.albert = AlbertModel(config)
        # No checkpoint holds these buffers, so a network that is built around stored weights would have them empty.
        del self.albert.embeddings.position_ids, self.albert.embeddings.token_type_ids
        for name, parameter in self.albert.named_parameters():
            parameter.requires_grad_(not name.startswith("pooler."))  # Checkpoints hold it, and nothing reads it.

    def forward(self, tokens: Tensor, lengths: Lengths) -> Tensor:
        """(clips, tokens) to (clips, tokens, bert.width). What stands in the padding means nothing."""
        longest = tokens.shape[1]
        if longest > self.positions:
            raise UserError(f"a text has {longest} tokens, but PL-BERT reads at most {self.positions}. Split the text.")
        # ALBERT's own masking waits for the device.
        x = self.albert.embeddings(
            input_ids=tokens,
            token_type_ids=torch.zeros_like(tokens),
            position_ids=torch.arange(longest, device=tokens.device)[None],
        )
        bias = x.new_zeros(tokens.shape).masked_fill(~lengths.real, -torch.inf)
        return self.albert.encoder(x, attention_mask=bias[:, None, None])[0]


class BertProjection(nn.Linear):
    """From PL-BERT's width to the predictor's."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings.bert.width, settings.width)
