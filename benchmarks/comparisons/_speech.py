"""Time the speech of autoregressive models whose weights have not learnt to stop."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

from dstts import Speech

SUBJECTS = ("The old ferry", "My sister", "A small brown dog", "Nobody in the village")
ENDINGS = (
    "left at noon and did not come back for a week.",
    "waited by the gate until the lamps were lit.",
    "came home just before the rain began to fall.",
    "stopped at the bridge to look at the water.",
)
TEXTS = [f"{subject} {ending}" for subject in SUBJECTS for ending in ENDINGS]
SECONDS = 4.0  # A person takes about this long to say one of the texts.


@contextmanager
def stopping_after(seconds: float) -> Iterator[None]:
    """Cut every sentence off after so many seconds."""
    with (
        patch("dstts.synthesis.narration.most_seconds", lambda text, language: seconds),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield


def audio_per_second(speak: Callable[[], Iterable[Speech]]) -> float:
    """Return how many seconds of audio a call generates in a second."""
    started = time.perf_counter()
    with stopping_after(SECONDS):
        seconds = sum(len(speech.audio) / speech.sample_rate for speech in speak())
    return seconds / (time.perf_counter() - started)
