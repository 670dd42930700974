"""All that the trainer knows of a dataset, and how that differs from what a checkpoint has known."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash
from numpy.typing import NDArray

from dstts.errors import some

# Hashes of a clip's name, of its samples, and of its text with its speaker and language.
MARK = np.dtype([("name", "<u8"), ("audio", "<u8"), ("label", "<u8")])
_NAMED = 3  # clips, of each kind of change


def label_hash(text: bytes, speaker: bytes, language: bytes) -> int:
    return xxhash.xxh3_64_intdigest(b"|".join((text, speaker, language)))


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
    marks: bytes = b""  # a `MARK` for each training clip
    unnamed: Sequence[str] = ()  # for each dataset, the speaker of the rows that name none


class Revision:
    """What has become of the training clips that had these marks. A clip is known by its samples, or else its name."""

    def __init__(self, earlier_marks: bytes, corpus: Corpus) -> None:
        before = np.frombuffer(earlier_marks, MARK)
        now = np.frombuffer(corpus.marks, MARK)

        def was_there(*fields: str) -> NDArray[np.bool_]:
            return np.isin(*(np.bitwise_xor.reduce([marks[field] for field in fields]) for marks in (now, before)))

        kept = was_there("audio")
        gone = before[~np.isin(before["audio"], now["audio"])]
        self._corrected = kept & ~was_there("audio", "label")
        self._edited = ~kept & np.isin(now["name"], gone["name"])
        self._added = ~kept & ~self._edited
        self._removed = np.count_nonzero(~np.isin(gone["name"], now["name"][self._edited]))
        self.is_unrelated = not (kept | was_there("name", "label")).any()
        held_out = np.frombuffer(b"".join(key[:8] for key in corpus.keys[corpus.training_clips :]), "<u8")
        self.trained_but_held_out = np.count_nonzero(np.isin(held_out, before["audio"]))

    def described(self, clip_name: Callable[[int], str]) -> Iterator[str]:
        kinds = {
            "have another transcript, speaker or language": self._corrected,
            "have other audio under the same names": self._edited,
            "are new": self._added,
        }
        for kind, chosen in kinds.items():
            clips = np.flatnonzero(chosen)
            if len(clips):
                names = [*map(clip_name, clips[:_NAMED].tolist()), *[""] * (len(clips) - _NAMED)]
                yield f"{len(clips)} training clip(s) {kind}: {some(names, _NAMED)}"
        if self._removed:
            yield f"{self._removed} clip(s) are no longer trained on"
