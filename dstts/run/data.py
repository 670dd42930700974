"""Read and check a run's datasets and pronunciation lexicon, before any model is built."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from dstts import files
from dstts.api import Assets, Config, Preparation
from dstts.api.registry import family_named
from dstts.config.data import Data
from dstts.config.relocation import Relocation
from dstts.console import Console
from dstts.data.cache import cache_root
from dstts.data.clips import Clips, Rejected, position
from dstts.data.corpus import Corpus
from dstts.data.dataset import Dataset, Listings, make_dataset, read_listings, unnamed_speakers
from dstts.data.report import Report, describe_dataset, examine, minutes_lost
from dstts.errors import ConfigError, UserError, short_list
from dstts.storage.checkpoint import ASSETS, Checkpoint
from dstts.text.lexicon import STORED, Lexicon
from dstts.text.pronunciations import for_model


def read_data(
    config: Config, checkpoint: Checkpoint | None, console: Console | None = None
) -> tuple[Assets, Dataset, Corpus]:
    """Read a run's datasets, drop the clips that the model cannot use, and split off the validation clips."""
    listings = _read_listings(config, checkpoint, console).require_enough(config.data.max_rejected)
    prepared, listings = _prepare(config, checkpoint, listings)
    dataset = replace(make_dataset(listings, config.data), unnamed=tuple(_default_speakers(config, checkpoint)))
    findings = examine(dataset.clips, prepared.sample_rate)
    warnings = [*(note for listing in listings for note in listing.notes), *dataset.warnings]
    warnings += [f"{finding.summary} The first: {finding.example(0)}" for finding in findings]
    readings = [line for listing in listings for line in describe_dataset(listing)]
    return (
        prepared.assets,
        replace(dataset, readings=tuple(readings), warnings=(*warnings, *prepared.notes)),
        dataset.corpus(),
    )


def describe_data(config: Config, dataset: Dataset, console: Console, writer: bool) -> None:
    """Print a summary of the dataset with its warnings, and list the rejected rows in the run's rejected.txt."""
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
    """Return the full report on a run's datasets for `dstts check`.

    A problem that would stop training is only a warning here, so that every bad row can be listed.
    """
    read = _read_listings(config, checkpoint, console)
    if not read.training_clips:
        return Report(list(read), read.training_clips, [])
    prepared, listings = _prepare(config, checkpoint, read)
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


def _read_listings(config: Config, checkpoint: Checkpoint | None, console: Console | None) -> Listings:
    lexicon = _read_lexicon(config, checkpoint if _resumes(config, checkpoint) else None)
    listings = read_listings(
        config.data, cache_root(config), console.progress if console else None, _default_speakers(config, checkpoint)
    )
    for listing in listings:
        listing.clips.use_lexicon(lexicon)
    return listings


def _default_speakers(config: Config, checkpoint: Checkpoint | None) -> list[str]:
    """Return, for each dataset, the speaker name for its rows that name no speaker.

    A resumed run keeps its earlier names, even if a dataset has moved or other datasets were added or removed.
    """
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


def _resumes(config: Config, checkpoint: Checkpoint | None) -> bool:
    """Tell whether a checkpoint belongs to this run, and not to the run that `start_from` names."""
    return checkpoint is not None and checkpoint.folder.parent == config.run_dir


def _prepare(config: Config, checkpoint: Checkpoint | None, listings: Listings) -> tuple[Preparation, Listings]:
    """Call the family's `prepare`, and return its result with the listings minus the clips that it rejects."""
    stored = checkpoint.assets() if checkpoint else {}
    resuming = _resumes(config, checkpoint)
    stored.pop(STORED, None)  # The lexicon comes from the config, so the family does not get the stored one.
    clips = listings.training_clips
    prepared = family_named(config.family).prepare(config, clips, stored, resuming)
    if not prepared.reads_phonemes:
        _require_no_phonemes(Clips.joined(listing.clips for listing in listings))
    notes = [*prepared.notes, *_lexicon_changes(clips.lexicon, checkpoint if resuming else None)]
    prepared = replace(prepared, assets={**prepared.assets, **clips.lexicon.as_files()}, notes=notes)
    return prepared, listings.without(prepared.rejection_reason)


def _unknown_characters(read: Listings, accepted: Listings, prepared: Preparation) -> dict[str, list[Rejected]]:
    """Return the rejected rows for each character that the tokenizer lacks, most frequent character first."""
    rows = defaultdict(list)
    for before, after in zip(read, accepted, strict=True):
        refused = before.clips.apart_from(after.clips)
        for index, clip in enumerate(refused):
            for character in prepared.unknown_characters(clip):
                rows[character].append(refused.rejection(index, ""))
    return dict(sorted(rows.items(), key=lambda item: -len(item[1])))


def _read_lexicon(config: Config, resumed: Checkpoint | None) -> Lexicon:
    """Read `data.lexicon`. If the file is gone, the error points to the checkpoint's copy."""
    try:
        return Lexicon.of(config.data.lexicon)
    except UserError as error:
        copy = resumed and resumed.folder / ASSETS / STORED
        remedy = f" The checkpoint has a copy: {copy}." if copy and copy.exists() else ""
        raise ConfigError(("data", "lexicon"), f"{error}{remedy}") from error


def _require_no_phonemes(clips: Clips) -> None:
    """Raise an error if a transcript has `[word](/phonemes/)` markup, for a model that cannot read phonemes.

    Dropping those clips instead would lose exactly the words that the user wants the model to learn.
    """
    for index, (_, _, text, _, _) in enumerate(clips.identities()):  # Making millions of `Clip`s takes seconds.
        if b"](" not in text:
            continue
        try:
            for_model(text.decode(errors="replace"), reads_phonemes=False)
        except UserError as error:
            clip = clips[index]
            raise UserError(f"{position(clip.source, clip.line, clip.name)}: {error}") from error


def _lexicon_changes(lexicon: Lexicon, resumed: Checkpoint | None) -> list[str]:
    """Return a warning if the lexicon differs from the one in the resumed checkpoint.

    The trainer reports separately which clips this affects.
    """
    if resumed is None:
        return []
    earlier = Lexicon.stored_in(resumed.assets())
    words = sorted({word for word, _ in earlier.entries.items() ^ lexicon.entries.items()})
    change = f"the lexicon has changed since step {resumed.manifest.position.step}, for {short_list(words)}."
    return [f"{change} Only later checkpoints get the new one."] if words else []
