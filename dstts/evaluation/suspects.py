"""Ranking the training clips by how little the aligner believes that they say their transcripts."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Literal

from dstts.checkpoint import find_checkpoint
from dstts.config.schema import Config
from dstts.data.clips import Clip
from dstts.errors import UserError
from dstts.evaluation.media import make_media
from dstts.evaluation.records import Media, Ranking, Suspect
from dstts.families import Listener, family_named
from dstts.intake import read_data
from dstts.speech.aligner import Alignment
from dstts.train.console import Console

SHOWN = 12  # of a run's ranking, with their sound


def sample(clips: int, most: int) -> list[int]:
    """The same at every evaluation."""
    return sorted(random.Random(0).sample(range(clips), min(clips, most)))


def listen_to(listener: Listener, clip: Clip) -> Alignment:
    return listener(clip.text, clip.language, clip.audio.read(clip.audio.rate), clip.audio.rate)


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


def illustrate(ranking: Ranking, clips: Sequence[Clip], listener: Listener) -> dict[str, Media]:
    def media(clip: Clip) -> Media:
        return make_media(clip.audio.read(clip.audio.rate), clip.audio.rate, listen_to(listener, clip).attention)

    return {suspect.key: media(clips[int(suspect.key)]) for suspect in ranking.clips}


def rank_run(run: Path, step: int | Literal["best"] | None, most: int | None) -> Ranking:
    """All training clips, as the dataset stands now."""
    console, (checkpoint, damage) = Console(visible=True), find_checkpoint(run, step)
    for problem in damage:
        console.warn(problem)
    # The run may have been moved since.
    config = Config.model_validate(checkpoint.manifest.config | {"run_dir": checkpoint.folder.parent})
    if (listener := family_named(config.family).listener(checkpoint)) is None:
        raise UserError(f"{checkpoint.folder} has no aligner. XTTS and StyleTTS2 train one unless `freeze` lists it.")
    clips, mismatches = read_data(config, checkpoint, console)[1].training, {}
    with console.progress("aligning", len(clips)) as bar:
        for index, clip in enumerate(clips):
            mismatches[index] = listen_to(listener, clip).mismatch
            bar.advance(1)
    return rank(clips, mismatches, checkpoint.manifest.position.step, most)
