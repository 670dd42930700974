"""Control the timing of generated speech: limit its duration, add pauses and change its speed."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.text.sentences import spoken_words

PAUSE_SECONDS = 0.15
MAX_SECONDS_PER_LETTER = 0.3  # seconds per letter
# Generation is cut off when it has lasted this many times the text's expected duration, plus these seconds.
RUNAWAY_FACTOR = 2.0
RUNAWAY_SECONDS = 1.5
_HOP_SECONDS = 0.015  # This is longer than the pitch period of a deep voice.


def letters(text: str, language: str) -> int:
    """Count the letters in the words of a text as it is spoken."""
    return sum(map(len, spoken_words(text, language)))


def most_seconds(sentence: str, language: str, pace: float = MAX_SECONDS_PER_LETTER) -> float:
    """Return the time limit for a sentence's generated audio, in seconds, which stops a model that never ends.

    The limit grows with the number of letters. `pace` is the speaking rate in seconds per letter.
    """
    return RUNAWAY_FACTOR * pace * letters(sentence, language) + RUNAWAY_SECONDS


def join_sentences(sounds: Sequence[Tensor], rate: int) -> Tensor:
    """Concatenate the audio of several sentences, with a short pause between each two."""
    pause = torch.zeros(round(PAUSE_SECONDS * rate))
    return torch.cat([piece for sound in sounds for piece in (pause, sound)][1:])


def stretch(audio: Tensor, rate: int, speed: float) -> Tensor:
    """Change the speed of audio without changing its pitch, by WSOLA (Verhelst and Roelands, 1993).

    Each short window of audio is taken from near its place in time, at the position that best continues the previous
    window. A phase vocoder would add an echo.
    """
    if speed == 1 or not len(audio):
        return audio
    hop = round(_HOP_SECONDS * rate)
    length = round(len(audio) / speed)
    size = 2 * hop
    search_radius = hop // 2
    grains = length // hop + 2
    padded = F.pad(audio, (hop + search_radius, math.ceil(2 * hop * speed) + 3 * size))
    result = torch.zeros((grains + 1) * hop)
    fade = torch.hann_window(size)
    start = search_radius
    for grain in range(grains):
        if grain:
            first = round(grain * hop * speed)
            candidates = padded[first : first + size + 2 * search_radius].unfold(0, size, 1)
            similarity = candidates @ padded[start + hop : start + hop + size] / candidates.norm(dim=1).clamp(min=1e-6)
            start = first + int(similarity.argmax())
        result[grain * hop : grain * hop + size] += fade * padded[start : start + size]
    return result[hop : hop + length]


def stretch_unfinished(audio: Tensor, rate: int, speed: float) -> Tensor:
    """Stretch the start of some audio, and return the samples that do not depend on how it goes on."""
    unsettled = 0 if speed == 1 else math.ceil(_HOP_SECONDS * rate * (2 + 4 / speed))
    stretched = stretch(audio, rate, speed)
    return stretched[: max(0, len(stretched) - unsettled)]
