"""Detect the user's edits to metadata.csv and left_out.csv, and plan further changes to those two lists."""

import re
from collections import Counter
from functools import cached_property
from pathlib import Path

from dstts import files
from dstts.tools.segment.dataset import LIST
from dstts.tools.segment.pieces import CLIPS, stamp, unique_name
from dstts.tools.tune.clips import final_file
from dstts.tools.tune.csv_list import CsvList, Entry
from dstts.tools.tune.state import LEFT_OUT_LIST, Cells, Change, Clip, ClipProblem, Journal, PendingFile, State


class Lists:
    """Edit metadata.csv and left_out.csv in memory. The changes collect in `journal`, which is applied later."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.main = CsvList(LIST, state)
        self.left_out = CsvList(LEFT_OUT_LIST, state)
        self.journal = Journal(speakers={file: entry.cells.speaker for file, entry in self.main.rows.items()})
        self.conflicts: list[str] = []  # These clips' texts changed both in their transcript and in the list.
        self._renamed = self.main.renames({clip.file: clip.cells.speaker for clip in state.clips if not clip.left_out})
        self._next_number: Counter[str] = Counter()

    def entry(self, clip: Clip) -> Entry | None:
        """Return a clip's row from metadata.csv or left_out.csv, or None if the user has deleted it."""
        return self.main.rows.get(clip.file) or self.left_out.rows.get(clip.file)

    def current_name(self, speaker: str) -> str:
        """Return a speaker's name in metadata.csv, where the user may have renamed them."""
        return self._renamed.get(speaker, speaker)

    def is_edited(self, clip: Clip) -> bool:
        """Tell whether the user has corrected, annotated, moved or deleted a clip's row, or changed its file."""
        entry = self.entry(clip)
        if entry is None or entry.problem or any(entry.notes) or self.is_file_changed(clip):
            return True
        was_moved = (clip.file in self.main.rows) == bool(clip.left_out)
        text, speaker, language = clip.cells
        has_other_speaker = entry.cells.speaker not in ("", speaker, self.current_name(speaker))
        return was_moved or entry.cells.text != text or entry.cells.language not in ("", language) or has_other_speaker

    def is_file_changed(self, clip: Clip) -> bool:
        """Tell whether the user has deleted or replaced a clip's audio file."""
        path = self.state.folder / clip.file
        return not path.exists() or files.checksum(path) != clip.checksum

    def add(self, clip: Clip) -> None:
        csv_list = self.left_out if clip.left_out and not clip.brought_back else self.main
        self._change(csv_list, clip.file, None, clip.cells._replace(speaker=self.current_name(clip.cells.speaker)))

    def update_cells(self, clip: Clip, cells: Cells) -> None:
        """Update a clip's text, speaker and language in its row, except for the cells that the user has edited."""
        before = clip.cells
        clip.cells = cells
        entry = self.entry(clip)
        if entry is None or cells == before:
            return
        if cells.text != before.text and entry.cells.text not in (before.text, cells.text):
            self.conflicts.append(clip.file)
        if cells.speaker != before.speaker:
            cells = cells._replace(speaker=self.current_name(cells.speaker))
        for csv_list in self._lists_with(clip):
            self._change(csv_list, clip.file, before, cells)

    def remove(self, clip: Clip) -> None:
        for csv_list in self._lists_with(clip):
            self._change(csv_list, clip.file, csv_list.rows[clip.file].cells, None)
        self.journal.removals.append(clip.file)

    def leave_out(self, clip: Clip, why: ClipProblem) -> None:
        clip.left_out = why
        self._move(clip.file, self.main, self.left_out)

    def bring_back(self, clip: Clip) -> None:
        clip.brought_back = True
        self._move(clip.file, self.left_out, self.main)

    def install(self, clip: Clip, file: str, replaces: str = "") -> None:
        """Schedule a new clip's audio file to be moved from the work folder to a given path in the dataset.

        `replaces` is the checksum of the file that is at that path now.
        """
        final = final_file(self.state.work / clip.file, Path(file).suffix, clip.is_denoised)
        self.journal.arrivals[file] = PendingFile(str(final.relative_to(self.state.work)), replaces)
        clip.file = file
        clip.checksum = files.checksum(final)

    def unused_file_name(self, stem: str, clip: Clip, with_time: bool) -> str:
        """Choose a clip's file name that no file, row or earlier clip has, ignoring letter case and extension."""
        stem = unique_name(stem, ())
        ending = f"_{stamp(clip.start)}" if with_time else ""
        name = stem + ending
        while name.casefold() in self._taken:
            self._next_number[stem + ending] += 1
            name = f"{stem}-{self._next_number[stem + ending] + 1}{ending}"
        self._taken.add(name.casefold())
        return f"{CLIPS}/{name}{Path(clip.file).suffix}"

    @cached_property
    def _taken(self) -> set[str]:
        names = [*self.main.rows, *self.left_out.rows, *(clip.file for clip in self.state.clips)]
        names += [path.name for path in (self.state.folder / CLIPS).iterdir()]
        return {Path(re.split(r"[/\\]", name)[-1]).stem.casefold() for name in names}

    def _lists_with(self, clip: Clip) -> list[CsvList]:
        return [csv_list for csv_list in (self.main, self.left_out) if clip.file in csv_list.rows]

    def _move(self, file: str, source: CsvList, target: CsvList) -> None:
        if entry := source.rows.get(file):
            self._change(target, file, None, entry.cells._replace(speaker=self.current_name(entry.cells.speaker)))
            self._change(source, file, entry.cells, None)

    def _change(self, csv_list: CsvList, file: str, before: Cells | None, after: Cells | None) -> None:
        change = Change(csv_list.path.name, file, before, after)
        self.journal.changes.append(change)
        csv_list.apply(change)
