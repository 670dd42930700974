"""Changing the dataset with a write-ahead journal, so that a kill at any point neither loses nor repeats a change.

Each list's draft is created before the journal is saved, and is later renamed over the list. So a draft exists for
exactly as long as its list lacks the journal's changes, whatever the user does to the list in between.
"""

import uuid
from pathlib import Path

from dstts import files
from dstts.config.relocation import TUNED_DATASET
from dstts.console import Console
from dstts.tools.segment.dataset import LIST
from dstts.tools.segment.pieces import CLIPS
from dstts.tools.tune.ledger import INCOMING, LEFT_OUT_LIST, Cells, Change, Journal, Ledger
from dstts.tools.tune.sheet import Sheet


def begin(ledger: Ledger, journal: Journal, out: Path) -> None:
    """Commit the ledger, together with what `finish` has to do."""
    (out / INCOMING).mkdir(exist_ok=True)
    for name in {LIST, *(change.sheet for change in journal.changes)}:
        (out / INCOMING / name).touch()
    files.sync(out / INCOMING)
    ledger.journal = journal
    ledger.save(out)


def finish(ledger: Ledger, out: Path, console: Console, create_list: bool) -> None:
    """Carry out the journal. Without `create_list`, a missing list stays missing, so that it is remade whole."""
    journal = ledger.journal
    if journal is None:
        return
    dataset = out / TUNED_DATASET
    _move_clips(ledger, journal, out)
    sheets = [Sheet(dataset / name, ledger) for name in (LIST, LEFT_OUT_LIST)]
    renamed = sheets[0].renames(journal.speakers)
    for sheet in sheets:
        draft = out / INCOMING / sheet.path.name
        is_wanted = create_list or sheet.exists or sheet.path.name != LIST
        if draft.exists() and is_wanted:
            for change in journal.changes:
                if change.sheet == sheet.path.name:
                    sheet.apply(_with_new_names(change, renamed) if sheet.path.name == LIST else change)
            sheet.save(draft, console)
        draft.unlink(missing_ok=True)
    for file in journal.removals:
        if not any(file in sheet.rows for sheet in sheets):
            files.remove(dataset / file)
    ledger.journal = None
    ledger.save(out)


def _with_new_names(change: Change, renamed: dict[str, str]) -> Change:
    def rename(cells: Cells | None) -> Cells | None:
        return cells and cells._replace(speaker=renamed.get(cells.speaker, cells.speaker))

    if change.before and change.after:  # An update leaves a cell alone that the user has edited.
        return change
    return change._replace(before=rename(change.before), after=rename(change.after))


def _move_clips(ledger: Ledger, journal: Journal, out: Path) -> None:
    """Move the waiting clips into the dataset, but never over a file that the user has put there since a kill."""
    dataset = out / TUNED_DATASET
    for file, arrival in list(journal.arrivals.items()):
        waiting = out / INCOMING / arrival.waiting
        if not waiting.exists():
            continue
        target = dataset / file
        if not target.exists() or files.checksum(target) == arrival.replaces:
            waiting.replace(target)
        elif not arrival.replaces:
            other = str(Path(file).with_stem(f"{target.stem}-{uuid.uuid4().hex[:8]}"))
            _rename_clip(file, other, ledger, journal)
            ledger.save(out)
            waiting.replace(dataset / other)
    files.sync(dataset / CLIPS)


def _rename_clip(old: str, new: str, ledger: Ledger, journal: Journal) -> None:
    next(clip for clip in ledger.clips if clip.file == old).file = new
    journal.arrivals[new] = journal.arrivals.pop(old)
    journal.changes = [change._replace(file=new) if change.file == old else change for change in journal.changes]
