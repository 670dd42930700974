"""The user's two lists, seen beside the ledger: what the user has edited, and what is to be changed next."""

import re
from collections import Counter
from functools import cached_property
from pathlib import Path

from dstts import files
from dstts.config.relocation import TUNED_DATASET
from dstts.tools.segment.dataset import LIST
from dstts.tools.segment.pieces import CLIPS, free_name, stamp
from dstts.tools.tune.clips import final_file
from dstts.tools.tune.ledger import INCOMING, LEFT_OUT_LIST, Arrival, Cells, Change, Clip, Finding, Journal, Ledger
from dstts.tools.tune.sheet import Entry, Sheet


class Lists:
    """Changes are collected in `journal`. Nothing in the dataset is written here."""

    def __init__(self, ledger: Ledger, out: Path) -> None:
        self.folder = out / TUNED_DATASET
        self.work = out / INCOMING
        self.main = Sheet(self.folder / LIST, ledger)
        self.left_out = Sheet(self.folder / LEFT_OUT_LIST, ledger)
        self.journal = Journal(speakers={file: entry.cells.speaker for file, entry in self.main.rows.items()})
        self.conflicts: list[str] = []  # the clips whose transcript changed both at its source and in the list
        self._ledger = ledger
        self._renamed = self.main.renames({clip.file: clip.cells.speaker for clip in ledger.clips if not clip.left_out})
        self._next_number: Counter[str] = Counter()

    def entry(self, clip: Clip) -> Entry | None:
        return self.main.rows.get(clip.file) or self.left_out.rows.get(clip.file)

    def current_name(self, speaker: str) -> str:
        """Return what the user's list calls a speaker today."""
        return self._renamed.get(speaker, speaker)

    def is_edited(self, clip: Clip) -> bool:
        """Tell whether the user has corrected, annotated, moved or deleted a clip's row, or changed its file."""
        entry = self.entry(clip)
        if entry is None or entry.problem or any(entry.notes) or self.has_other_file(clip):
            return True
        if (clip.file in self.main.rows) == bool(clip.left_out):
            return True
        text, speaker, language = clip.cells
        has_own_speaker = entry.cells.speaker not in ("", speaker, self.current_name(speaker))
        return entry.cells.text != text or entry.cells.language not in ("", language) or has_own_speaker

    def has_other_file(self, clip: Clip) -> bool:
        path = self.folder / clip.file
        return not path.exists() or files.checksum(path) != clip.checksum

    def add(self, clip: Clip) -> None:
        sheet = self.left_out if clip.left_out and not clip.brought_back else self.main
        self._change(sheet, clip.file, None, clip.cells._replace(speaker=self.current_name(clip.cells.speaker)))

    def offer(self, clip: Clip, cells: Cells) -> None:
        """Give a clip other cells. Those that the user has edited stay as they are."""
        before = clip.cells
        clip.cells = cells
        entry = self.entry(clip)
        if entry is None or cells == before:
            return
        if cells.text != before.text and entry.cells.text not in (before.text, cells.text):
            self.conflicts.append(clip.file)
        if cells.speaker != before.speaker:
            cells = cells._replace(speaker=self.current_name(cells.speaker))
        for sheet in self._holding(clip):
            self._change(sheet, clip.file, before, cells)

    def remove(self, clip: Clip) -> None:
        for sheet in self._holding(clip):
            self._change(sheet, clip.file, sheet.rows[clip.file].cells, None)
        self.journal.removals.append(clip.file)

    def leave_out(self, clip: Clip, why: Finding) -> None:
        clip.left_out = why
        self._move(clip.file, self.main, self.left_out)

    def bring_back(self, clip: Clip) -> None:
        clip.brought_back = True
        self._move(clip.file, self.left_out, self.main)

    def install(self, clip: Clip, file: str, replaces: str = "") -> None:
        """Give a waiting clip its file in the dataset. `replaces` is the checksum of the audio that is there now."""
        final = final_file(self.work / clip.file, Path(file).suffix, clip.is_denoised)
        self.journal.arrivals[file] = Arrival(str(final.relative_to(self.work)), replaces)
        clip.file = file
        clip.checksum = files.checksum(final)

    def free_file(self, stem: str, clip: Clip, with_time: bool) -> str:
        """Choose a name that no file, row or earlier clip has, in any letter case and with any ending."""
        stem = free_name(stem, ())
        ending = f"_{stamp(clip.start)}" if with_time else ""
        name = stem + ending
        while name.casefold() in self._taken:
            self._next_number[stem + ending] += 1
            name = f"{stem}-{self._next_number[stem + ending] + 1}{ending}"
        self._taken.add(name.casefold())
        return f"{CLIPS}/{name}{Path(clip.file).suffix}"

    @cached_property
    def _taken(self) -> set[str]:
        names = [*self.main.rows, *self.left_out.rows, *(clip.file for clip in self._ledger.clips)]
        names += [path.name for path in (self.folder / CLIPS).iterdir()]
        return {Path(re.split(r"[/\\]", name)[-1]).stem.casefold() for name in names}

    def _holding(self, clip: Clip) -> list[Sheet]:
        return [sheet for sheet in (self.main, self.left_out) if clip.file in sheet.rows]

    def _move(self, file: str, source: Sheet, target: Sheet) -> None:
        if entry := source.rows.get(file):
            self._change(target, file, None, entry.cells._replace(speaker=self.current_name(entry.cells.speaker)))
            self._change(source, file, entry.cells, None)

    def _change(self, sheet: Sheet, file: str, before: Cells | None, after: Cells | None) -> None:
        change = Change(sheet.path.name, file, before, after)
        self.journal.changes.append(change)
        sheet.apply(change)
