"""Ranking the training clips by how little the aligner believes that they say their transcripts."""

import random
from collections.abc import Mapping, Sequence
from statistics import median

from dstts.api.family import Align, Alignment
from dstts.data.clips import Clip
from dstts.evaluation.media import make_media
from dstts.evaluation.records import Media, Ranking, Suspect

SHOWN = 12  # of a run's ranking, with their sound


def sample(clips: int, most: int) -> list[int]:
    """The same at every evaluation."""
    return sorted(random.Random(0).sample(range(clips), min(clips, most)))


def listen_to(aligner: Align, clip: Clip) -> Alignment:
    return aligner(clip.text, clip.language, clip.audio.read(clip.audio.rate), clip.audio.rate)


def rank(clips: Sequence[Clip], mismatches: Mapping[int, float], step: int, most: int | None) -> Ranking:
    worst = sorted(mismatches, key=lambda index: (-mismatches[index], index))[:most]
    suspects = [
        Suspect(
            key=str(index),
            audio=clip.name,
            source=str(clip.source),
            line=clip.line,
            text=clip.text,
            speaker=clip.speaker,
            mismatch=mismatches[index],
        )
        for index, clip in zip(worst, map(clips.__getitem__, worst), strict=True)
    ]
    middle = median(mismatches.values())
    return Ranking(step=step, ranked=len(mismatches), training_clips=len(clips), median=middle, clips=suspects)


def illustrate(ranking: Ranking, clips: Sequence[Clip], aligner: Align) -> dict[str, Media]:
    def media(clip: Clip) -> Media:
        return make_media(clip.audio.read(clip.audio.rate), clip.audio.rate, listen_to(aligner, clip).attention)

    return {suspect.key: media(clips[int(suspect.key)]) for suspect in ranking.clips}
