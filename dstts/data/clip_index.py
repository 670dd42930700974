"""What batches need to know of all clips at once, as arrays, since there may be millions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from dstts.data.cache import KEY
from dstts.data.clips import Clip


def text_key(text: str, language: str) -> bytes:
    """Names a text in the cache."""
    return xxhash.xxh3_128_digest(f"{language}|{text}".encode())


class ClipIndex:
    def __init__(self, clips: Sequence[Clip], training_clips: int) -> None:
        numbers: dict[tuple[Path, str], int] = {}  # Two datasets may use one name for two people.
        self.text_keys, self._speakers = np.empty(len(clips), KEY), np.empty(len(clips), np.int32)
        for index, clip in enumerate(clips):
            self.text_keys[index] = text_key(clip.text, clip.language)
            self._speakers[index] = numbers.setdefault((clip.source, clip.speaker), len(numbers))
        training = self._speakers[:training_clips]
        self._by_speaker = training.argsort(kind="stable")
        self._starts = training[self._by_speaker].searchsorted(np.arange(len(numbers) + 1))

    def siblings(self, clip: int) -> NDArray[np.int64]:
        """The training clips of this clip's speaker, in order."""
        speaker = self._speakers[clip]
        return self._by_speaker[self._starts[speaker] : self._starts[speaker + 1]]
