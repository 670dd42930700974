"""Find the speakers of a dataset and the reference audio from which a model takes their voices."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from dstts.audio.files import AudioFile
from dstts.data.clips import Clip
from dstts.data.measures import MIN_PEAK_TO_PEAK
from dstts.errors import UserError
from dstts.text.inline import as_written

MOST_VOICES = 100
SECONDS_PER_VOICE = 15


class Survey:
    """Collect the languages, speakers and longest text of the clips that a model can use, in a single pass.

    Only indices are kept, since there may be millions of clips.
    """

    def __init__(self, clips: Sequence[Clip], rejection_reason: Callable[[Clip], str | None]) -> None:
        self._clips = clips
        self.usable = array("q")
        self.longest_text = 0
        self.languages: dict[str, None] = {}  # in the order of their first clips
        self._seconds: dict[str, float] = defaultdict(float)  # by speaker
        self._first_clips: dict[str, list[int]] = defaultdict(list)  # each speaker's first clips
        for index, clip in enumerate(clips):
            if rejection_reason(clip):
                continue
            self.usable.append(index)
            self.longest_text = max(self.longest_text, len(as_written(clip.text)))
            self.languages[clip.language] = None
            if self._seconds[clip.speaker] < SECONDS_PER_VOICE:
                self._first_clips[clip.speaker].append(index)
            self._seconds[clip.speaker] += clip.audio.seconds
        if not self.usable:
            first = clips[0]
            raise UserError(f"no clip of {first.source} fits the model. Line {first.line}: {rejection_reason(first)}")

    def first_clips(self, most: int | None = None) -> dict[str, list[Clip]]:
        """Return about 15 seconds of each speaker's first clips, for the `most` speakers who have the most audio."""
        speakers = sorted(self._seconds, key=lambda name: -self._seconds[name])[:most]
        return {speaker: [self._clips[index] for index in self._first_clips[speaker]] for speaker in speakers}


def reference_audio(recording: AudioFile, rate: int, seconds: float) -> Tensor:
    """Return the first `seconds` of a reference recording at the sample rate `rate`, or raise an error if silent."""
    audio = replace(recording, frames=min(recording.frames, math.ceil(seconds * recording.rate))).read(rate)
    if not len(audio) or audio.max() - audio.min() < MIN_PEAK_TO_PEAK:
        subject = f"its first {seconds:g} s are" if recording.seconds > seconds else "it is"
        raise UserError(f"no voice can be taken from {recording.path}: {subject} silent.")
    return audio
