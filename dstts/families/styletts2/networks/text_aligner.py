"""Define StyleTTS2's text aligner, a teacher-forced speech recogniser whose attention gives the alignment."""

from collections import OrderedDict
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchaudio.functional import create_dct

from dstts.api import UserError, styletts
from dstts.api.nn import NO_DROPOUT, Dropout, Lengths
from dstts.families.styletts2.config import Settings

MASKED_FRACTION = 0.1  # This fraction of the input tokens is masked. The caller draws which ones.

# These two are token ids.
_START = 1
_UNKNOWN = 3
_CEPSTRA = 40
_STAGES = 6
_DILATIONS = (1, 3, 9)
_GROUPS = 8
_LOCATION_FILTERS = 32
_LOCATION_REACH = 31


class Aligned(NamedTuple):
    logits: Tensor  # (clips, tokens, vocabulary). Each token is predicted from those before it.
    attention: Tensor  # (clips, tokens, frame pairs), just after reading each token. It is zero in all padding.


def _named(**modules: nn.Module) -> nn.Sequential:
    """Wrap modules in a named container, to reproduce the nested tensor names of upstream's checkpoints."""
    return nn.Sequential(OrderedDict(modules))


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return _named(conv=nn.Conv1d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation))


def _linear(inputs: int, outputs: int, bias: bool = True) -> nn.Sequential:
    return _named(linear_layer=nn.Linear(inputs, outputs, bias))


class _Cepstra(nn.Module):
    """Convert log-mel spectrograms to mel-frequency cepstral coefficients (MFCCs)."""

    dct_mat: Tensor

    def __init__(self) -> None:
        super().__init__()
        with torch.device("cpu"):
            self.register_buffer("dct_mat", create_dct(_CEPSTRA, styletts.MEL_BANDS, "ortho").contiguous())

    def forward(self, mels: Tensor) -> Tensor:
        return self.dct_mat.T @ mels


class _Residuals(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.blocks = nn.ModuleList(
            nn.ModuleDict(
                {
                    "0": _conv(width, width, 3, dilation=dilation),
                    "2": nn.GroupNorm(_GROUPS, width),
                    "4": _conv(width, width, 3),
                }
            )
            for dilation in _DILATIONS
        )

    def forward(self, x: Tensor, dropout: Dropout) -> Tensor:
        for index, block in enumerate(self.blocks):
            dilated, norm, plain = block.children()
            inner = dropout[2 * index].channels_first(norm(dilated(x).relu()), self.dropout)
            x = x + dropout[2 * index + 1].channels_first(plain(inner).relu(), self.dropout)
        return x


class _AttentionDecoder(nn.Module):
    """Run an LSTM decoder over the tokens, with location-sensitive attention over the audio frames."""

    def __init__(self, vocabulary: int, embedding_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, embedding_width)
        self.decoder_rnn = nn.LSTMCell(embedding_width + width, width)
        location = nn.Conv1d(2, _LOCATION_FILTERS, 2 * _LOCATION_REACH + 1, padding=_LOCATION_REACH, bias=False)
        self.attention_layer = nn.ModuleDict(
            {
                "query_layer": _linear(width, width, bias=False),
                "memory_layer": _linear(width, width, bias=False),
                "location_layer": _named(
                    location_conv=_named(conv=location), location_dense=_linear(_LOCATION_FILTERS, width, bias=False)
                ),
                "v": _linear(width, 1, bias=False),
            }
        )
        self.project_to_hidden = nn.Sequential(_linear(2 * width, width), nn.Tanh())
        self.dropout = dropout
        self.project_to_n_symbols = nn.Linear(width, vocabulary)

    def forward(self, encoded: Tensor, mask: Tensor, tokens: Tensor, dropout: Dropout) -> Aligned:
        """Return the token logits and the attention for (clips, frames, width) audio features and their mask."""
        rnn = self.decoder_rnn
        layers = self.attention_layer
        width = encoded.shape[2]
        locate, widen = layers["location_layer"].children()
        # Only the recurrence is in the loop. The tokens' contribution to the gates is computed before it, and the
        # logits after it.
        from_token, from_context = rnn.weight_ih.split([self.embedding.embedding_dim, width], 1)
        token_gates = F.linear(
            self.embedding(F.pad(tokens, (1, 0), value=_START)), from_token, rnn.bias_ih + rnn.bias_hh
        )
        recurrent = torch.cat([rnn.weight_hh, from_context], 1).T
        keys = layers["memory_layer"](encoded)
        padding_bias = torch.where(mask, 0.0, -torch.inf)

        state = encoded.new_zeros(len(encoded), 2 * width)
        cell = encoded.new_zeros(len(encoded), width)
        attention = cumulative = torch.zeros_like(padding_bias)
        states = []
        attentions = []
        for token_gate in token_gates.unbind(1):
            input_gate, forget_gate, candidate, output_gate = torch.addmm(token_gate, state, recurrent).chunk(4, 1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            output = output_gate.sigmoid() * cell.tanh()
            location_features = widen(locate(torch.stack([attention, cumulative], 1)).mT)
            energies = (keys + location_features + layers["query_layer"](output)[:, None]).tanh()
            attention = (layers["v"](energies).squeeze(2) + padding_bias).softmax(1)
            cumulative = cumulative + attention
            state = torch.cat([output, (attention[:, None] @ encoded).squeeze(1)], 1)
            states.append(state)
            attentions.append(attention)
        logits = self.project_to_n_symbols(dropout(self.project_to_hidden(torch.stack(states[:-1], 1)), self.dropout))
        return Aligned(logits, torch.stack(attentions[1:], 1))


class TextAligner(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = settings.aligner.width
        dropout = settings.fixed_dropout
        if width % _GROUPS:
            raise UserError(f"model.aligner.width is {width}. Use a multiple of {_GROUPS} for the `asr` aligner.")
        self.to_mfcc = _Cepstra()
        self.init_cnn = _conv(_CEPSTRA, width, 7, stride=2)
        self.cnns = nn.ModuleList(
            nn.ModuleList([_Residuals(width, dropout(0.2)), nn.GroupNorm(1, width)]) for _ in range(_STAGES)
        )
        self.projection = _conv(width, width // 2, 1)
        # No loss reads the CTC head, but checkpoints hold it.
        self.ctc_linear = nn.ModuleDict({"0": _linear(width // 2, width), "2": _linear(width, settings.tokens)})
        self.asr_s2s = _AttentionDecoder(settings.tokens, settings.aligner.embedding_width, width // 2, dropout(0.5))

    def forward(
        self,
        mels: Tensor,
        frames: Lengths,
        tokens: Tensor,
        lengths: Lengths,
        masked_tokens: Tensor,
        dropout: Dropout = NO_DROPOUT,
    ) -> Aligned:
        """Align the tokens with (clips, 80, frames) mel spectrograms, and predict each token from the audio.

        `frames` counts pairs of mel frames. Where `masked_tokens` is True, the decoder reads the unknown token instead.
        """
        dropout = dropout.if_training(self)["aligner"]
        # Each clip is encoded separately, since the group norms would otherwise include the padding.
        clips = [
            self._encode(mel[None, :, : 2 * count], dropout.of_clips(slice(clip, clip + 1)))
            for clip, (mel, count) in enumerate(zip(mels, frames.counts, strict=True))
        ]
        encoded = pad_sequence(clips, batch_first=True).float()
        # The loop's operations are too small to gain from 16 bits, and its cumulative attention would lose precision.
        with torch.autocast(mels.device.type, enabled=False):
            logits, attention = self.asr_s2s(encoded, frames.real, tokens.masked_fill(masked_tokens, _UNKNOWN), dropout)
        return Aligned(logits, attention * lengths.real[:, :, None])

    def _encode(self, mel: Tensor, dropout: Dropout) -> Tensor:
        """Encode one (1, 80, frames) mel spectrogram as (frame pairs, width) features."""
        x = self.init_cnn(self.to_mfcc(mel))
        for index, stage in enumerate(self.cnns):
            residuals, norm = stage.children()
            x = norm(residuals(x, dropout[index]))
        return self.projection(x)[0].T
