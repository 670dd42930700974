"""Define StyleTTS2's text aligner, a teacher-forced speech recogniser whose attention gives the alignment."""

from collections import OrderedDict
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import create_dct

from dstts.api import UserError, styletts
from dstts.api.nn import NO_DROPOUT, Dropout, Lengths
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks.timeline import Timeline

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


class _ClipNorm:
    """Apply group norms to clips on a timeline, with each clip's own statistics, and leave zeros in the gaps."""

    def __init__(self, timeline: Timeline, dtype: torch.dtype) -> None:
        self.real = timeline.real.to(dtype)
        self._spread = timeline.membership().to(dtype)  # Multiplying by this copies each clip's value to its frames.
        self._average = (self._spread / self._spread.sum(1, keepdim=True)).T

    def __call__(self, norm: Any, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            groups = x.to(self.real.dtype).view(norm.num_groups, -1, x.shape[2])
            centred = groups - groups.mean(1, keepdim=True) @ self._average @ self._spread
            variance = (centred * centred).mean(1, keepdim=True) @ self._average
            standardised = centred * ((variance + norm.eps).rsqrt() @ self._spread)
            return torch.addcmul(norm.bias[:, None] * self.real, standardised.view_as(x), norm.weight[:, None])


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

    def forward(self, x: Tensor, normalise: _ClipNorm, dropout: Dropout) -> Tensor:
        for index, block in enumerate(self.blocks):
            dilated, norm, plain = block.children()
            inner = dropout[2 * index].channels_first(normalise(norm, dilated(x).relu()), self.dropout)
            outer = dropout[2 * index + 1].channels_first(plain(inner).relu(), self.dropout)
            x = torch.addcmul(x, outer, normalise.real)
        return x


class _Memory(NamedTuple):
    """Hold what every step of the decoder reads, in the layout that needs the fewest operators there."""

    values: Tensor  # (clips, frames, width)
    keys: Tensor  # (clips, frames, width)
    padding_bias: Tensor  # (clips, 1, frames)
    recurrent_weight: Tensor  # (2 * width, 4 * width)
    query_weight: Tensor  # (width, width)
    location_filters: Tensor  # (filters, 2, kernel size)
    location_weight: Tensor  # (clips, filters, width)
    energy_weight: Tensor  # (clips, 1, width)


class _State(NamedTuple):
    hidden: Tensor  # (clips, 2 * width): the LSTM's output, and the attended audio
    cell: Tensor  # (clips, width)
    attention: Tensor  # (clips, 1, frames)
    cumulative: Tensor  # (clips, 1, frames)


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
        clips, _, width = encoded.shape
        locate, widen = layers["location_layer"].children()
        # Only the recurrence is in the loop. The tokens' contribution to the gates is computed before it, and the
        # logits after it.
        from_token, from_context = rnn.weight_ih.split([self.embedding.embedding_dim, width], 1)
        token_gates = F.linear(
            self.embedding(F.pad(tokens, (1, 0), value=_START)), from_token, rnn.bias_ih + rnn.bias_hh
        )
        memory = _Memory(
            values=encoded,
            keys=layers["memory_layer"](encoded),
            padding_bias=torch.where(mask, 0.0, -torch.inf).to(encoded.dtype)[:, None],
            recurrent_weight=torch.cat([rnn.weight_hh, from_context], 1).T,
            query_weight=_weight(layers["query_layer"]).T,
            location_filters=_weight(locate),
            location_weight=_weight(widen).T.expand(clips, -1, -1),
            energy_weight=_weight(layers["v"]).expand(clips, -1, -1),
        )
        state = _State(
            hidden=encoded.new_zeros(clips, 2 * width),
            cell=encoded.new_zeros(clips, width),
            attention=torch.zeros_like(memory.padding_bias),
            cumulative=torch.zeros_like(memory.padding_bias),
        )
        states = []
        for token_gate in token_gates.unbind(1):
            state = _decoder_step(token_gate, state, memory)
            states.append(state)
        hidden = torch.stack([state.hidden for state in states[:-1]], 1)
        logits = self.project_to_n_symbols(dropout(self.project_to_hidden(hidden), self.dropout))
        return Aligned(logits, torch.cat([state.attention for state in states[1:]], 1))


def _weight(wrapped: Any) -> Tensor:
    return wrapped[0].weight


def _decoder_step(token_gates: Tensor, state: _State, memory: _Memory) -> _State:
    """Advance the decoder by one token, for all clips at once."""
    gates = torch.addmm(token_gates, state.hidden, memory.recurrent_weight)
    input_gate, forget_gate, _, output_gate = gates.sigmoid().chunk(4, 1)
    cell = torch.addcmul(forget_gate * state.cell, input_gate, gates.chunk(4, 1)[2].tanh())
    output = output_gate * cell.tanh()
    history = torch.cat([state.attention, state.cumulative], 1)
    location = F.conv1d(history, memory.location_filters, padding=_LOCATION_REACH)
    energies = torch.baddbmm(memory.keys, location.mT, memory.location_weight)
    energies.add_((output @ memory.query_weight)[:, None]).tanh_()
    attention = torch.baddbmm(memory.padding_bias, memory.energy_weight, energies.mT).softmax(2)
    context = torch.bmm(attention, memory.values).squeeze(1)
    return _State(torch.cat([output, context], 1), cell, attention, state.cumulative + attention)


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
        encoded = self._encode(mels, frames.counts, dropout).float()
        # The loop's operations are too small to gain from 16 bits, and its cumulative attention would lose precision.
        with torch.autocast(mels.device.type, enabled=False):
            logits, attention = self.asr_s2s(encoded, frames.real, tokens.masked_fill(masked_tokens, _UNKNOWN), dropout)
        return Aligned(logits, attention * lengths.real[:, :, None])

    def _encode(self, mels: Tensor, pairs: tuple[int, ...], dropout: Dropout) -> Tensor:
        """Encode (clips, 80, frames) mel spectrograms as (clips, frame pairs, width) features."""
        spans = [count + max(_DILATIONS) for count in pairs]
        timeline = Timeline.of(pairs, spans, mels.device)
        mel_timeline = Timeline.of([2 * count for count in pairs], [2 * span for span in spans], mels.device)
        normalise = _ClipNorm(timeline, mels.dtype)
        dropout = dropout.at(timeline.clips, timeline.positions)
        x = self.init_cnn(self.to_mfcc(mel_timeline.pack(mels))) * normalise.real
        for index, stage in enumerate(self.cnns):
            residuals, norm = stage.children()
            x = normalise(norm, residuals(x, normalise, dropout[index]))
        return timeline.unpack(self.projection(x))
