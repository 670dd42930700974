"""Changing the dataset with a write-ahead journal, so that a kill at any point neither loses nor repeats a change.

Each list's draft is created before the journal is saved, and is later renamed over the list. So a draft exists for
exactly as long as its list lacks the journal's changes, whatever the user does to the list in between.
"""

from pathlib import Path

from dstts import files
from dstts.config.relocation import TUNED_DATASET
from dstts.console import Console
from dstts.tools.segment.dataset import LIST
from dstts.tools.tune.ledger import INCOMING, LEFT_OUT_LIST, Journal, Ledger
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
    for file, waiting in journal.arrivals.items():
        if (out / INCOMING / waiting).exists():
            (out / INCOMING / waiting).replace(dataset / file)
    for folder in {(dataset / file).parent for file in journal.arrivals}:
        files.sync(folder)

    sheets = [Sheet(dataset / name, ledger.language) for name in (LIST, LEFT_OUT_LIST)]
    for sheet in sheets:
        draft = out / INCOMING / sheet.path.name
        is_wanted = create_list or sheet.exists or sheet.path.name != LIST
        if draft.exists() and is_wanted:
            for change in journal.changes:
                if change.sheet == sheet.path.name:
                    sheet.apply(change)
            sheet.save(draft, console)
        draft.unlink(missing_ok=True)
    for file in journal.removals:
        if not any(file in sheet.rows for sheet in sheets):
            files.remove(dataset / file)
    ledger.journal = None
    ledger.save(out)
