"""Change the dataset through a write-ahead journal, so that killing `tune` neither loses nor repeats a change.

An empty draft of each CSV file of transcripts is created before the journal is saved. Later the new content is written
to the draft, which is renamed over the old file. A draft therefore exists exactly as long as its CSV file lacks the
journal's changes, whatever the user does to that file in between.
"""

import uuid
from pathlib import Path

from dstts import files
from dstts.console import Console
from dstts.tools.segment.dataset import LIST
from dstts.tools.segment.pieces import CLIPS
from dstts.tools.tune.csv_list import CsvList
from dstts.tools.tune.state import LEFT_OUT_LIST, Cells, Change, Journal, State


def begin(state: State, journal: Journal) -> None:
    """Save the state together with the journal of changes that `finish` will apply to the dataset."""
    state.work.mkdir(exist_ok=True)
    for name in {LIST, *(change.list_name for change in journal.changes)}:
        (state.work / name).touch()
    files.sync(state.work)
    state.journal = journal
    state.save()


def finish(state: State, console: Console, create_list: bool) -> None:
    """Apply the saved journal: move the new clips into the dataset, rewrite its CSV files, and delete obsolete clips.

    Without `create_list`, a deleted metadata.csv stays missing, so that the caller rebuilds it with all its rows.
    """
    journal = state.journal
    if journal is None:
        return
    _move_clips(state, journal)
    csv_lists = [CsvList(name, state) for name in (LIST, LEFT_OUT_LIST)]
    renamed = csv_lists[0].renames(journal.speakers)
    for csv_list in csv_lists:
        name = csv_list.path.name
        draft = state.work / name
        if draft.exists() and (create_list or csv_list.exists or name != LIST):
            for change in journal.changes:
                if change.list_name == name:
                    csv_list.apply(_with_new_names(change, renamed) if name == LIST else change)
            csv_list.save(draft, console)
        draft.unlink(missing_ok=True)
    for file in journal.removals:
        if not any(file in csv_list.rows for csv_list in csv_lists):
            files.remove(state.folder / file)
    state.journal = None
    state.save()


def _with_new_names(change: Change, renamed: dict[str, str]) -> Change:
    """Return a row change that uses the speakers' current names, which the user may have edited after a crash."""

    def rename(cells: Cells | None) -> Cells | None:
        return cells and cells._replace(speaker=renamed.get(cells.speaker, cells.speaker))

    if change.before and change.after:  # An update already skips the cells that the user has edited.
        return change
    return change._replace(before=rename(change.before), after=rename(change.after))


def _move_clips(state: State, journal: Journal) -> None:
    """Move the pending clips into the dataset, but never over a file that the user has put there after a crash."""
    for file, pending in list(journal.arrivals.items()):
        source = state.work / pending.source
        if not source.exists():
            continue
        target = state.folder / file
        if not target.exists() or files.checksum(target) == pending.replaces:
            source.replace(target)
        elif not pending.replaces:
            other = str(Path(file).with_stem(f"{target.stem}-{uuid.uuid4().hex[:8]}"))
            next(clip for clip in state.clips if clip.file == file).file = other
            journal.arrivals[other] = journal.arrivals.pop(file)
            journal.changes = [each._replace(file=other) if each.file == file else each for each in journal.changes]
            state.save()
            source.replace(state.folder / other)
    files.sync(state.folder / CLIPS)
