"""Find the speakers of a dataset and the reference audio from which a model takes their voices.

Some of that audio is stored among a run's assets, so that a checkpoint can be exported without its dataset.
"""

import json
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from safetensors.torch import load, save
from torch import Tensor

from dstts.audio.files import AudioFile
from dstts.data.clips import Clip
from dstts.data.measures import MIN_PEAK_TO_PEAK
from dstts.errors import UserError
from dstts.files import to_json
from dstts.text.inline import as_written

MAX_VOICES = 100
SECONDS_PER_VOICE = 15

METADATA_ASSET = "facts.json"  # This holds `speakers`, and whatever else a family needs to keep.
_RECORDINGS = "recordings.safetensors"  # This maps "SPEAKER/N" to 16-bit audio. SPEAKER is an index into `speakers`.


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
        """Return about 15 seconds of each speaker's first clips, optionally only for those with the most audio."""
        speakers = sorted(self._seconds, key=lambda name: -self._seconds[name])[:most]
        return {speaker: [self._clips[index] for index in self._first_clips[speaker]] for speaker in speakers}


def reference_audio(recording: AudioFile, rate: int, seconds: float) -> Tensor:
    """Return the first `seconds` of a reference recording at the sample rate `rate`, or raise an error if silent."""
    audio = replace(recording, frames=min(recording.frames, math.ceil(seconds * recording.rate))).read(rate)
    if not len(audio) or audio.max() - audio.min() < MIN_PEAK_TO_PEAK:
        subject = f"its first {seconds:g} s are" if recording.seconds > seconds else "it is"
        raise UserError(f"no voice can be taken from {recording.path}: {subject} silent.")
    return audio


def reference_assets(survey: Survey, rate: int, metadata: Mapping[str, Any]) -> dict[str, bytes]:
    """Build two files to store in checkpoints: a few recordings of the main speakers, and JSON with their names.

    The main speakers are those who have the most audio. The JSON also holds the given metadata.
    """
    by_speaker = survey.first_clips(MAX_VOICES)
    recordings = {
        f"{index}/{number}": (clip.audio.read(rate).clamp(-1, 1) * 32767).round().short()
        for index, clips in enumerate(by_speaker.values())
        for number, clip in enumerate(clips)
    }
    return {METADATA_ASSET: to_json({**metadata, "speakers": list(by_speaker)}), _RECORDINGS: save(recordings)}


def load_references(assets: Mapping[str, bytes]) -> dict[str, list[Tensor]]:
    """Return each speaker's reference recordings from the checkpoint files that `reference_assets` made."""
    speakers = json.loads(assets[METADATA_ASSET])["speakers"]
    stored = load(assets[_RECORDINGS])
    recordings: dict[str, list[Tensor]] = {speaker: [] for speaker in speakers}
    for index, number in sorted(tuple(map(int, key.split("/"))) for key in stored):
        recordings[speakers[index]].append(stored[f"{index}/{number}"] / 32767)
    return recordings
