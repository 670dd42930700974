"""Tacotron (Wang et al., 2017) as fatchord/WaveRNN has it: location-sensitive attention, and mels from the postnet."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.seq2seq.batch import Batch
from dstts.families.seq2seq.decoder import Lent, LocationAttention, Loop, State, Step, heard_before, until_stopped
from dstts.families.seq2seq.text.symbols import Inventory
from dstts.families.tacotron.cbhg import Cbhg
from dstts.families.tacotron.settings import Settings
from dstts.speech.batch_norm import moments_of
from dstts.speech.lengths import Lengths

FEWEST_FRAMES = 10  # Silence before these is the lead-in.


class Taught(NamedTuple):
    mels: Tensor  # (clips, frames, bands)
    refined: Tensor  # after the postnet
    attention: Tensor  # (clips, steps, tokens)
    moments: Tensor


def prenet(inputs: int, settings: Settings) -> nn.Sequential:
    width, after = settings.encoder_width, lambda: (nn.ReLU(), nn.Dropout(settings.dropout))
    return nn.Sequential(nn.Linear(inputs, 2 * width), *after(), nn.Linear(2 * width, width), *after())


class Decoder(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, memory, width = settings, 2 * settings.encoder_width, settings.decoder_width
        self.prenet = prenet(settings.mel.bands, settings)
        self.attention_rnn = Lent(nn.GRUCell(memory + settings.encoder_width, memory))
        self.attention = LocationAttention(
            memory, memory, memory, settings.location_filters, inner_bias=True, softmax=False
        )
        self.to_rnns = Lent(nn.Linear(2 * memory, width))
        self.rnns = nn.ModuleList(Lent(nn.LSTMCell(width, width)) for _ in range(2))
        self.loop = Loop()
        self.frames = nn.Linear(width, settings.mel.bands * settings.max_reduction, bias=False)

    def forward(self, memory: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs = self.prenet(heard_before(batch.mels, batch.reduction)[:, :-1])
        outputs, attention = self.loop.teach(*self._begin(memory, batch.text.real), inputs)
        return self._frames(outputs, batch.reduction), attention

    def free_run(self, memory: Tensor, reduction: int) -> Iterator[tuple[Tensor, bool]]:
        step, state = self._begin(memory, torch.ones_like(memory[..., 0], dtype=torch.bool))
        frames = memory.new_zeros(1, 1, self.settings.mel.bands)
        for before in count(step=reduction):
            output, _, state = step(self.prenet(frames[:, -1]), state)
            frames = self._frames(output[:, None], reduction)
            yield frames, before > FEWEST_FRAMES and bool(frames.max() < self.settings.stop_level)

    def _frames(self, outputs: Tensor, reduction: int) -> Tensor:
        return self.frames(outputs).unflatten(2, (self.settings.mel.bands, -1))[..., :reduction].mT.flatten(1, 2)

    def _begin(self, memory: Tensor, real: Tensor) -> tuple[Step, State]:
        attention_rnn, (attend, unattended) = self.attention_rnn(), self.attention.begin(memory, real)
        to_rnns, rnns = self.to_rnns(), [rnn() for rnn in self.rnns]
        zoneout = self.settings.state_dropout * self.training

        def step(heard: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
            query, context, latest, total, *kept = state
            query = torch.gru_cell(torch.cat([context, heard], 1), query, *attention_rnn)
            context, latest, total = attend(query, latest, total)
            x, to_keep = F.linear(torch.cat([context, query], 1), *to_rnns), []
            for rnn, before, cell in zip(rnns, kept[::2], kept[1::2], strict=True):
                hidden, cell = torch.lstm_cell(x, (before, cell), *rnn)
                if zoneout:
                    hidden = torch.where(torch.rand_like(hidden) < zoneout, before, hidden)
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
        self.prenet = prenet(settings.embedding_width, settings)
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
        mels, attention = self.decoder(self.encoder(self.prenet(self.embedding(batch.tokens)), batch.text), batch)
        return Taught(mels, self.to_mels(self.postnet(mels, batch.decoded)), attention, moments_of(self))

    def speak(
        self, tokens: Tensor, speaker: int, reduction: int, most_steps: int, dice: torch.Generator
    ) -> tuple[Tensor, bool]:
        memory = self.encoder(self.prenet(self.embedding(tokens[None])), Lengths.of([len(tokens)], tokens.device))
        mels, finished = until_stopped(self.decoder.free_run(memory, reduction), most_steps)
        return self.to_mels(self.postnet(mels, Lengths.of([mels.shape[1]], mels.device)))[0], finished
