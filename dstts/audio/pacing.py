"""How long a sentence may take, the pauses between sentences, and speech at another speed."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.text.sentences import spoken_words

PAUSE_SECONDS = 0.15
SLOWEST_PACE = 0.3  # seconds a letter
# A take that outlasts its text by this much is a runaway, and is cut off.
RUNAWAY_FACTOR = 2.0
RUNAWAY_SECONDS = 1.5
_HALF_A_GRAIN = 0.015  # seconds: longer than the period of a deep voice


def letters(text: str, language: str) -> int:
    return sum(map(len, spoken_words(text, language)))


def most_seconds(sentence: str, language: str, pace: float = SLOWEST_PACE) -> float:
    return RUNAWAY_FACTOR * pace * letters(sentence, language) + RUNAWAY_SECONDS


def join_sentences(sounds: Sequence[Tensor], rate: int) -> Tensor:
    pause = torch.zeros(round(PAUSE_SECONDS * rate))
    return torch.cat([piece for sound in sounds for piece in (pause, sound)][1:])


def stretch(audio: Tensor, rate: int, speed: float) -> Tensor:
    """Faster or slower at the same pitch, by WSOLA (Verhelst and Roelands, 1993). A phase vocoder would add an echo.

    Each grain is taken from near its place in time, where it best continues the one before.
    """
    if speed == 1 or not len(audio):
        return audio
    hop = round(_HALF_A_GRAIN * rate)
    length = round(len(audio) / speed)
    size = 2 * hop
    reach = hop // 2
    grains = length // hop + 2
    padded = F.pad(audio, (hop + reach, math.ceil(2 * hop * speed) + 3 * size))
    result = torch.zeros((grains + 1) * hop)
    fade = torch.hann_window(size)
    start = reach
    for grain in range(grains):
        if grain:
            first = round(grain * hop * speed)
            candidates = padded[first : first + size + 2 * reach].unfold(0, size, 1)
            likeness = candidates @ padded[start + hop : start + hop + size] / candidates.norm(dim=1).clamp(min=1e-6)
            start = first + int(likeness.argmax())
        result[grain * hop : grain * hop + size] += fade * padded[start : start + size]
    return result[hop : hop + length]
