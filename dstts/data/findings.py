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
    findings = []

    def add(kind: str, hit: NDArray[np.bool_], values: NDArray[Any] | Clips) -> None:
        if hit.any():
            summary = f"{np.count_nonzero(hit)} clip(s) {_KINDS[kind][0].format(rate=rate)}."
            chosen = values.select(hit) if isinstance(values, Clips) else values[hit]
            findings.append(Finding(kind, summary, clips.select(hit), chosen))

    clipped, silent, pauses, rates, letters = map(clips.column, ("clipped", "silent", "pause", "rate", "letters"))
    add("clipping", clipped > MOST_CLIPPED, clipped)
    add("silence", (silent > MOST_SILENT) | (pauses >= LONGEST_PAUSE), silent)
    add("low_rate", rates < rate, rates)
    first = _first_with_the_same_audio(clips)
    add("duplicate", first != np.arange(len(clips), dtype=np.uint32), clips.select(first))
    speech = np.maximum(clips.seconds().astype(np.float32) - pauses, 0.1)
    add("speaking_rate", _odd_pace(clips, letters, speech) & (silent < 1), letters / speech)
    return findings


def _first_with_the_same_audio(clips: Clips) -> NDArray[np.uint32]:
    hashes = clips.column("digest").view(np.uint64)[::2].copy()
    order = np.argsort(hashes, kind="stable").astype(np.uint32)
    hashes.sort()
    starts = np.arange(len(order), dtype=np.uint32)
    starts[1:][hashes[1:] == hashes[:-1]] = 0
    first = np.empty_like(order)
    first[order] = order[np.maximum.accumulate(starts, out=starts)]
    return first


def _odd_pace(clips: Clips, letters: NDArray[Any], seconds: NDArray[Any]) -> NDArray[np.bool_]:
    """Beyond what anyone speaks, or over twice or under half of what is usual in the clip's language."""
    slowest, fastest = np.full(len(clips), SLOWEST, np.float32), np.full(len(clips), FASTEST, np.float32)
    names, languages = clips.groups("language")
    for language in range(len(names)):
        own = languages == language
        if np.count_nonzero(own) >= _FEWEST_FOR_A_MEDIAN:
            usual = float(np.median(letters[own] / seconds[own]))
            slowest[own] = max(SLOWEST, min(usual, FASTEST / 2) / 2)
            fastest[own] = min(FASTEST, 2 * max(usual, SLOWEST))
    return (letters < slowest * seconds - _SPARE_LETTERS) | (letters > fastest * seconds + _SPARE_LETTERS)
