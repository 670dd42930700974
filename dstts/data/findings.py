"""Clips that can be trained on, but that a person should listen to first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dstts.data.clips import Rejected, position
from dstts.data.table import Clips

USUAL_RATE = 22_050
MOST_CLIPPED = 0.001
MOST_SILENT = 0.6
LONGEST_PAUSE = 2.0
SLOWEST, FASTEST = 3, 30  # characters a second
_FEWEST_FOR_A_MEDIAN = 8
_SPARE_LETTERS = 5  # Very short clips vary more.

# By kind: what the clips are, and how one clip's value reads.
_KINDS = {
    "clipping": ("are clipped", "{:.1%} of its samples are at full scale"),
    "silence": ("are mostly silent or have a long pause", "{:.0%} of it is silent"),
    "low_rate": ("have a sample rate below {rate} Hz, and will sound dull", "{:.0f} Hz"),
    "duplicate": ("repeat the audio of an earlier row", "the same as {}"),
    "speaking_rate": ("have a speaking rate that suggests a wrong transcript", "{:.1f} characters a second"),
}


@dataclass(frozen=True)
class Finding:
    kind: str
    summary: str
    clips: Clips
    values: NDArray[Any] | Clips  # for duplicates, the earlier clips

    def example(self, index: int) -> Rejected:
        if isinstance(self.values, Clips):
            earlier = self.values.rejection(index, "")
            same_list = earlier.source == self.clips.rejection(index, "").source
            value = earlier.audio if same_list else position(earlier.source, earlier.line, earlier.audio)
        else:
            value = self.values[index]
        return self.clips.rejection(index, _KINDS[self.kind][1].format(value) + ".")


def examine(clips: Clips, rate: int = USUAL_RATE) -> list[Finding]:
    """`rate` is the model's."""
    clipped, silent, rates = clips.column("clipped"), clips.column("silent"), clips.column("rate")
    pauses, letters = clips.column("pause"), clips.column("letters")
    speech = np.maximum(clips.seconds() - pauses, 0.1)
    _, first, inverse = np.unique(clips.column("digest").view("S16"), return_index=True, return_inverse=True)
    tests: dict[str, tuple[NDArray[np.bool_], NDArray[Any]]] = {
        "clipping": (clipped > MOST_CLIPPED, clipped),
        "silence": ((silent > MOST_SILENT) | (pauses >= LONGEST_PAUSE), silent),
        "low_rate": (rates < rate, rates),
        "duplicate": (first[inverse] != np.arange(len(clips)), first[inverse]),
        "speaking_rate": (_odd_pace(clips, letters, speech) & (silent < 1), letters / speech),
    }
    return [
        Finding(
            kind,
            f"{np.count_nonzero(hit)} clip(s) {_KINDS[kind][0].format(rate=rate)}.",
            clips.select(hit),
            clips.select(values[hit]) if kind == "duplicate" else values[hit],
        )
        for kind, (hit, values) in tests.items()
        if hit.any()
    ]


def _odd_pace(clips: Clips, letters: NDArray[Any], seconds: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Beyond what anyone speaks, or over twice or under half of what is usual in the clip's language."""
    slowest, fastest = np.full(len(clips), float(SLOWEST)), np.full(len(clips), float(FASTEST))
    names, languages = clips.groups("language")
    for language in range(len(names)):
        if np.count_nonzero(own := languages == language) >= _FEWEST_FOR_A_MEDIAN:
            usual = float(np.median(letters[own] / seconds[own]))
            slowest[own], fastest[own] = (
                max(SLOWEST, min(usual, FASTEST / 2) / 2),
                min(FASTEST, 2 * max(usual, SLOWEST)),
            )
    return (letters < slowest * seconds - _SPARE_LETTERS) | (letters > fastest * seconds + _SPARE_LETTERS)
