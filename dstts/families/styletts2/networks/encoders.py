"""The acoustic text encoder: what the decoder knows of each phoneme."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from dstts.families.styletts2.config import Networks
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import BiLstm, Lengths, run_both_ways


class ChannelNorm(nn.Module):
    """Layer norm for (clips, width, tokens), under the names that checkpoints give its tensors."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x.mT, self.gamma.shape, self.gamma, self.beta).mT


class TextEncoder(nn.Module):
    def __init__(self, settings: Networks) -> None:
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
