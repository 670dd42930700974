"""Clips stored by column. A million of them as objects would take a gigabyte on every rank."""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from dstts.data.audio import AudioFile
from dstts.data.clips import Clip, Rejected
from dstts.data.embedded import Embedded
from dstts.data.measures import MEASURE

_FIELDS = {
    "start": "Q",  # of its strings
    "size": "I",
    "list": "I",
    "line": "I",
    "speaker": "I",
    "language": "H",
    "letters": "I",
    "offset": "d",
}
_ROW, _PACKED = np.dtype([(name, f"<{code}") for name, code in _FIELDS.items()]), "<" + "".join(_FIELDS.values())
_pack = struct.Struct(_PACKED).pack
_ROWS_AT_ONCE = 4096


class Strings(bytearray):
    """Compressed when pickled, since a broadcast holds several copies of the pickle."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        step, view = 1 << 22, memoryview(self)
        return _inflate, ([zlib.compress(view[start : start + step], 1) for start in range(0, len(self), step)],)


def _inflate(blocks: list[bytes]) -> Strings:
    strings = Strings()
    for block in blocks:
        strings += zlib.decompress(block)
    return strings


@dataclass(eq=False)
class Table:
    """One dataset's rows whose audio was found."""

    source: Path
    root: str  # the folder that names start from
    unnamed: str  # the speaker of the rows that name none
    cache: Path | None
    lists: list[tuple[Path, str | None]] = field(default_factory=list)  # each with its column of embedded audio
    speakers: list[str] = field(default_factory=list)
    languages: list[str] = field(default_factory=list)
    strings: Strings = field(default_factory=Strings)
    rows: NDArray[Any] = field(default_factory=lambda: np.zeros(0, _ROW))
    measures: NDArray[Any] = field(default_factory=lambda: np.zeros(0, MEASURE))

    def location(self, row: int) -> tuple[str, float, Embedded | None]:
        audio = self.clip(self.rows[row].item(), 0, 0).audio
        return str(audio.file), audio.offset, audio.embedded

    def clip(self, row: tuple[Any, ...], frames: int, rate: int) -> Clip:
        start, size, listed, line, speaker, language, _, offset = row
        name, file, text = self.strings[start : start + size].decode(errors="surrogatepass").split("\0")
        holder, column = self.lists[listed]
        if column:
            audio = AudioFile(holder, frames, rate, offset, Embedded(column, line - 1, self.cache))
        else:
            audio = AudioFile(file or f"{self.root}{os.sep}{name}", frames, rate, offset)
        return Clip(name, audio, text, self.speakers[speaker], self.languages[language], self.source, line)


class TableWriter:
    def __init__(self, table: Table) -> None:
        self._table, self._rows = table, bytearray()
        self._speakers: dict[str, int] = {}
        self._languages: dict[str, int] = {}

    def add(
        self, line: int, name: str, file: str, offset: float, text: str, letters: int, speaker: str, language: str
    ) -> None:
        """A row of the table's last list. `file` is empty if the name leads to it."""
        table, speakers, languages = self._table, self._speakers, self._languages
        strings = f"{name}\0{file}\0{text}".encode(errors="surrogatepass")
        who, tongue = speakers.setdefault(speaker, len(speakers)), languages.setdefault(language, len(languages))
        self._rows += _pack(len(table.strings), len(strings), len(table.lists) - 1, line, who, tongue, letters, offset)
        table.strings += strings

    def close(self) -> None:
        table = self._table
        table.rows = np.frombuffer(self._rows, _ROW)
        table.speakers, table.languages = list(self._speakers), list(self._languages)


@dataclass(frozen=True, eq=False)
class Clips(Sequence[Clip]):
    """Some rows of some tables. A `Clip` is made when it is asked for."""

    tables: tuple[Table, ...]
    which: NDArray[np.uint16]  # each clip's table
    rows: NDArray[np.uint32]

    @classmethod
    def of(cls, table: Table) -> "Clips":
        return cls((table,), np.zeros(len(table.rows), np.uint16), np.arange(len(table.rows), dtype=np.uint32))

    @classmethod
    def joined(cls, groups: Iterable["Clips"]) -> "Clips":
        parts = list(groups)
        tables = list(dict.fromkeys(table for part in parts for table in part.tables))
        which = [np.array([tables.index(table) for table in part.tables], np.uint16)[part.which] for part in parts]
        return cls(tuple(tables), np.concatenate(which), np.concatenate([part.rows for part in parts]))

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Clip: ...
    @overload
    def __getitem__(self, index: slice) -> "Clips": ...
    def __getitem__(self, index: int | slice) -> "Clip | Clips":
        if isinstance(index, slice):
            return self.select(index)
        table, row = self.tables[self.which[index]], self.rows[index]
        _, frames, rate, *_ = table.measures[row].item()
        return table.clip(table.rows[row].item(), frames, rate)

    def __iter__(self) -> Iterator[Clip]:
        changes = np.flatnonzero(np.diff(self.which)) + 1
        starts = sorted({*range(0, len(self), _ROWS_AT_ONCE), *changes.tolist()})
        for start, end in zip(starts, [*starts[1:], len(self)], strict=False):
            table, rows = self.tables[self.which[start]], self.rows[start:end]
            measures = table.measures[rows]
            yield from map(
                table.clip, table.rows[rows].tolist(), measures["frames"].tolist(), measures["rate"].tolist()
            )

    def select(self, chosen: slice | NDArray[Any]) -> "Clips":
        return Clips(self.tables, self.which[chosen], self.rows[chosen])

    def apart_from(self, others: "Clips") -> "Clips":
        """Both are of the same one table."""
        return self.select(~np.isin(self.rows, others.rows))

    def column(self, name: str) -> NDArray[Any]:
        """A field of the rows or of their measures."""
        values = np.empty(len(self), _ROW[name] if name in _FIELDS else MEASURE[name])
        for number, table in enumerate(self.tables):
            own = self.which == number
            values[own] = (table.rows if name in _FIELDS else table.measures)[name][self.rows[own]]
        return values

    def seconds(self) -> NDArray[np.float64]:
        return self.column("frames") / self.column("rate").clip(min=1)

    def groups(self, field: str) -> tuple[list[str], NDArray[np.intp]]:
        """The names of the speakers or of the languages, and each clip's place among them."""
        names: dict[str, int] = {}
        places = self.column(field).astype(np.intp)
        for number, table in enumerate(self.tables):
            labels = table.speakers if field == "speaker" else table.languages
            own = self.which == number
            places[own] = np.array([names.setdefault(label, len(names)) for label in labels], np.intp)[places[own]]
        return list(names), places

    def rejection(self, index: int, reason: str) -> Rejected:
        table, clip = self.tables[self.which[index]], self[index]
        listed, _ = table.lists[table.rows["list"][self.rows[index]]]
        return Rejected(listed, clip.line, clip.name, reason, clip.audio.seconds if clip.audio.rate else 0.0)
