"""Summarise a dataset for the trainer, and find out how it has changed since a checkpoint was saved."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash
from numpy.typing import NDArray

from dstts.errors import short_list

# Hashes of a clip's name, of its samples, and of its text with its speaker and language.
MARK = np.dtype([("name", "<u8"), ("audio", "<u8"), ("label", "<u8")])
_MAX_EXAMPLES = 3  # A message names this many clips for each kind of change.


def label_hash(text: bytes, speaker: bytes, language: bytes) -> int:
    return xxhash.xxh3_64_intdigest(b"|".join((text, speaker, language)))


@dataclass(frozen=True)
class Corpus:
    """Hold what the trainer needs to know about a dataset: the clips' durations, cache keys and fingerprints.

    The training clips come first, and the validation clips follow them.
    """

    seconds: Sequence[float]
    keys: Sequence[bytes]  # 16 bytes that name each clip's audio in the feature cache
    training_clips: int
    fingerprint: str  # a hash of the training clips' names, lengths and labels
    mix: Sequence[tuple[int, float]] = ()  # each weighted dataset's number of training clips and its weight
    audio: str = ""  # the fingerprint of the training clips' samples
    held_out: str = ""  # the fingerprint of the validation clips
    marks: bytes = b""  # a `MARK` for each training clip
    unnamed: Sequence[str] = ()  # for each dataset, the speaker of the rows that name none


class Revision:
    """Work out which training clips were added, edited or removed since a checkpoint stored their hashes.

    A clip is recognised by its audio samples, or else by its name.
    """

    def __init__(self, earlier_marks: bytes, corpus: Corpus) -> None:
        before = np.frombuffer(earlier_marks, MARK)
        now = np.frombuffer(corpus.marks, MARK)

        def was_there(*fields: str) -> NDArray[np.bool_]:
            return np.isin(*(np.bitwise_xor.reduce([marks[field] for field in fields]) for marks in (now, before)))

        same_audio = was_there("audio")
        gone = before[~np.isin(before["audio"], now["audio"])]
        self._corrected = same_audio & ~was_there("audio", "label")
        self._edited = ~same_audio & np.isin(now["name"], gone["name"])
        self._added = ~same_audio & ~self._edited
        self._removed = np.count_nonzero(~np.isin(gone["name"], now["name"][self._edited]))
        self.is_unrelated = not (same_audio | was_there("name", "label")).any()
        held_out = np.frombuffer(b"".join(key[:8] for key in corpus.keys[corpus.training_clips :]), "<u8")
        self.trained_but_held_out = np.count_nonzero(np.isin(held_out, before["audio"]))

    def described(self, clip_name: Callable[[int], str]) -> Iterator[str]:
        """Yield a sentence for each kind of change to the training clips, with a few clips as examples."""
        kinds = {
            "have another transcript, speaker or language": self._corrected,
            "have other audio under the same names": self._edited,
            "are new": self._added,
        }
        for kind, chosen in kinds.items():
            clips = np.flatnonzero(chosen)
            if len(clips):
                names = [*map(clip_name, clips[:_MAX_EXAMPLES].tolist()), *[""] * (len(clips) - _MAX_EXAMPLES)]
                yield f"{len(clips)} training clip(s) {kind}: {short_list(names, _MAX_EXAMPLES)}"
        if self._removed:
            yield f"{self._removed} clip(s) are no longer trained on"
