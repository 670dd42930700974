"""Tacotron (Wang et al., 2017) as fatchord/WaveRNN has it, after the parts of its decoder that Tacotron2 has too.

ZeRO-3 gathers a layer's weights from all ranks whenever it is called, and each rank's decoder loop has its own length.
So no layer is called in the loop. Each returns its weights once before it, and the steps are plain functions of those.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, repeat
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.tacotron.batches import Batch
from dstts.families.tacotron.config import Settings
from dstts.families.tacotron.text import Inventory
from dstts.nn.batch_norm import BatchNorm, moments_of
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths, run_both_ways

FEWEST_FRAMES = 10  # Silence before these is the lead-in.
LOCATION_KERNEL = 31
_STEPS_PER_STRETCH = 16

State = tuple[Tensor, ...]
# (the prenet's output for one step, which units of the state dropout keeps, the state)
# -> (what the frames are made from, the attention, the next state)
Step = Callable[[Tensor, Tensor | None, State], tuple[Tensor, Tensor, State]]


class LayerWeights(nn.Module):
    """A layer's weights, without its arithmetic. A call returns copies, which outlast ZeRO-3's release of them."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        for name, parameter in layer.named_parameters():
            self.register_parameter(name, parameter)

    def forward(self) -> list[Tensor]:
        return [parameter.clone() for parameter in self.parameters()]


def xavier(inputs: int, outputs: int, bias: bool = True, before: str = "linear") -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain(before))  # type: ignore[arg-type]
    return layer


class Attended(NamedTuple):
    context: Tensor  # (clips, width)
    latest: Tensor  # (clips, tokens)
    total: Tensor  # of all steps so far


class LocationAttention(nn.Module):
    """Scores each token by the query, its content, and where the attention has been (Chorowski et al., 2015)."""

    def __init__(self, query: int, memory: int, width: int, filters: int, inner_bias: bool, softmax: bool) -> None:
        """Tacotron has biases before the tanh, and Tacotron2 one after it."""
        super().__init__()
        self.softmax = softmax
        self.keys = xavier(memory, width, False, "tanh")
        self.query = LayerWeights(xavier(query, width, inner_bias, "tanh"))
        self.filters = LayerWeights(nn.Conv1d(2, filters, LOCATION_KERNEL, bias=False))  # of the latest and the total
        self.location = LayerWeights(xavier(filters, width, inner_bias, "tanh"))
        self.score = LayerWeights(xavier(width, 1, not inner_bias))

    def begin(self, memory: Tensor, real: Tensor) -> tuple[Callable[[Tensor, Tensor, Tensor], Attended], Attended]:
        """A function of the query and the last step's `latest` and `total`, and what stands before the first step."""
        keys, query_layer, score_layer = self.keys(memory), self.query(), self.score()
        (filters,), (location, *location_bias) = self.filters(), self.location()
        kernel = location @ filters.flatten(1)  # Two linear maps in a row are one.
        keys = keys + sum(location_bias)
        mask = torch.zeros_like(real, dtype=memory.dtype).masked_fill(~real, -torch.inf)

        def attend(query: Tensor, latest: Tensor, total: Tensor) -> Attended:
            history = F.pad(torch.stack([latest, total], dim=2), (0, 0, LOCATION_KERNEL // 2, LOCATION_KERNEL // 2))
            nearby = F.linear(history.unfold(1, LOCATION_KERNEL, 1).flatten(2), kernel)
            scores = F.linear((keys + nearby + F.linear(query, *query_layer)[:, None]).tanh(), *score_layer).squeeze(2)
            # Otherwise each token gets its sigmoid's share of their sum.
            weights = ((scores if self.softmax else F.logsigmoid(scores)) + mask).softmax(1)
            return Attended(torch.bmm(weights[:, None], memory).squeeze(1), weights, total + weights)

        nowhere = torch.zeros_like(mask)
        return attend, Attended(memory.new_zeros(len(memory), memory.shape[2]), nowhere, nowhere)


class Loop(nn.Module):
    """It is a module only so that activation checkpointing can wrap its `forward`."""

    def teacher_forced(self, step: Step, state: State, inputs: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
        """From the prenet's output for all steps to their outputs and attention, each (clips, steps, ...)."""
        outputs, attention = [], []
        steps = list(zip(inputs.unbind(1), repeat(None) if kept is None else kept.unbind(1), strict=False))
        for start in range(0, len(steps), _STEPS_PER_STRETCH):
            stretch = steps[start : start + _STEPS_PER_STRETCH]
            made, attended, state = self.forward(step, state, stretch)  # A call would run ZeRO-3's hooks.
            outputs += made
            attention += attended
        return torch.stack(outputs, dim=1), torch.stack(attention, dim=1)

    def forward(
        self, step: Step, state: State, steps: Sequence[tuple[Tensor, Tensor | None]]
    ) -> tuple[list[Tensor], list[Tensor], State]:
        outputs, attention = [], []
        for previous, kept in steps:
            output, weights, state = step(previous, kept, state)
            outputs.append(output)
            attention.append(weights)
        return outputs, attention, state


def previous_frames(mels: Tensor, reduction: int) -> Tensor:
    """Zeros for the first step, and then the last frame of each step. So there is one more than there are steps."""
    whole_steps = F.pad(mels, (0, 0, 0, -mels.shape[1] % reduction))
    return F.pad(whole_steps[:, reduction - 1 :: reduction], (0, 0, 1, 0))


def until_stopped(steps: Iterator[tuple[Tensor, bool]], most: int) -> tuple[Tensor, bool]:
    """From each step's (1, frames, bands) and whether it is the last, to all frames and whether it did stop."""
    made = []
    for frames, last in steps:
        made.append(frames)
        if last or len(made) >= most:
            break
    return torch.cat(made, dim=1), last


class NormedConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, relu: bool = True) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2, bias=False), BatchNorm(outputs)
        self.relu, self.even = relu, kernel % 2 == 0

    def forward(self, x: Tensor, real: Tensor, groups: Tensor | None) -> Tensor:
        y = self.conv(x * real[:, None])
        # An even kernel makes one frame more, which the original's norm counts.
        counted = F.pad(real, (1, 0), value=True) if self.even else real
        return self.norm(y.relu() if self.relu else y, counted, groups)[..., : x.shape[2]]


class Highway(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        nn.init.zeros_(self.change.bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(x, self.change(x).relu(), self.gate(x).sigmoid())


class Cbhg(nn.Module):
    """A bank of convolutions, highway layers and a bidirectional GRU."""

    def __init__(self, inputs: int, width: int, projection: int, kernels: int, highways: int) -> None:
        super().__init__()
        self.bank = nn.ModuleList(NormedConvolution(inputs, width, kernel + 1) for kernel in range(kernels))
        self.narrow = NormedConvolution(kernels * width, projection, 3)
        self.restore = NormedConvolution(projection, inputs, 3, relu=False)
        self.to_highways = nn.Linear(inputs, width, bias=False) if inputs != width else nn.Identity()
        self.highways = nn.Sequential(*(Highway(width) for _ in range(highways)))
        self.rnn = nn.GRU(width, width, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, lengths: Lengths, groups: Tensor | None = None) -> Tensor:
        """(clips, time, inputs) -> (clips, time, 2 * width)"""
        banked = torch.cat([layer(x.mT, lengths.real, groups) for layer in self.bank], dim=1)
        pooled = F.max_pool1d(banked, 2, stride=1, padding=1)[..., :-1]
        x = x + self.restore(self.narrow(pooled, lengths.real, groups), lengths.real, groups).mT
        return run_both_ways(self.rnn, self.highways(self.to_highways(x)), lengths)


class Prediction(NamedTuple):
    mels: Tensor  # (clips, frames, bands)
    refined: Tensor  # after the postnet
    attention: Tensor  # (clips, steps, tokens)
    moments: Tensor


class Prenet(nn.ModuleDict):
    def __init__(self, inputs: int, settings: Settings) -> None:
        width = settings.encoder_width
        super().__init__({"0": nn.Linear(inputs, 2 * width), "3": nn.Linear(2 * width, width)})  # as they are stored
        self.dropout = settings.dropout

    def forward(self, x: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
        for name, layer in self.items():
            x = dropout[name](layer(x).relu(), self.dropout)
        return x


class Decoder(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, memory, width = settings, 2 * settings.encoder_width, settings.decoder_width
        self.prenet = Prenet(settings.mel.bands, settings)
        self.attention_rnn = LayerWeights(nn.GRUCell(memory + settings.encoder_width, memory))
        self.attention = LocationAttention(
            memory, memory, memory, settings.location_filters, inner_bias=True, softmax=False
        )
        self.to_rnns = LayerWeights(nn.Linear(2 * memory, width))
        self.rnns = nn.ModuleList(LayerWeights(nn.LSTMCell(width, width)) for _ in range(2))
        self.loop = Loop()
        self.frames = nn.Linear(width, settings.mel.bands * settings.max_reduction, bias=False)

    def forward(self, memory: Tensor, batch: Batch, dropout: Dropout) -> tuple[Tensor, Tensor]:
        inputs = self.prenet(previous_frames(batch.mels, batch.reduction)[:, :-1], dropout["prenet"])
        zoneout, width = self.settings.state_dropout, 2 * self.settings.decoder_width
        renewed = dropout.kept(zoneout, inputs.shape[1], width) if dropout.drops(zoneout) else None
        outputs, attention = self.loop.teacher_forced(*self._begin(memory, batch.text.real), inputs, renewed)
        return self._frames(outputs, batch.reduction), attention

    def free_run(self, memory: Tensor, reduction: int) -> Iterator[tuple[Tensor, bool]]:
        step, state = self._begin(memory, torch.ones_like(memory[..., 0], dtype=torch.bool))
        frames = memory.new_zeros(1, 1, self.settings.mel.bands)
        for before in count(step=reduction):
            output, _, state = step(self.prenet(frames[:, -1]), None, state)
            frames = self._frames(output[:, None], reduction)
            yield frames, before > FEWEST_FRAMES and bool(frames.max() < self.settings.stop_level)

    def _frames(self, outputs: Tensor, reduction: int) -> Tensor:
        return self.frames(outputs).unflatten(2, (self.settings.mel.bands, -1))[..., :reduction].mT.flatten(1, 2)

    def _begin(self, memory: Tensor, real: Tensor) -> tuple[Step, State]:
        attention_rnn = self.attention_rnn()
        attend, unattended = self.attention.begin(memory, real)
        to_rnns, rnns = self.to_rnns(), [rnn() for rnn in self.rnns]

        def step(previous: Tensor, renewed: Tensor | None, state: State) -> tuple[Tensor, Tensor, State]:
            query, context, latest, total, *kept = state
            query = torch.gru_cell(torch.cat([context, previous], 1), query, *attention_rnn)
            context, latest, total = attend(query, latest, total)
            x, to_keep = F.linear(torch.cat([context, query], 1), *to_rnns), []
            for layer, (rnn, before, cell) in enumerate(zip(rnns, kept[::2], kept[1::2], strict=True)):
                hidden, cell = torch.lstm_cell(x, (before, cell), *rnn)
                if renewed is not None:
                    hidden = torch.where(renewed.chunk(2, dim=1)[layer], hidden, before)
                x = x + hidden
                to_keep += [hidden, cell]
            return x, latest, (query, context, latest, total, *to_keep)

        at_rest = [memory.new_zeros(len(memory), self.settings.decoder_width)] * 4
        return step, (torch.zeros_like(unattended.context), *unattended, *at_rest)


class Tacotron(nn.Module):
    def __init__(self, settings: Settings, inventory: Inventory) -> None:
        super().__init__()
        width, bands, highways = settings.encoder_width, settings.mel.bands, settings.highways
        self.embedding = nn.Embedding(len(inventory.symbols), settings.embedding_width)
        self.prenet = Prenet(settings.embedding_width, settings)
        self.encoder = Cbhg(width, width, width, settings.encoder_kernels, highways)
        self.decoder = Decoder(settings)
        self.postnet = Cbhg(
            bands, settings.postnet_width, settings.projection_width, settings.postnet_kernels, highways
        )
        self.to_mels = nn.Linear(2 * settings.postnet_width, bands, bias=False)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)

    def forward(self, batch: Batch) -> Prediction:
        dropout = batch.dropout.if_training(self)
        memory = self.encoder(self.prenet(self.embedding(batch.tokens), dropout["encoder"]), batch.text, batch.groups)
        mels, attention = self.decoder(memory, batch, dropout["decoder"])
        return Prediction(
            mels, self.to_mels(self.postnet(mels, batch.decoded, batch.groups)), attention, moments_of(self)
        )

    def speak(
        self, tokens: Tensor, speaker: int, reduction: int, most_steps: int, generator: torch.Generator
    ) -> tuple[Tensor, bool]:
        memory = self.encoder(self.prenet(self.embedding(tokens[None])), Lengths.of([len(tokens)], tokens.device))
        mels, finished = until_stopped(self.decoder.free_run(memory, reduction), most_steps)
        return self.to_mels(self.postnet(mels, Lengths.of([mels.shape[1]], mels.device)))[0], finished
