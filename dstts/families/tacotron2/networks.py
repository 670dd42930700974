"""Define the Tacotron2 network (Shen et al., 2018), with Coqui's stop net and its second, coarser decoder."""

from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.nn import NO_DROPOUT, BatchNorm, Dropout, Lengths, moments_of
from dstts.families.tacotron.attention import LocationAttention, Loop, xavier
from dstts.families.tacotron.batches import Batch
from dstts.families.tacotron.networks import Decode, previous_frames, teacher_forced, until_stopped
from dstts.families.tacotron.text import Inventory
from dstts.families.tacotron2.config import Settings
from dstts.nn import lengths, recurrent

KERNEL = 5


class Decoded(NamedTuple):
    mels: Tensor  # (clips, frames, bands), with zeros after the recording's end
    attention: Tensor  # (clips, steps, tokens)


class Prediction(NamedTuple):
    fine: Decoded
    refined: Tensor  # These are the mels after the postnet.
    stops: Tensor  # (clips, steps), as logits
    coarse: Decoded | None
    moments: Tensor


class Convolutions(nn.Module):
    def __init__(self, widths: Sequence[int], activations: Sequence[nn.Module], dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv1d(*pair, KERNEL, padding=KERNEL // 2) for pair in pairwise(widths))
        self.norms = nn.ModuleList(map(BatchNorm, widths[1:]))
        self.activations = tuple(activations)
        self.dropout = dropout

    def forward(
        self,
        x: Tensor,
        input_mask: Tensor,
        norm_mask: Tensor,
        groups: Tensor | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Tensor:
        """Apply convolutions with batch norm to (clips, time, width) features.

        The convolutions read only the frames in `input_mask`, and the norms measure only those in `norm_mask`.
        """
        x = x.mT
        for index, (layer, norm, activation) in enumerate(zip(self.layers, self.norms, self.activations, strict=True)):
            x = activation(norm(layer(x * input_mask[:, None]), norm_mask, groups))
            x = dropout[index].channels_first(x, self.dropout)
        return x.mT


class Prenet(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = settings.prenet_width
        self.layers = nn.ModuleList([xavier(settings.mel.bands, width, False), xavier(width, width, False)])
        self.norms = nn.ModuleList(BatchNorm(width) for _ in self.layers if settings.prenet_norm)
        self.dropout = settings.dropout_in_prenet

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        groups: Tensor | None = None,
        dropout: Dropout = NO_DROPOUT,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Apply the prenet to previous mel frames. If a `generator` is given, dropout is applied at inference too."""
        for index, layer in enumerate(self.layers):
            x = (self.norms[index](layer(x).mT, mask, groups).mT if self.norms else layer(x)).relu()
            if generator:
                x = x * (torch.rand(x.shape, generator=generator) >= self.dropout).to(x.device) / (1 - self.dropout)
            x = dropout[index](x, self.dropout)
        return x


class Decoder(nn.Module):
    def __init__(self, settings: Settings, memory: int, max_reduction: int) -> None:
        super().__init__()
        self.width = settings.decoder_width
        self.bands = settings.mel.bands
        self.dropout = settings.state_dropout
        self.separate_stop_net = settings.separate_stop_net
        softmax = settings.attention_norm == "softmax"
        self.prenet = Prenet(settings)
        self.attention_rnn = recurrent.LayerWeights(nn.LSTMCell(settings.prenet_width + memory, self.width))
        self.attention = LocationAttention(
            self.width, memory, settings.attention_width, settings.location_filters, inner_bias=False, softmax=softmax
        )
        self.rnn = recurrent.LayerWeights(nn.LSTMCell(self.width + memory, self.width))
        self.loop = Loop()
        self.frames = xavier(self.width + memory, self.bands * max_reduction)
        self.stop = xavier(self.width + self.bands * max_reduction, 1)

    def forward(
        self, memory: Tensor, batch: Batch, reduction: int, steps: Lengths, dropout: Dropout
    ) -> tuple[Decoded, Tensor, Tensor]:
        """Decode with teacher forcing. Return the mels and attention, and the two tensors that the stop net reads."""
        previous = previous_frames(batch.mels, reduction).to(memory.dtype)
        mask = F.pad(steps.real, (1, 0), value=True)
        inputs = self.prenet(previous, mask, batch.groups, dropout["prenet"])[:, :-1]
        keep_mask = dropout.kept(self.dropout, inputs.shape[1], 3 * self.width) if dropout.drops(self.dropout) else None
        outputs, attention = teacher_forced(self._begin(memory, batch.text.real), steps, inputs, keep_mask)
        projected = self.frames(outputs)
        mels = self._in_frames(projected, reduction)[:, : batch.mels.shape[1]] * batch.recorded[..., None]
        return Decoded(mels, attention), outputs, projected

    def stops(self, outputs: Tensor, projected: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Return the stop net's logit for each decoder step."""
        inputs = torch.cat([outputs[..., : self.width], projected], dim=2)
        inputs = dropout(inputs.detach() if self.separate_stop_net else inputs, self.dropout)
        return self.stop(inputs).squeeze(2)

    def free_run(
        self, memory: Tensor, reduction: int, generator: torch.Generator | None
    ) -> Iterator[tuple[Tensor, bool]]:
        """Generate mel frames autoregressively, and yield each step's frames with whether the stop net fired."""
        decode = self._begin(memory, torch.ones_like(memory[..., 0], dtype=torch.bool))
        frames = memory.new_zeros(1, 1, self.bands)
        one_step = recurrent.Steps(Lengths.of([1], memory.device))
        for step in count():
            output, _ = decode(one_step, self.prenet(frames[:, -1:], generator=generator)[:, 0], None)
            projected = self.frames(output[:, None])
            frames = self._in_frames(projected, reduction)
            yield frames, step > 0 and bool(self.stops(output[:, None], projected) > 0)

    def _in_frames(self, projected: Tensor, reduction: int) -> Tensor:
        return projected[..., : reduction * self.bands].reshape(len(projected), -1, self.bands)

    def _begin(self, memory: Tensor, mask: Tensor) -> Decode:
        """Return a function that runs decoder steps over the encoded text, and keeps its state between calls."""
        from_input, from_query, input_bias, state_bias = self.attention_rnn()
        from_prenet, from_context = from_input.split([from_input.shape[1] - memory.shape[2], memory.shape[2]], dim=1)
        from_state = torch.cat([from_query, from_context], dim=1).T
        make_attend, initial = self.attention.begin(memory, mask)
        rnn = self.rnn()
        zeros = initial.context.new_zeros(len(memory), self.width)
        state: recurrent.State = (zeros, *initial, zeros)
        rnn_state: recurrent.State = (zeros, zeros)

        def decode(steps: recurrent.Steps, inputs: Tensor, keep_mask: Tensor | None) -> tuple[Tensor, Tensor]:
            nonlocal state, rnn_state
            gates = recurrent.StepProduct(steps, from_state, F.linear(inputs, from_prenet, input_bias + state_bias))
            attend = make_attend(steps)
            gains = () if keep_mask is None else (keep_mask / (1 - self.dropout)).chunk(3, dim=1)
            by_step = list(map(steps.split, gains[:2]))

            def step(number: int, state: recurrent.State) -> recurrent.State:
                query, context, latest, total, cell = state
                query, cell = recurrent.lstm_cell(gates(number, torch.cat([query, context], 1)), cell)
                if gains:
                    query = query * by_step[0][number]
                    cell = cell * by_step[1][number]
                return query, *attend(number, query, latest, total), cell

            attended, attention, state = self.loop.run(step, state, steps)
            # The second LSTM does not feed the attention, so it runs after the loop.
            hidden, rnn_state = recurrent.lstm(steps, attended, rnn_state, rnn, gains[2] if gains else None)
            return torch.cat([hidden, attended[:, self.width :]], dim=1).to(inputs.dtype), attention

        return decode


class Tacotron2(nn.Module):
    def __init__(self, settings: Settings, inventory: Inventory) -> None:
        super().__init__()
        self.settings = settings
        width = settings.encoder_width
        self.embedding = nn.Embedding(len(inventory.symbols), width, padding_idx=0)
        self.encoder = Convolutions([width] * 4, [nn.ReLU()] * 3, settings.dropout)
        self.encoder_rnn = recurrent.Fp32Lstm(width, width // 2)
        self.speakers = nn.Embedding(len(inventory.speakers), settings.speaker_width) if inventory.speakers else None
        if self.speakers:
            nn.init.normal_(self.speakers.weight, std=0.3)
            width += settings.speaker_width
        self.decoder = Decoder(settings, width, settings.max_reduction)
        postnet_widths = [settings.mel.bands, *[settings.postnet_width] * 4, settings.mel.bands]
        self.postnet = Convolutions(postnet_widths, [*[nn.Tanh()] * 4, nn.Identity()], settings.dropout)
        self.coarse_decoder = Decoder(settings, width, settings.coarse_reduction) if settings.coarse_reduction else None
        if self.coarse_decoder:
            self.coarse_decoder.stop.requires_grad_(False)  # Coqui's checkpoints have this layer, but no loss uses it.

    def forward(self, batch: Batch) -> Prediction:
        dropout = batch.dropout.if_training(self)
        memory = self._encode(batch.tokens, batch.text, batch.speakers, batch.groups, dropout["encoder"])
        fine, outputs, projected = self.decoder(memory, batch, batch.reduction, batch.steps, dropout["decoder"])
        residual = self.postnet(fine.mels, batch.decoded.real, batch.recorded, batch.groups, dropout["postnet"])
        refined = (fine.mels.float() + residual) * batch.recorded[..., None]
        stops = self.decoder.stops(outputs, projected, dropout["stop"])
        coarse = None
        if self.coarse_decoder:
            reduction = self.settings.coarse_reduction
            steps = coarse_steps(batch, reduction)
            coarse, _, _ = self.coarse_decoder(memory.detach(), batch, reduction, steps, dropout["coarse"])
        return Prediction(fine, refined, stops, coarse, moments_of(self))

    def speak(
        self, tokens: Tensor, speaker: int, reduction: int, max_steps: int, generator: torch.Generator
    ) -> tuple[Tensor, bool]:
        """Generate the mel spectrogram of one token sequence, and say whether the decoder stopped by itself."""
        memory = self._encode(tokens[None], Lengths.of([len(tokens)], tokens.device), tokens.new_tensor([speaker]))
        steps = self.decoder.free_run(memory, reduction, generator if self.settings.speak_with_dropout else None)
        mels, finished = until_stopped(steps, max_steps)
        mask = torch.ones_like(mels[..., 0], dtype=torch.bool)
        return (mels + self.postnet(mels, mask, mask))[0], finished

    def _encode(
        self,
        tokens: Tensor,
        text: Lengths,
        speakers: Tensor,
        groups: Tensor | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Tensor:
        convolved = self.encoder(self.embedding(tokens), text.real, text.real, groups, dropout)
        memory = lengths.run_bidirectional(self.encoder_rnn, convolved, text)
        if self.speakers:
            memory = torch.cat([memory, self.speakers(speakers)[:, None].expand(-1, memory.shape[1], -1)], dim=2)
        return memory


def coarse_steps(batch: Batch, reduction: int) -> Lengths:
    """Return each clip's number of decoder steps at the coarse decoder's reduction factor."""
    frames = batch.decoded
    return Lengths(tuple(-(-count // reduction) for count in frames.counts), frames.real[:, ::reduction])
