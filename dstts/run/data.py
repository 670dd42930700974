"""Reading and checking a run's data, before any model is built."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from dstts import files
from dstts.api.family import Assets, Preparation
from dstts.api.registry import family_named
from dstts.config.data import Data
from dstts.config.relocation import Relocation
from dstts.config.schema import Config
from dstts.console import Console
from dstts.data.cache import cache_root
from dstts.data.clips import Clips, Rejected
from dstts.data.corpus import Corpus
from dstts.data.dataset import Dataset, Listings, make_dataset, read_listings, unnamed_speakers
from dstts.data.report import Report, examine, minutes_lost, reading_of
from dstts.errors import UserError
from dstts.run.lexicon import lexicon_changes, read_lexicon, require_no_phonemes
from dstts.storage.checkpoint import Checkpoint
from dstts.text.lexicon import STORED


def read_data(
    config: Config, checkpoint: Checkpoint | None, console: Console | None = None
) -> tuple[Assets, Dataset, Corpus]:
    listings = _read(config, checkpoint, console).require_enough(config.data.max_rejected)
    prepared, listings = _fit_to_model(config, checkpoint, listings)
    dataset = replace(make_dataset(listings, config.data), unnamed=tuple(_unnamed(config, checkpoint)))
    findings = examine(dataset.clips, prepared.sample_rate)
    warnings = [*(note for listing in listings for note in listing.notes), *dataset.warnings]
    warnings += [f"{finding.summary} The first: {finding.example(0)}" for finding in findings]
    readings = [line for listing in listings for line in reading_of(listing)]
    return (
        prepared.assets,
        replace(dataset, readings=tuple(readings), warnings=(*warnings, *prepared.notes)),
        dataset.corpus(),
    )


def describe_data(config: Config, dataset: Dataset, console: Console, writer: bool) -> None:
    for line in dataset.readings:
        console.say(line)
    minutes = dataset.training.seconds().sum() / 60
    held_out = len(dataset.clips) - dataset.training_clips
    console.say(f"{dataset.training_clips} clips ({minutes:.1f} minutes) to train on, {held_out} held out")
    report = config.run_dir / "rejected.txt"
    if writer:
        files.remove(report)
    if rejected := dataset.rejected:
        lost = f"{len(rejected)} row(s) are left out ({minutes_lost(rejected):.1f} minutes)"
        console.warn(f"{lost}, all listed in {report}. {rejected[0]}")
        if writer:
            files.write_bytes(report, "".join(f"{row}\n" for row in rejected).encode(errors="replace"))
    for warning in (*config.notes, *dataset.warnings):
        console.warn(warning)


def report_data(config: Config, checkpoint: Checkpoint | None, console: Console) -> Report:
    """The same check in full. What would stop training is a warning here, so that every row can be listed."""
    read = _read(config, checkpoint, console)
    if not read.training_clips:
        return Report(list(read), read.training_clips, [])
    prepared, listings = _fit_to_model(config, checkpoint, read)
    warnings = [*config.notes, *prepared.notes]
    split = None
    try:
        dataset = make_dataset(listings, config.data)
        warnings += dataset.warnings
        split = dataset.training_clips, len(dataset.clips) - dataset.training_clips
    except UserError as error:
        warnings.append(f"training would not start: {str(error).splitlines()[0]}")
    clips = Clips.joined(listing.clips for listing in listings)
    unknown = _unknown_characters(read, listings, prepared)
    return Report(
        list(listings), clips, examine(clips, prepared.sample_rate), prepared.limits, unknown, warnings, split
    )


def _read(config: Config, checkpoint: Checkpoint | None, console: Console | None) -> Listings:
    progress = console.progress if console else None
    lexicon = read_lexicon(config, checkpoint if checkpoint and _resumes(config, checkpoint) else None)
    listings = read_listings(config.data, cache_root(config), progress, _unnamed(config, checkpoint))
    for listing in listings:
        listing.clips.use_lexicon(lexicon)
    return listings


def _unnamed(config: Config, checkpoint: Checkpoint | None) -> list[str]:
    """A nameless speaker stays who they were in this run, also when their dataset moves, or others come and go."""
    usual = unnamed_speakers(config.data)
    if checkpoint is None or not _resumes(config, checkpoint):
        return usual
    stored = checkpoint.manifest
    moved = Relocation.of_run(Path(stored.config["run_dir"]), config.run_dir)
    earlier = Data.model_validate(moved.apply(stored.config["data"]))
    names = dict(zip((each.path for each in earlier.sources), stored.unnamed or unnamed_speakers(earlier), strict=True))
    paths = [source.path for source in config.data.sources]
    gone = [path for path in names if path not in paths and not os.path.exists(path)]  # noqa: PTH110
    new = [path for path in paths if path not in names]
    if len(gone) == len(new):
        names |= {path: names[old] for path, old in zip(new, gone, strict=True)}
    return [names.get(path, name) for path, name in zip(paths, usual, strict=True)]


def _resumes(config: Config, checkpoint: Checkpoint) -> bool:
    """The checkpoint is this run's, or that of `start_from`."""
    return checkpoint.folder.parent == config.run_dir


def _fit_to_model(config: Config, checkpoint: Checkpoint | None, listings: Listings) -> tuple[Preparation, Listings]:
    stored, resuming = (checkpoint.assets(), _resumes(config, checkpoint)) if checkpoint else ({}, False)
    stored.pop(STORED, None)  # The lexicon is the config's, and no family's business.
    clips = listings.training_clips
    prepared = family_named(config.family).prepare(config, clips, stored, resuming)
    if not prepared.reads_phonemes:
        require_no_phonemes(Clips.joined(listing.clips for listing in listings))
    notes = [*prepared.notes, *lexicon_changes(clips.lexicon, checkpoint if resuming else None)]
    prepared = replace(prepared, assets={**prepared.assets, **clips.lexicon.as_files()}, notes=notes)
    return prepared, listings.without(prepared.rejection_reason)


def _unknown_characters(read: Listings, kept: Listings, prepared: Preparation) -> dict[str, list[Rejected]]:
    """Only the clips that the model refused can have any."""
    rows = defaultdict(list)
    for before, after in zip(read, kept, strict=True):
        refused = before.clips.apart_from(after.clips)
        for index, clip in enumerate(refused):
            for character in prepared.unknown_characters(clip):
                rows[character].append(refused.rejection(index, ""))
    return dict(sorted(rows.items(), key=lambda item: -len(item[1])))
