"""Recognise a speaker whom the user has renamed since a checkpoint was saved."""

from collections import Counter

import numpy as np

from dstts.data.clips import Clips
from dstts.data.corpus import MARK, label_hash


def new_speaker_name(old_name: str, clips: Clips, earlier_marks: bytes) -> str | None:
    """Return the speaker who now has most of the clips that belonged to `old_name`, or None if those clips are gone."""
    marks = np.frombuffer(earlier_marks, MARK)
    earlier = set(zip(marks["audio"].tolist(), marks["label"].tolist(), strict=True))
    sounds = clips.column("digest").view("<u8")[::2].tolist()
    names, speakers = clips.groups("speaker")
    votes = Counter(
        names[speaker]
        for (_, _, text, _, language), sound, speaker in zip(clips.identities(), sounds, speakers, strict=True)
        if (sound, label_hash(text, old_name.encode(), language)) in earlier
    )
    return max(votes, key=votes.__getitem__, default=None)
