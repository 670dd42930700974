"""All that the trainer knows of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Corpus:
    """The training clips come first, then the held-out ones."""

    seconds: Sequence[float]
    keys: Sequence[bytes]  # 16 bytes that name each clip's audio in the feature cache
    training_clips: int
    fingerprint: str  # of the training clips, apart from their samples
    mix: Sequence[tuple[int, float]] = ()  # the training clips as weighted runs: (how many, weight)
    audio: str = ""  # the fingerprint of the training clips' samples
    held_out: str = ""  # and that of the other clips
