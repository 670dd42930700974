"""Define the Tacotron network (Wang et al., 2017), as implemented in fatchord/WaveRNN."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api import partly_padding
from dstts.api.nn import NO_DROPOUT, BatchNorm, Dropout, Lengths, moments_of
from dstts.families.tacotron import batches, text
from dstts.families.tacotron.attention import LocationAttention, Loop
from dstts.families.tacotron.config import Settings
from dstts.nn.lengths import run_bidirectional
from dstts.nn.recurrent import Fp32Gru, LayerWeights, State, Steps, lstm

MIN_FRAMES = 10  # Silence within this many frames of the start does not stop the generation.

# This is a stateful decoder that continues from its last call. It maps (steps, prenet outputs, dropout mask) to
# (decoder outputs, attention weights). All tensors are packed over the steps.
Decode = Callable[[Steps, Tensor, Tensor | None], tuple[Tensor, Tensor]]


def teacher_forced(decode: Decode, lengths: Lengths, inputs: Tensor, keep_mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Run a decoder with teacher forcing on padded (clips, steps, ...) inputs, and return its outputs and attention.

    Outputs after a clip's end are undefined.
    """
    steps = Steps(lengths)
    with partly_padding(sum(lengths.counts) / sum(steps.sizes)):
        outputs, attention = decode(steps, steps.pack(inputs), None if keep_mask is None else steps.pack(keep_mask))
    return steps.unpack(outputs), steps.unpack(attention)


def previous_frames(mels: Tensor, reduction: int) -> Tensor:
    """Return the decoder's teacher-forcing inputs: a frame of zeros, and then the last mel frame of each step.

    There is therefore one more frame than there are steps.
    """
    whole_steps = F.pad(mels, (0, 0, 0, -mels.shape[1] % reduction))
    return F.pad(whole_steps[:, reduction - 1 :: reduction], (0, 0, 1, 0))


def until_stopped(steps: Iterator[tuple[Tensor, bool]], max_steps: int) -> tuple[Tensor, bool]:
    """Concatenate generated mel frames until the decoder stops or `max_steps` is reached, and say if it stopped."""
    generated = []
    for frames, last in steps:
        generated.append(frames)
        if last or len(generated) >= max_steps:
            break
    return torch.cat(generated, dim=1), last


class NormedConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, relu: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.norm = BatchNorm(outputs)
        self.relu = relu
        self.even = kernel % 2 == 0

    def forward(self, x: Tensor, mask: Tensor, groups: Tensor | None) -> Tensor:
        y = self.conv(x * mask[:, None])
        # An even kernel gives one extra frame, which upstream includes in the batch norm statistics.
        counted = F.pad(mask, (1, 0), value=True) if self.even else mask
        return self.norm(y.relu() if self.relu else y, counted, groups)[..., : x.shape[2]]


class Highway(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        nn.init.zeros_(self.change.bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(x, self.change(x).relu(), self.gate(x).sigmoid())


class Cbhg(nn.Module):
    """Apply Tacotron's CBHG module: a convolution bank, highway layers and a bidirectional GRU."""

    def __init__(self, inputs: int, width: int, projection: int, kernels: int, highways: int) -> None:
        super().__init__()
        self.bank = nn.ModuleList(NormedConvolution(inputs, width, kernel + 1) for kernel in range(kernels))
        self.narrow = NormedConvolution(kernels * width, projection, 3)
        self.restore = NormedConvolution(projection, inputs, 3, relu=False)
        self.to_highways = nn.Linear(inputs, width, bias=False) if inputs != width else nn.Identity()
        self.highways = nn.Sequential(*(Highway(width) for _ in range(highways)))
        self.rnn = Fp32Gru(width, width)

    def forward(self, x: Tensor, lengths: Lengths, groups: Tensor | None = None) -> Tensor:
        """Encode a (clips, time, inputs) sequence as (clips, time, 2 * width)."""
        banked = torch.cat([layer(x.mT, lengths.real, groups) for layer in self.bank], dim=1)
        pooled = F.max_pool1d(banked, 2, stride=1, padding=1)[..., :-1]
        x = x + self.restore(self.narrow(pooled, lengths.real, groups), lengths.real, groups).mT
        return run_bidirectional(self.rnn, self.highways(self.to_highways(x)), lengths)


class Prediction(NamedTuple):
    mels: Tensor  # (clips, frames, bands)
    refined: Tensor  # These are the mels after the postnet.
    attention: Tensor  # (clips, steps, tokens)
    moments: Tensor


class Prenet(nn.ModuleDict):
    def __init__(self, inputs: int, settings: Settings) -> None:
        width = settings.encoder_width
        # Checkpoints use these keys.
        super().__init__({"0": nn.Linear(inputs, 2 * width), "3": nn.Linear(2 * width, width)})
        self.dropout = settings.dropout

    def forward(self, x: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
        for name, layer in self.items():
            x = dropout[name](layer(x).relu(), self.dropout)
        return x


class Decoder(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        memory = 2 * settings.encoder_width
        width = settings.decoder_width
        self.prenet = Prenet(settings.mel.bands, settings)
        self.attention_rnn = LayerWeights(nn.GRUCell(memory + settings.encoder_width, memory))
        self.attention = LocationAttention(
            memory, memory, memory, settings.location_filters, inner_bias=True, softmax=False
        )
        self.to_rnns = LayerWeights(nn.Linear(2 * memory, width))
        self.rnns = nn.ModuleList(LayerWeights(nn.LSTMCell(width, width)) for _ in range(2))
        self.loop = Loop()
        self.frames = nn.Linear(width, settings.mel.bands * settings.max_reduction, bias=False)

    def forward(self, memory: Tensor, batch: batches.Batch, dropout: Dropout) -> tuple[Tensor, Tensor]:
        inputs = self.prenet(previous_frames(batch.mels, batch.reduction)[:, :-1].to(memory.dtype), dropout["prenet"])
        zoneout = self.settings.state_dropout
        width = 2 * self.settings.decoder_width
        renewed = dropout.kept(zoneout, inputs.shape[1], width) if dropout.drops(zoneout) else None
        outputs, attention = teacher_forced(self._begin(memory, batch.text.real), batch.steps, inputs, renewed)
        return self._frames(outputs, batch.reduction), attention

    def free_run(self, memory: Tensor, reduction: int) -> Iterator[tuple[Tensor, bool]]:
        """Generate mel frames autoregressively, and yield each step's frames and whether they are silent."""
        decode = self._begin(memory, torch.ones_like(memory[..., 0], dtype=torch.bool))
        frames = memory.new_zeros(1, 1, self.settings.mel.bands)
        one_step = Steps(Lengths.of([1], memory.device))
        for before in count(step=reduction):
            output, _ = decode(one_step, self.prenet(frames[:, -1]), None)
            frames = self._frames(output[:, None], reduction)
            yield frames, before > MIN_FRAMES and bool(frames.max() < self.settings.stop_level)

    def _frames(self, outputs: Tensor, reduction: int) -> Tensor:
        return self.frames(outputs).unflatten(2, (self.settings.mel.bands, -1))[..., :reduction].mT.flatten(1, 2)

    def _begin(self, memory: Tensor, mask: Tensor) -> Decode:
        """Return a function that runs decoder steps over the encoded text, and keeps its state between calls."""
        # This cell is small, and the fused kernel needs a single dtype.
        attention_rnn = self.attention_rnn(torch.float32)
        make_attend, initial = self.attention.begin(memory, mask)
        to_rnns, bias = self.to_rnns()
        rnns = [rnn() for rnn in self.rnns]
        to_rnns = to_rnns.roll(memory.shape[2], dims=1)  # Checkpoints store the context's columns before the query's.
        zeros = initial.context.new_zeros(len(memory), self.settings.decoder_width)
        state: State = (torch.zeros_like(initial.context), *initial)
        rnn_states: list[State] = [(zeros, zeros)] * len(rnns)

        def decode(steps: Steps, inputs: Tensor, renewed: Tensor | None) -> tuple[Tensor, Tensor]:
            nonlocal state
            previous = steps.split(inputs.float())
            attend = make_attend(steps)

            def step(number: int, state: State) -> State:
                query, context, latest, total = state
                query = torch.gru_cell(torch.cat([context, previous[number]], 1), query, *attention_rnn)
                return query, *attend(number, query, latest, total)

            attended, attention, state = self.loop.run(step, state, steps)
            x = F.linear(attended.to(inputs.dtype), to_rnns, bias)
            for layer, rnn in enumerate(rnns):  # These layers do not feed the attention, so they run after the loop.
                held = None if renewed is None else ~renewed.chunk(2, dim=1)[layer]
                change, rnn_states[layer] = lstm(steps, x, rnn_states[layer], rnn, held=held)
                x = x + change
            return x.to(inputs.dtype), attention

        return decode


class Tacotron(nn.Module):
    def __init__(self, settings: Settings, inventory: text.Inventory) -> None:
        super().__init__()
        width = settings.encoder_width
        self.embedding = nn.Embedding(len(inventory.symbols), settings.embedding_width)
        self.prenet = Prenet(settings.embedding_width, settings)
        self.encoder = Cbhg(width, width, width, settings.encoder_kernels, settings.highways)
        self.decoder = Decoder(settings)
        self.postnet = Cbhg(
            settings.mel.bands,
            settings.postnet_width,
            settings.projection_width,
            settings.postnet_kernels,
            settings.highways,
        )
        self.to_mels = nn.Linear(2 * settings.postnet_width, settings.mel.bands, bias=False)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)

    def forward(self, batch: batches.Batch) -> Prediction:
        dropout = batch.dropout.if_training(self)
        memory = self.encoder(self.prenet(self.embedding(batch.tokens), dropout["encoder"]), batch.text, batch.groups)
        mels, attention = self.decoder(memory, batch, dropout["decoder"])
        return Prediction(
            mels, self.to_mels(self.postnet(mels, batch.decoded, batch.groups)), attention, moments_of(self)
        )

    def speak(
        self, tokens: Tensor, speaker: int, reduction: int, max_steps: int, generator: torch.Generator
    ) -> tuple[Tensor, bool]:
        """Generate the mel spectrogram of one token sequence, and say whether the decoder stopped by itself."""
        memory = self.encoder(self.prenet(self.embedding(tokens[None])), Lengths.of([len(tokens)], tokens.device))
        mels, finished = until_stopped(self.decoder.free_run(memory, reduction), max_steps)
        return self.to_mels(self.postnet(mels, Lengths.of([mels.shape[1]], mels.device)))[0], finished
