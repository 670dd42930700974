"""Ranking the training clips by how little the aligner believes that they say their transcripts."""

import random
from collections.abc import Mapping, Sequence
from statistics import median

from dstts.api.family import Align, Alignment
from dstts.data.clips import Clip
from dstts.evaluation.records import Media, Ranking, Suspect, make_media

SHOWN = 12  # of a run's ranking, with their sound


def choose_clips(clips: int, most: int) -> list[int]:
    """The same at every evaluation."""
    return sorted(random.Random(0).sample(range(clips), min(clips, most)))


def align_clip(aligner: Align, clip: Clip) -> Alignment:
    return aligner(clip.text, clip.language, clip.audio.read(clip.audio.rate), clip.audio.rate)


def rank(clips: Sequence[Clip], mismatches: Mapping[int, float], step: int, most: int | None) -> Ranking:
    indices = sorted(mismatches, key=lambda index: (-mismatches[index], index))[:most]
    suspects = [
        Suspect(
            key=str(index),
            audio=clip.name,
            source=str(clip.source),
            line=clip.line,
            text=clip.transcript,
            speaker=clip.speaker,
            mismatch=mismatches[index],
        )
        for index, clip in zip(indices, map(clips.__getitem__, indices), strict=True)
    ]
    middle = median(mismatches.values())
    return Ranking(step=step, ranked=len(mismatches), training_clips=len(clips), median=middle, clips=suspects)


def illustrate(ranking: Ranking, clips: Sequence[Clip], aligner: Align) -> dict[str, Media]:
    def media(clip: Clip) -> Media:
        return make_media(clip.audio.read(clip.audio.rate), clip.audio.rate, align_clip(aligner, clip).attention)

    return {suspect.key: media(clips[int(suspect.key)]) for suspect in ranking.clips}
