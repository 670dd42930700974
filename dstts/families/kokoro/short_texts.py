"""Synthesise short texts correctly with a style vector that was trained on whole sentences.

The predictor and the decoder use instance normalisation over time, so a style also encodes how much of an utterance is
silence. One word is mostly silence. Normalised by its own statistics, that silence is amplified into extra syllables,
and "No." becomes "I know". So a short text is normalised by the statistics of a whole sentence in the same voice.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dstts.api.styletts import AdaptiveInstanceNorm
from dstts.families.kokoro import text
from dstts.families.kokoro.networks import Kokoro

# "When the rain was over, we walked home along the river and talked about the things that we had seen in the city."
_SENTENCE = "wˌɛn ðə ɹˈAn wʌz ˈOvəɹ, wi wˈɔkt hˈOm əlˈɔŋ ðə ɹˈɪvəɹ ænd tˈɔkt əbˌWt ðə θˈɪŋz ðæt wi hæd sˈin ɪnðə sˈɪTi."
# Between these numbers of phonemes, a text's own statistics gradually take over.
SHORT = 30
LONG = 80


Statistics = dict[AdaptiveInstanceNorm, tuple[Tensor, Tensor]]  # These are the `_moments` of each norm's input.


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and standard deviation over time, both with shape (1, channels, 1)."""
    variance, mean = torch.var_mean(x, dim=2, correction=0, keepdim=True)
    return mean, (variance + AdaptiveInstanceNorm.eps).sqrt()


def phoneme_tokens(network: Kokoro, phonemes: str, vocabulary: Mapping[str, int]) -> Tensor:
    """Return the token ids of a phoneme string, (1, tokens), on the network's device and cut to its maximum length."""
    tokens = text.tokens_of(phonemes, vocabulary)[: network.settings.bert.positions]
    return torch.tensor([tokens], device=next(network.parameters()).device)


@torch.no_grad()
def sentence_statistics(network: Kokoro, style: Tensor, vocabulary: Mapping[str, int]) -> Statistics:
    """Record the mean and deviation of every instance norm's input while a voice synthesises a typical sentence."""
    statistics: Statistics = {}

    def record(norm: AdaptiveInstanceNorm, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        statistics[norm] = _moments(inputs[0])

    with _hooked(network, record):
        network.speak(phoneme_tokens(network, _SENTENCE, vocabulary), style, torch.Generator().manual_seed(0))
    return statistics


@contextmanager
def normalising_by(network: nn.Module, statistics: Statistics, phonemes: int) -> Iterator[None]:
    """Make the network's instance norms use the given statistics for a short text, instead of their input's own.

    The input's own statistics gradually take over as the number of phonemes grows from `SHORT` to `LONG`.
    """
    weight = min(1.0, max(0.0, (LONG - phonemes) / (LONG - SHORT)))

    def normalise(norm: AdaptiveInstanceNorm, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        x, style = inputs[:2]
        mean, std = (local.lerp(given, weight) for local, given in zip(_moments(x), statistics[norm], strict=True))
        gain, shift = norm.fc(style)[..., None].chunk(2, dim=1)
        scale = (1 + gain) / std
        return torch.addcmul(shift - mean * scale, x, scale)

    with _hooked(network, normalise):
        yield


@contextmanager
def _hooked(network: nn.Module, hook: Callable[..., Any]) -> Iterator[None]:
    thread = threading.get_ident()

    def hook_in_this_thread(*arguments: Any) -> Any:  # Another thread may be generating with the same network.
        return hook(*arguments) if threading.get_ident() == thread else None

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, AdaptiveInstanceNorm):
                hooks.enter_context(module.register_forward_hook(hook_in_this_thread))
        yield
