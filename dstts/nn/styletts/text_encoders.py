"""Define the two phoneme encoders: a CNN with an LSTM for the decoder, and PL-BERT for the prosody predictor."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pad_sequence

from dstts.errors import UserError
from dstts.nn.convolution import Conv1d
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import BiLstm, Lengths, run_bidirectional
from dstts.nn.styletts.albert import Albert
from dstts.nn.styletts.settings import NetworkSettings


@dataclass(frozen=True)
class PaddedTokens:
    """Hold a batch of token sequences, padded to the same length, together with their true lengths."""

    tokens: Tensor  # (clips, max tokens)
    lengths: Lengths

    @classmethod
    def pad(cls, texts: Sequence[Tensor]) -> "PaddedTokens":
        return cls(pad_sequence(list(texts), batch_first=True).long(), Lengths.of([len(text) for text in texts]))


class ChannelNorm(nn.Module):
    """Apply layer norm over the channels of (clips, width, tokens). The parameters have StyleTTS2's names."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x.mT, self.gamma.shape, self.gamma, self.beta).mT


class TextEncoder(nn.Module):
    """Encode phonemes for the waveform decoder, with convolutions followed by a bidirectional LSTM."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.width
        self.dropout = settings.fixed_dropout(0.2)
        self.embedding = nn.Embedding(settings.tokens, width)
        self.cnn = nn.ModuleList(
            nn.Sequential(weight_norm(Conv1d(width, width, 5, padding=2)), ChannelNorm(width))
            for _ in range(settings.layers)
        )
        self.lstm = BiLstm(width, width)

    def forward(self, tokens: Tensor, lengths: Lengths, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Encode (clips, tokens) token ids as (clips, width, tokens) features, with zeros in the padding."""
        x = self.embedding(tokens).mT
        dropout = dropout.if_training(self)["text encoder"]
        for index, layer in enumerate(self.cnn):
            x = functional.leaky_relu(layer(x * lengths.real[:, None]), 0.2)
            x = dropout[index].channels_first(x, self.dropout)
        return run_bidirectional(self.lstm, x.mT, lengths).mT


class PlBert(nn.Module):
    """Encode phonemes with PL-BERT, a phoneme-level ALBERT, for the prosody predictor and the style diffusion."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.positions = settings.bert.positions
        self.albert = Albert(settings.tokens, settings.bert)

    def forward(self, tokens: Tensor, lengths: Lengths) -> Tensor:
        """Encode (clips, tokens) token ids as (clips, tokens, bert.width). The outputs in the padding are undefined."""
        length = tokens.shape[1]
        if length > self.positions:
            raise UserError(f"a text has {length} tokens, but PL-BERT reads at most {self.positions}. Split the text.")
        return self.albert(tokens, lengths.real)

    def compilable(self) -> list[tuple[nn.Module, str]]:
        """Return the method that `compile` compiles: that of the one layer which ALBERT applies repeatedly."""
        return [(self.albert.encoder.layer, "forward")]


class BertProjection(nn.Linear):
    """Project PL-BERT's hidden states to the width of the prosody predictor."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings.bert.width, settings.width)
