"""Tacotron (Wang et al., 2017) as fatchord/WaveRNN has it: location-sensitive attention, and mels from the postnet."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.seq2seq.decoder import Lent, LocationAttention, Loop, State, Step, heard_before, until_stopped
from dstts.families.tacotron.batches import Batch
from dstts.families.tacotron.cbhg import Cbhg
from dstts.families.tacotron.config import Settings
from dstts.families.tacotron.text import Inventory
from dstts.nn.batch_norm import moments_of
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths

FEWEST_FRAMES = 10  # Silence before these is the lead-in.


class Taught(NamedTuple):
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
        self.attention_rnn = Lent(nn.GRUCell(memory + settings.encoder_width, memory))
        self.attention = LocationAttention(
            memory, memory, memory, settings.location_filters, inner_bias=True, softmax=False
        )
        self.to_rnns = Lent(nn.Linear(2 * memory, width))
        self.rnns = nn.ModuleList(Lent(nn.LSTMCell(width, width)) for _ in range(2))
        self.loop = Loop()
        self.frames = nn.Linear(width, settings.mel.bands * settings.max_reduction, bias=False)

    def forward(self, memory: Tensor, batch: Batch, dropout: Dropout) -> tuple[Tensor, Tensor]:
        inputs = self.prenet(heard_before(batch.mels, batch.reduction)[:, :-1], dropout["prenet"])
        zoneout, width = self.settings.state_dropout, 2 * self.settings.decoder_width
        renewed = dropout.kept(zoneout, inputs.shape[1], width) if dropout.drops(zoneout) else None
        outputs, attention = self.loop.teach(*self._begin(memory, batch.text.real), inputs, renewed)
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
        attention_rnn, (attend, unattended) = self.attention_rnn(), self.attention.begin(memory, real)
        to_rnns, rnns = self.to_rnns(), [rnn() for rnn in self.rnns]

        def step(heard: Tensor, renewed: Tensor | None, state: State) -> tuple[Tensor, Tensor, State]:
            query, context, latest, total, *kept = state
            query = torch.gru_cell(torch.cat([context, heard], 1), query, *attention_rnn)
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

    def forward(self, batch: Batch) -> Taught:
        dropout = batch.dropout.if_training(self)
        memory = self.encoder(self.prenet(self.embedding(batch.tokens), dropout["encoder"]), batch.text, batch.groups)
        mels, attention = self.decoder(memory, batch, dropout["decoder"])
        return Taught(mels, self.to_mels(self.postnet(mels, batch.decoded, batch.groups)), attention, moments_of(self))

    def speak(
        self, tokens: Tensor, speaker: int, reduction: int, most_steps: int, generator: torch.Generator
    ) -> tuple[Tensor, bool]:
        memory = self.encoder(self.prenet(self.embedding(tokens[None])), Lengths.of([len(tokens)], tokens.device))
        mels, finished = until_stopped(self.decoder.free_run(memory, reduction), most_steps)
        return self.to_mels(self.postnet(mels, Lengths.of([mels.shape[1]], mels.device)))[0], finished
