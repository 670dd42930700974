"""Build Kokoro voice packs, which give other tools one style vector for each length of text.

Those tools normalise every text by its own statistics, which distorts short texts (see `short_texts.py`). The published
voices compensate with styles that change with the length. These packs do the same: their styles for short texts are
fitted so that those tools' output matches dstts's.
"""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence

from dstts.api.nn import Lengths
from dstts.api.styletts import SourceNoise
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.networks import Kokoro
from dstts.families.kokoro.short_texts import (
    LONG,
    Statistics,
    normalising_by,
    phoneme_tokens,
    sentence_statistics,
)
from dstts.families.kokoro.spectral import SpectralDistances

ROWS = 510  # A voice pack has one row for each number of phonemes.

# These are the phonemes of "Fish. Now? Look! Ready. Dogs. Not bad. All clear, then."
_PROBES = ("fˈɪʃ.", "nˈW?", "lˈʊk!", "ɹˈɛdi.", "dˈɑɡz.", "nˌɑt bˈæd.", "ˈɔl klˈɪɹ, ðˈɛn.")
_STEPS = 28
_LEARNING_RATE = 0.04
_PITCH_WEIGHT = 0.05  # Pitch is in Hz.
_PEAKS_WEIGHT = 10  # Otherwise the silence around the word would count for most.


def voice_packs(model: KokoroModel) -> dict[str, Tensor]:
    """Return a voice pack of shape (ROWS, 1, width) for each voice, keyed by a name that is safe as a file name."""
    network = model.network()
    scales = _offset_scale(torch.arange(1, ROWS + 1))
    packs = []
    for number, (style,) in enumerate(model.voices.values(), start=1):
        print(f"fitting the styles for short texts, voice {number} of {len(model.voices)}", file=sys.stderr)
        offset = _short_text_offset(network, style, model.vocabulary)
        packs.append((style + scales[:, None] * offset)[:, None])
    return dict(zip(file_names(list(model.voices)), packs, strict=True))


def file_names(speakers: Sequence[str]) -> list[str]:
    """Turn speaker names into file names that are valid and distinct on any file system.

    Commas are replaced too, since the `kokoro` package would split a voice's name at them.
    """
    names: list[str] = []
    for speaker in speakers:
        name = re.sub(r"[^\w-]", "_", speaker)[:60]
        while name.casefold() in map(str.casefold, names):
            name += "_"
        names.append(name)
    return names


def _offset_scale(phonemes: Tensor) -> Tensor:
    """Return the factor, from 0 to 1, on the correction that is added to a style vector for a short text.

    As in the published voices, it falls with the logarithm of the length, from 1 at four phonemes to 0 at `LONG`.
    """
    return ((LONG / phonemes).log() / math.log(LONG / 4)).clamp(0, 1)


@parametrize.cached()
@torch.no_grad()
def _short_text_offset(network: Kokoro, style: Tensor, vocabulary: Mapping[str, int]) -> Tensor:
    """Fit an offset to a style vector, so that short texts sound right under ordinary instance normalisation.

    The prosody predictor's half is fitted first, and then the decoder's half, using the resulting prosody.
    """
    statistics = sentence_statistics(network, style, vocabulary)
    probes = [phoneme_tokens(network, probe, vocabulary) for probe in _PROBES]
    scales = _offset_scale(torch.tensor([tokens.shape[1] - 2 for tokens in probes]))[:, None]
    acoustic, prosodic = style.chunk(2)

    prosody_loss = _prosody_loss(network, style, statistics, probes)
    prosodic_offset = _minimise(lambda offset, step: prosody_loss(prosodic + scales * offset), len(prosodic))

    styles = style + scales * F.pad(prosodic_offset, (len(acoustic), 0))
    sound_losses = [_sound_loss(network, row, statistics, tokens) for row, tokens in zip(styles, probes, strict=True)]

    def next_sound_loss(offset: Tensor, step: int) -> Tensor:  # The decoder is expensive, so a step takes one probe.
        probe = step % len(probes)
        return sound_losses[probe](acoustic + scales[probe] * offset)

    return torch.cat([_minimise(next_sound_loss, len(acoustic)), prosodic_offset])


@torch.enable_grad()
def _minimise(loss: Callable[[Tensor, int], Tensor], width: int) -> Tensor:
    """Minimise `loss(vector, step)` with Adam, starting from a vector of zeros, and return the vector."""
    offset = torch.zeros(width, requires_grad=True)
    optimizer = torch.optim.Adam([offset], _LEARNING_RATE, betas=(0.8, 0.99))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, _STEPS)
    for step in range(_STEPS):
        (offset.grad,) = torch.autograd.grad(loss(offset, step), offset)
        optimizer.step()
        schedule.step()
    return offset.detach()


def _prosody_loss(
    network: Kokoro, style: Tensor, statistics: Statistics, probes: Sequence[Tensor]
) -> Callable[[Tensor], Tensor]:
    """Return the loss function for fitting prosodic style vectors to a few short test texts.

    It is the L1 error of the durations, pitch and energy under ordinary instance normalisation. The targets are what
    the network predicts when it is normalised with the statistics of a whole sentence.
    """
    with normalising_by(statistics, 0):
        targets = [network.prosody(tokens, style) for tokens in probes]
    lengths = Lengths.of([tokens.shape[1] for tokens in probes])
    text = network.bert_encoder(network.bert(pad_sequence([each[0] for each in probes], batch_first=True), lengths))
    durations = pad_sequence([each.token_of_pair.bincount() for each in targets], batch_first=True)
    token_of_pair = pad_sequence([each.token_of_pair for each in targets], batch_first=True)
    pitch = pad_sequence([each.pitch[0] for each in targets], batch_first=True)
    energy = pad_sequence([each.energy[0] for each in targets], batch_first=True)
    pairs = Lengths.of([len(each.token_of_pair) for each in targets])
    real = pairs.real.repeat_interleave(2, dim=1)

    def loss(styles: Tensor) -> Tensor:
        logits, encoded = network.predictor.durations(styles, text, lengths)
        contours = network.predictor.contours(styles, encoded.take_along_dim(token_of_pair[:, None], dim=2), pairs)
        duration_error = (logits.sigmoid().sum(2) - durations)[lengths.real].abs().mean()
        pitch_error = (contours.pitch - pitch)[real].abs().mean()
        energy_error = (contours.energy - energy)[real].abs().mean()
        return duration_error + _PITCH_WEIGHT * pitch_error + energy_error

    return loss


def _sound_loss(network: Kokoro, style: Tensor, statistics: Statistics, tokens: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the loss function for fitting an acoustic style vector to one short test text.

    It is the spectral error of the audio under ordinary instance normalisation. The target is what the network
    generates when it is normalised with the statistics of a whole sentence.
    """
    prosody = network.prosody(tokens, style)
    noise = SourceNoise.draw(network.settings, prosody.pitch.shape[1], [torch.Generator().manual_seed(0)])
    with normalising_by(statistics, 0):
        targets = network.sound(tokens, style, prosody, noise)
    distances = SpectralDistances(network.settings.mel.sample_rate)

    def loss(acoustic: Tensor) -> Tensor:
        terms = distances(network.sound(tokens, acoustic, prosody, noise), targets)
        return terms["mel"] + _PEAKS_WEIGHT * terms["peaks"]

    return loss
