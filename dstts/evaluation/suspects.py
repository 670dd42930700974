"""Rank training clips by how poorly their audio aligns with their transcripts, to find wrong transcripts."""

import random
from collections.abc import Mapping, Sequence
from statistics import median

from dstts.api import Align, Alignment, Clip
from dstts.evaluation.records import Media, Ranking, Suspect, make_media

SHOWN = 12  # A run's report shows this many of the worst clips, with their audio.


def choose_clips(clips: int, limit: int) -> list[int]:
    """Choose the indices of up to `limit` clips at random, and always the same ones, so that rankings compare."""
    return sorted(random.Random(0).sample(range(clips), min(clips, limit)))


def align_clip(aligner: Align, clip: Clip) -> Alignment:
    return aligner(clip.text, clip.language, clip.audio.read(clip.audio.rate), clip.audio.rate)


def rank(clips: Sequence[Clip], mismatches: Mapping[int, float], step: int, limit: int | None) -> Ranking:
    """Sort clips by their mismatch between audio and transcript, worst first, and keep the first `limit`."""
    indices = sorted(mismatches, key=lambda index: (-mismatches[index], index))[:limit]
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
    return Ranking(
        step=step, ranked=len(mismatches), training_clips=len(clips), median=median(mismatches.values()), clips=suspects
    )


def illustrate(ranking: Ranking, clips: Sequence[Clip], aligner: Align) -> dict[str, Media]:
    """Encode the audio of each ranked clip, and draw its spectrogram and its alignment."""

    def media(clip: Clip) -> Media:
        return make_media(clip.audio.read(clip.audio.rate), clip.audio.rate, align_clip(aligner, clip).attention)

    return {suspect.key: media(clips[int(suspect.key)]) for suspect in ranking.clips}
