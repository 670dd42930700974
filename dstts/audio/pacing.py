"""How long a sentence may take, and the pauses between sentences."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dstts.text.sentences import spoken_words

PAUSE_SECONDS = 0.15
SLOWEST_PACE = 0.3  # seconds a letter
# A take that outlasts its text by this much is a runaway, and is cut off.
RUNAWAY_FACTOR, RUNAWAY_SECONDS = 2.0, 1.5


def letters(text: str, language: str) -> int:
    return sum(map(len, spoken_words(text, language)))


def most_seconds(sentence: str, language: str, pace: float = SLOWEST_PACE) -> float:
    return RUNAWAY_FACTOR * pace * letters(sentence, language) + RUNAWAY_SECONDS


def join_sentences(sounds: Sequence[Tensor], rate: int) -> Tensor:
    pause = torch.zeros(round(PAUSE_SECONDS * rate))
    return torch.cat([piece for sound in sounds for piece in (pause, sound)][1:])
