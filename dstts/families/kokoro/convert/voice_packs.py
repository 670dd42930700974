"""Voice packs, which give other tools a style for each length of text.

Those tools normalise every text by its own statistics. The published voices make up for that with styles that change
with the length, and so do these: the styles for short texts are fitted to what dstts says, see `short_texts.py`.
"""

import math
import re
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence

from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.networks import Kokoro, Prosody
from dstts.families.kokoro.short_texts import (
    LONG,
    Statistics,
    normalising_by,
    phoneme_tokens,
    recording_statistics,
    sentence_statistics,
)
from dstts.families.styletts2.networks.decoder import SourceNoise
from dstts.nn.lengths import Lengths

ROWS = 510  # of a pack: one for each number of phonemes

# Fish. Now? Look! Ready. Dogs. Not bad. All clear, then.
_PROBES = ("fˈɪʃ.", "nˈW?", "lˈʊk!", "ɹˈɛdi.", "dˈɑɡz.", "nˌɑt bˈæd.", "ˈɔl klˈɪɹ, ðˈɛn.")
_STEPS = 30
_LEARNING_RATE = 0.03
_PITCH_WEIGHT = 0.05  # Pitch is in Hz.
_RIDGE = 0.01


def voice_packs(model: KokoroModel) -> dict[str, Tensor]:
    """Return each voice as (ROWS, 1, width), under a name that is safe for a file."""
    network = model.network()
    scales = _offset_scale(torch.arange(1, ROWS + 1))
    packs = []
    for (style,) in model.voices.values():
        offset = _short_text_offset(network, style, model.vocabulary)
        packs.append((style + scales[:, None] * offset)[:, None])
    return dict(zip(file_names(list(model.voices)), packs, strict=True))


def file_names(speakers: Sequence[str]) -> list[str]:
    """Make names that differ in any file system. The `kokoro` package would also split a name at its commas."""
    names: list[str] = []
    for speaker in speakers:
        name = re.sub(r"[^\w-]", "_", speaker)[:60]
        while name.casefold() in map(str.casefold, names):
            name += "_"
        names.append(name)
    return names


def _offset_scale(phonemes: Tensor) -> Tensor:
    """Fall with the logarithm of the length, as the published voices' offsets do, from 1 at four phonemes to 0."""
    return ((LONG / phonemes).log() / math.log(LONG / 4)).clamp(0, 1)


@parametrize.cached()
def _short_text_offset(network: Kokoro, style: Tensor, vocabulary: Mapping[str, int]) -> Tensor:
    statistics = sentence_statistics(network, style, vocabulary)
    probes = [phoneme_tokens(network, probe, vocabulary) for probe in _PROBES]
    scales = _offset_scale(torch.tensor([tokens.shape[1] - 2 for tokens in probes]))[:, None]
    prosodic = _fit_prosodic_offset(network, style, statistics, probes, scales)
    with torch.no_grad():
        styles = style + scales * F.pad(prosodic, (len(prosodic), 0))
        prosodies = [network.prosody(tokens, own) for tokens, own in zip(probes, styles, strict=True)]
        acoustic = _solve_acoustic_offset(network, style, statistics, probes, prosodies, scales)
    return torch.cat([acoustic, prosodic])


@torch.enable_grad()
def _fit_prosodic_offset(
    network: Kokoro, style: Tensor, statistics: Statistics, probes: Sequence[Tensor], scales: Tensor
) -> Tensor:
    """Find the offset by gradient descent, since this half of a style also steers the LSTMs and so the durations."""
    with torch.no_grad():
        with normalising_by(network, statistics, 0):
            wanted = [network.prosody(tokens, style) for tokens in probes]
        lengths = Lengths.of([tokens.shape[1] for tokens in probes])
        text = network.bert_encoder(network.bert(pad_sequence([each[0] for each in probes], batch_first=True), lengths))
    durations = pad_sequence([each.token_of_pair.bincount() for each in wanted], batch_first=True)
    token_of_pair = pad_sequence([each.token_of_pair for each in wanted], batch_first=True)
    pitch = pad_sequence([each.pitch[0] for each in wanted], batch_first=True)
    energy = pad_sequence([each.energy[0] for each in wanted], batch_first=True)
    pairs = Lengths.of([len(each.token_of_pair) for each in wanted])
    real = pairs.real.repeat_interleave(2, dim=1)

    prosodic = style.chunk(2)[1]
    offset = torch.zeros_like(prosodic, requires_grad=True)
    optimizer = torch.optim.Adam([offset], _LEARNING_RATE, betas=(0.8, 0.99))
    for _ in range(_STEPS):
        styles = prosodic + scales * offset
        logits, encoded = network.predictor.durations(styles, text, lengths)
        contours = network.predictor.contours(styles, encoded.take_along_dim(token_of_pair[:, None], dim=2), pairs)
        loss = (logits.sigmoid().sum(2) - durations)[lengths.real].abs().mean()
        loss += _PITCH_WEIGHT * (contours.pitch - pitch)[real].abs().mean()
        loss += (contours.energy - energy)[real].abs().mean()
        (offset.grad,) = torch.autograd.grad(loss, offset)
        optimizer.step()
    return offset.detach()


def _solve_acoustic_offset(
    network: Kokoro,
    style: Tensor,
    statistics: Statistics,
    probes: Sequence[Tensor],
    prosodies: Sequence[Prosody],
    scales: Tensor,
) -> Tensor:
    """Find the offset by least squares. Other statistics amount to other gains and shifts, which are linear in it."""
    acoustic = style.chunk(2)[0]
    gram = torch.zeros(len(acoustic), len(acoustic))
    moment = torch.zeros_like(acoustic)
    for tokens, prosody, scale in zip(probes, prosodies, scales, strict=True):
        noise = SourceNoise.draw(network.settings, prosody.pitch.shape[1], [torch.Generator().manual_seed(0)])
        with recording_statistics(network) as own, normalising_by(network, statistics, 0):
            network.sound(tokens, style, prosody, noise)
        for norm, (mean, std) in own.items():
            gain = 1 + norm.fc(acoustic).chunk(2)[0]
            reference = statistics[norm]
            more_gain = gain * (std / reference.std - 1).flatten()
            more_shift = gain * ((mean - reference.mean) / reference.std).flatten()
            weight = scale * norm.fc.weight
            gram += weight.T @ weight
            moment += weight.T @ torch.cat([more_gain, more_shift])
    return torch.linalg.solve(gram + _RIDGE * gram.diag().mean() * torch.eye(len(gram)), moment)
