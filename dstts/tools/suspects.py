"""Implement `dstts suspects`, which uses a run's aligner to find training clips with wrong transcripts."""

from pathlib import Path

from dstts.api.registry import family_named
from dstts.console import Console
from dstts.errors import UserError
from dstts.evaluation.records import Ranking
from dstts.evaluation.suspects import align_clip, rank
from dstts.run.data import read_data
from dstts.storage.checkpoint import Step, find_checkpoint


def rank_run(run: Path, step: Step, most: int | None) -> Ranking:
    """Rank all clips now in a run's training set by how poorly they align with their transcripts."""
    console = Console(visible=True)
    checkpoint, damage = find_checkpoint(run, step)
    for problem in damage:
        console.warn(problem)
    # The run's folder may have moved since the checkpoint was saved.
    config = checkpoint.config.model_copy(update={"run_dir": checkpoint.folder.parent})
    aligner = family_named(config.family).aligner(checkpoint)
    if aligner is None:
        raise UserError(f"{checkpoint.folder} has no aligner. XTTS and StyleTTS2 train one unless `freeze` lists it.")
    clips = read_data(config, checkpoint, console)[1].training
    mismatches = {}
    with console.progress("aligning", len(clips)) as bar:
        for index, clip in enumerate(clips):
            mismatches[index] = align_clip(aligner, clip).mismatch
            bar.advance(1)
    return rank(clips, mismatches, checkpoint.manifest.position.step, most)
