"""What a family takes its voices from: a dataset's speakers, or a recording to imitate."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from dstts.audio.files import AudioFile
from dstts.data.clips import Clip
from dstts.data.measures import FAINTEST_SWING
from dstts.errors import UserError
from dstts.text.inline import as_written

MOST_VOICES = 100
SECONDS_PER_VOICE = 15


class Survey:
    """What one pass over the usable clips tells. It keeps no clip, since there may be millions."""

    def __init__(self, clips: Sequence[Clip], rejection_reason: Callable[[Clip], str | None]) -> None:
        self._clips = clips
        self.usable = array("q")
        self.longest_text = 0
        self.languages: dict[str, None] = {}  # in the order of their first clips
        self._seconds: dict[str, float] = defaultdict(float)  # by speaker
        self._first_clips: dict[str, list[int]] = defaultdict(list)  # by speaker, enough for a voice
        for index, clip in enumerate(clips):
            if not rejection_reason(clip):
                self._add(index, clip)
        if not self.usable:
            first = clips[0]
            raise UserError(f"no clip of {first.source} fits the model. Line {first.line}: {rejection_reason(first)}")

    def _add(self, index: int, clip: Clip) -> None:
        self.usable.append(index)
        self.longest_text = max(self.longest_text, len(as_written(clip.text)))
        self.languages[clip.language] = None
        if self._seconds[clip.speaker] < SECONDS_PER_VOICE:
            self._first_clips[clip.speaker].append(index)
        self._seconds[clip.speaker] += clip.audio.seconds

    def first_clips(self, most: int | None = None) -> dict[str, list[Clip]]:
        """Enough for a voice, of each speaker. Those with the most audio come first."""
        speakers = sorted(self._seconds, key=lambda name: -self._seconds[name])[:most]
        return {speaker: [self._clips[index] for index in self._first_clips[speaker]] for speaker in speakers}


def reference_audio(recording: AudioFile, rate: int, seconds: float) -> Tensor:
    """As much of a recording to imitate as the model listens to."""
    audio = replace(recording, frames=min(recording.frames, math.ceil(seconds * recording.rate))).read(rate)
    if not len(audio) or audio.max() - audio.min() < FAINTEST_SWING:
        heard = f"its first {seconds:g} s are" if recording.seconds > seconds else "it is"
        raise UserError(f"no voice can be taken from {recording.path}: {heard} silent.")
    return audio
