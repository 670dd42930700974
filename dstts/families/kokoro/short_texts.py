"""Synthesise short texts correctly with a style vector that was trained on whole sentences.

The predictor and the decoder use instance normalisation over time, so a style also encodes how much of an utterance is
silence. One word is mostly silence. Normalised by its own statistics, that silence is amplified into extra syllables,
and "No." becomes "I know". So a short text is normalised by the statistics of a whole sentence in the same voice.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from dstts.api.styletts import AdaptiveInstanceNorm, Moments, adjusting_moments
from dstts.families.kokoro import text
from dstts.families.kokoro.networks import Kokoro

# "When the rain was over, we walked home along the river and talked about the things that we had seen in the city."
_SENTENCE = "wˌɛn ðə ɹˈAn wʌz ˈOvəɹ, wi wˈɔkt hˈOm əlˈɔŋ ðə ɹˈɪvəɹ ænd tˈɔkt əbˌWt ðə θˈɪŋz ðæt wi hæd sˈin ɪnðə sˈɪTi."
# Between these numbers of phonemes, a text's own statistics gradually take over.
SHORT = 30
LONG = 80

Statistics = dict[AdaptiveInstanceNorm, Moments]  # These are the moments of each norm's input.


def phoneme_tokens(network: Kokoro, phonemes: str, vocabulary: Mapping[str, int]) -> Tensor:
    """Return the token ids of a phoneme string, (1, tokens), on the network's device and cut to its maximum length."""
    tokens = text.tokens_of(phonemes, vocabulary)[: network.settings.bert.positions]
    return torch.tensor([tokens], device=next(network.parameters()).device)


@torch.no_grad()
def sentence_statistics(network: Kokoro, style: Tensor, vocabulary: Mapping[str, int]) -> Statistics:
    """Record the mean and deviation of every instance norm's input while a voice synthesises a typical sentence."""
    statistics: Statistics = {}
    with adjusting_moments(statistics.setdefault):
        network.speak(phoneme_tokens(network, _SENTENCE, vocabulary), style, torch.Generator().manual_seed(0))
    return statistics


def normalising_by(statistics: Statistics, phonemes: int) -> AbstractContextManager[None]:
    """Make a network's instance norms use the given statistics for a short text, instead of their input's own.

    The input's own statistics gradually take over as the number of phonemes grows from `SHORT` to `LONG`.
    """
    weight = min(1.0, max(0.0, (LONG - phonemes) / (LONG - SHORT)))

    def blend(norm: AdaptiveInstanceNorm, own: Moments) -> Moments:
        return Moments(*(local.lerp(given, weight) for local, given in zip(own, statistics[norm], strict=True)))

    return adjusting_moments(blend)
