"""Reading one dataset. Every row ends as a clip, or as a rejection with its reason."""

import math
import os
import re
import unicodedata
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dstts import files
from dstts.config.data import Source
from dstts.config.schema import validate
from dstts.data.clips import DEFAULT_SPEAKER, Rejected
from dstts.data.index import Progress, key_of, measure_all
from dstts.data.measures import LONGEST_CLIP, SHORTEST_CLIP, Measure, measure
from dstts.data.readers import open_dataset
from dstts.data.readers.rows import Part, Row, spoken_length
from dstts.data.table import Clips, Table, TableWriter
from dstts.errors import ConfigError, UserError

_SLACK_SECONDS = 0.1  # Lists round their durations.
_MOST_NOTES = 5
_DAMAGED = re.compile("[\0\ud800-\udfff\ufffd]")
_SPOKEN = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class Listing:
    source: Path
    format: str
    mapping: Mapping[str, str]  # by role: where it is taken from
    notes: list[str]  # what was assumed or passed over
    clips: Clips
    rejected: list[Rejected]

    @property
    def rows(self) -> int:
        return len(self.clips) + len(self.rejected)

    def without(self, reasons: Mapping[int, str]) -> "Listing":
        kept = np.ones(len(self.clips), bool)
        kept[list(reasons)] = False
        rejected = self.rejected + [self.clips.rejection(index, reason) for index, reason in reasons.items()]
        rejected.sort(key=lambda row: (str(row.source), row.line))
        return replace(self, clips=self.clips.select(kept), rejected=rejected)


def source_from_flags(keys: Mapping[str, Any], options: Mapping[str, Any]) -> Source:
    try:
        return validate(Source, {**keys, **{key: value for key, value in options.items() if value is not None}})
    except ConfigError as error:
        raise UserError(f"--{error}") from error


def read_dataset(
    dataset: Source | Path,
    language: str,
    speaker: str = DEFAULT_SPEAKER,
    cache: Path | None = None,
    progress: Progress | None = None,
) -> Listing:
    """`language` and `speaker` are for the rows that get none from their list or from `dataset`."""
    source = dataset if isinstance(dataset, Source) else Source(path=dataset)
    found = open_dataset(source, source.language or language)
    table = Table(found.source, str(found.root), source.speaker or speaker, cache)
    collected = _Collector(table, source, language)
    collected.take(found.parts)
    if not collected.format:
        raise UserError(f"{found.source} lists no clips.")

    def measure_row(row: int) -> Measure:
        file, offset, embedded = table.location(row)
        return measure(file, embedded.read(file) if embedded else None, offset, collected.durations[row] or None)

    table.measures, failures = measure_all(np.frombuffer(collected.keys, np.uint64), measure_row, cache, progress)
    clips, notes = Clips.of(table), list(dict.fromkeys(found.notes + collected.notes))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more remarks on {found.source} are not shown."]
    listing = Listing(found.source, collected.format, collected.mapping, notes, clips, collected.rejected)
    return listing.without(_wrong_lengths(clips, collected.durations) | failures | collected.problems)


class _Collector:
    def __init__(self, table: Table, source: Source, language: str) -> None:
        self._table, self._source, self._language = table, source, language
        self._writer, self._inside = TableWriter(table), os.path.join(table.root, "")  # noqa: PTH118
        self._no_code = ""
        self.format, self.mapping = "", dict[str, str]()  # of the first list that has rows
        self.keys, self.durations = array("Q"), array("d")
        self.problems: dict[int, str] = {}  # of rows that are measured only to count the minutes lost
        self.rejected: list[Rejected] = []
        self.notes: list[str] = []

    def take(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self._table.lists.append((part.source, part.embedded))
            with files.reading(part.source):
                status = part.source.stat()
            for row in part.rows:
                self._add(part, row, status)
            if not self.format and (self.keys or self.rejected):
                self.format, self.mapping = part.format, part.mapping
            self.notes += part.notes + part.locator.notes()
        if self._no_code:
            self.notes.append(f"the language '{self._no_code}' is no code such as en, so {self._language} is used.")
        self._writer.close()
        spellings: dict[str, str] = {}
        for name in self._table.speakers:
            if (other := spellings.setdefault(name.casefold(), name)) != name:
                self.notes.append(f"'{other}' and '{name}' count as two speakers. Spell them alike if they are one.")

    def _add(self, part: Part, row: Row, list_status: os.stat_result) -> None:
        text = unicodedata.normalize("NFC", row.text)
        problem = row.problem or _text_problem(text)
        try:
            offset, duration = (_seconds(row.offset), _seconds(row.duration)) if row.offset else (0.0, 0.0)
            if part.embedded:
                name, file = row.audio, ""
                key = key_of(str(part.source), list_status, f"{offset}|{duration}|{part.embedded}|{row.line}")
            else:
                file, status = part.locator.find(row.audio)
                key = key_of(file, status, f"{offset}|{duration}" if row.offset else "")
                name = file[len(self._inside) :] if file.startswith(self._inside) else part.locator.name(file)
                name = unicodedata.normalize("NFC", name)
        except UserError as error:
            self.rejected.append(Rejected(part.source, row.line, row.audio[:200], row.problem or str(error)))
            return
        if offset:
            name = f"{name}@{offset:.3f}"
        if problem:
            self.problems[len(self.keys)], text = problem, ""
        code = _code(row.language)
        if row.language and not code and not self._source.language:
            self._no_code = row.language
        speaker = _speaker(row.speaker) or part.speaker or self._table.unnamed
        language = self._source.language or code or part.language or self._language
        file = "" if file == self._inside + name else file
        self._writer.add(row.line, name, file, offset, text, spoken_length(text), speaker, language)
        self.keys.append(key)
        self.durations.append(duration)


def _text_problem(text: str) -> str:
    if not text:
        return "it has no text."
    if ("\0" in text or not text.isascii()) and (damaged := _DAMAGED.search(text)):
        return f"its text holds U+{ord(damaged[0]):04X}, the trace of a wrong encoding. Type it again."
    return "" if _SPOKEN.search(text) else "its text has nothing to pronounce."


def _seconds(cell: str) -> float:
    try:
        seconds = float(cell.replace(",", ".") or 0)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e7:
        raise UserError(f"its offset or duration, '{cell[:40]}', is not a number of seconds.")
    return seconds


@lru_cache(maxsize=1024)
def _code(language: str) -> str:
    return language.lower() if re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z]+)?", language) else ""


@lru_cache(maxsize=1024)
def _speaker(cell: str) -> str:
    name = re.sub(r"^(\d+)\.0+$", r"\1", cell)  # pandas turns a column of numbers with a gap into fractions.
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def _wrong_lengths(clips: Clips, durations: "array[float]") -> dict[int, str]:
    seconds, wanted, offsets = clips.seconds(), np.frombuffer(durations), clips.column("offset")
    cut_short = (seconds < wanted - _SLACK_SECONDS) | ((offsets > 0) & (seconds == 0))
    reasons = {}
    for row in np.flatnonzero(cut_short | (seconds < SHORTEST_CLIP) | (seconds > LONGEST_CLIP)).tolist():
        if cut_short[row]:
            reasons[row] = f"it runs to {offsets[row] + wanted[row]:.2f} s, past the end of its recording."
        else:
            remedy = " Cut it with `dstts segment`." if seconds[row] > LONGEST_CLIP else ""
            reasons[row] = (
                f"it lasts {seconds[row]:.2f} s, and a clip takes {SHORTEST_CLIP} to {LONGEST_CLIP} s.{remedy}"
            )
    return reasons
