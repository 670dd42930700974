"""A row of a dataset as a clip, or as the reason why it is none, and many clips by column.

A million of them as objects would take a gigabyte on every rank.
"""

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from dstts.audio.files import AudioFile
from dstts.audio.parquet import Embedded
from dstts.data.cache import KEY, text_key
from dstts.data.measures import MEASURE
from dstts.text.lexicon import Lexicon
from dstts.text.pronunciations import respelt_in_context

DEFAULT_SPEAKER = "default"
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
_ROW = np.dtype([(name, f"<{code}") for name, code in _FIELDS.items()])
_PACKED = "<" + "".join(_FIELDS.values())
_pack = struct.Struct(_PACKED).pack
_ROWS_AT_ONCE = 4096


@dataclass(slots=True, unsafe_hash=True)  # A frozen one takes twice as long to make, and millions are made.
class Clip:
    name: str  # its path inside the dataset, which stays the same when the dataset moves
    audio: AudioFile
    text: str  # In a run, the lexicon is applied: respellings are resolved, and phonemes are inline markup.
    speaker: str
    language: str
    source: Path  # its dataset: the list, or the folder if there is not just one list
    line: int
    listed_text: str | None = None  # None: it is `text`

    @property
    def transcript(self) -> str:
        """Return the text as the dataset has it, for people to read and for scoring."""
        return self.listed_text or self.text


@dataclass(frozen=True, slots=True)
class Rejected:
    source: Path  # the very file that it stands in
    line: int
    audio: str
    reason: str
    seconds: float = 0.0  # as far as they are known

    def __str__(self) -> str:
        return f"{position(self.source, self.line, self.audio)}: {self.reason}"


def position(source: Path, line: int, audio: str) -> str:
    unit = "row" if source.suffix.lower() in (".parquet", ".arrow") or source.is_dir() else "line"
    # A file's name may hold bytes that are no text.
    return f"{source}, {unit} {line} ({audio})".encode(errors="replace").decode()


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
    strings: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(0, np.uint8))  # each row's name, file and text
    rows: NDArray[Any] = field(default_factory=lambda: np.zeros(0, _ROW))
    measures: NDArray[Any] = field(default_factory=lambda: np.zeros(0, MEASURE))
    lexicon: Lexicon | None = None  # None: no model reads these rows, so their markup stays as it is
    with_entries: set[int] = field(default_factory=set)  # the `start` of each row that has a word of the lexicon

    def use_lexicon(self, lexicon: Lexicon) -> None:
        """Search the texts once, since most have no entry and each is read many times."""
        self.lexicon = None
        self.with_entries = set()
        for row in range(len(self.rows)) if lexicon else ():
            clip = self.clip(self.rows.item(row), 0, 0)
            if lexicon.apply(clip.text, clip.language) != clip.text:
                self.with_entries.add(int(self.rows["start"][row]))
        self.lexicon = lexicon

    @cached_property
    def encoded_labels(self) -> tuple[list[bytes], list[bytes]]:
        # The nameless speaker may be called after the dataset's folder, and that can be renamed.
        speakers = [DEFAULT_SPEAKER if name == self.unnamed else name for name in self.speakers]
        return [name.encode() for name in speakers], [code.encode() for code in self.languages]

    def location(self, row: int) -> tuple[str, float, Embedded | None]:
        audio = self.clip(self.rows.item(row), 0, 0).audio
        return str(audio.file), audio.offset, audio.embedded

    def clip(self, row: tuple[Any, ...], frames: int, rate: int) -> Clip:
        start, size, listed, line, speaker, language, _, offset = row
        name, file, text = str(self.strings.data[start : start + size], "utf-8", "surrogatepass").split("\0")
        holder, column = self.lists[listed]
        if column:
            audio = AudioFile(holder, frames, rate, offset, Embedded(column, line - 1, self.cache))
        else:
            audio = AudioFile(file or f"{self.root}{os.sep}{name}", frames, rate, offset)
        code = self.languages[language]
        marked = self.lexicon.apply(text, code) if self.lexicon and start in self.with_entries else text
        read = text if self.lexicon is None else respelt_in_context(marked, code)
        return Clip(name, audio, read, self.speakers[speaker], code, self.source, line, text)


class TableWriter:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows = bytearray()
        self._strings = bytearray()
        self._speakers: dict[str, int] = {}
        self._languages: dict[str, int] = {}

    def add(
        self, line: int, name: str, file: str, offset: float, text: str, letters: int, speaker: str, language: str
    ) -> None:
        """A row of the table's last list. `file` is empty if the name leads to it."""
        table = self._table
        speakers = self._speakers
        languages = self._languages
        strings = f"{name}\0{file}\0{text}".encode(errors="surrogatepass")
        labels = speakers.setdefault(speaker, len(speakers)), languages.setdefault(language, len(languages))
        self._rows += _pack(len(self._strings), len(strings), len(table.lists) - 1, line, *labels, letters, offset)
        self._strings += strings

    def close(self) -> None:
        table = self._table
        table.rows = np.frombuffer(self._rows, _ROW)
        table.strings = np.frombuffer(self._strings, np.uint8)
        table.speakers = list(self._speakers)
        table.languages = list(self._languages)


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

    @property
    def lexicon(self) -> Lexicon:
        """Return the lexicon that the clips are read with."""
        return Lexicon.of(self.tables[0].lexicon)

    def use_lexicon(self, lexicon: Lexicon) -> None:
        """Give every clip of these tables the text that a model reads, from now on."""
        for table in self.tables:
            table.use_lexicon(lexicon)

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Clip: ...
    @overload
    def __getitem__(self, index: slice) -> "Clips": ...
    def __getitem__(self, index: int | slice) -> "Clip | Clips":
        if isinstance(index, slice):
            return self.select(index)
        table = self.tables[self.which.item(index)]
        row = self.rows.item(index)
        _, frames, rate, _, _, _ = table.measures.item(row)
        return table.clip(table.rows.item(row), frames, rate)

    def __iter__(self) -> Iterator[Clip]:
        for table, rows in self._runs():
            frames, rates = (table.measures[name][rows].tolist() for name in ("frames", "rate"))
            yield from map(table.clip, table.rows[rows].tolist(), frames, rates)

    def identities(self) -> Iterator[tuple[bytes, int, bytes, bytes, bytes]]:
        """Each clip's name, frames, text, speaker and language, much faster than by way of `Clip`."""
        for table, rows in self._runs():
            speakers, languages = table.encoded_labels
            columns = [table.rows[name][rows].tolist() for name in ("start", "size", "speaker", "language")]
            strings = table.strings.data
            frames = table.measures["frames"][rows].tolist()
            for start, size, speaker, language, count in zip(*columns, frames, strict=True):
                name, _, text = strings[start : start + size].tobytes().split(b"\0")
                # A changed entry changes the identity of just the clips that have its word.
                if table.lexicon and start in table.with_entries:
                    marked = table.lexicon.apply(text.decode(errors="surrogatepass"), table.languages[language])
                    text = marked.encode(errors="surrogatepass")
                yield name, count, text, speakers[speaker], languages[language]

    def _runs(self) -> Iterator[tuple[Table, NDArray[np.uint32]]]:
        changes = np.flatnonzero(np.diff(self.which)) + 1
        starts = sorted({*range(0, len(self), _ROWS_AT_ONCE), *changes.tolist()})
        for start, end in pairwise([*starts, len(self)]):
            yield self.tables[self.which[start]], self.rows[start:end]

    def select(self, chosen: slice | NDArray[Any]) -> "Clips":
        return Clips(self.tables, self.which[chosen], self.rows[chosen])

    def apart_from(self, others: "Clips") -> "Clips":
        """Both are of the same one table."""
        return self.select(~np.isin(self.rows, others.rows))

    def column(self, name: str) -> NDArray[Any]:
        """A field of the rows or of their measures."""
        values = np.empty(len(self), _ROW[name] if name in _FIELDS else MEASURE[name])
        done = 0
        for table, rows in self._runs():
            values[done : done + len(rows)] = (table.rows if name in _FIELDS else table.measures)[name][rows]
            done += len(rows)
        return values

    def seconds(self) -> NDArray[np.float64]:
        runs = (table.measures[rows] for table, rows in self._runs())
        return np.concatenate([np.zeros(0), *(run["frames"] / run["rate"].clip(min=1) for run in runs)])

    def groups(self, field: str) -> tuple[list[str], NDArray[np.uint32]]:
        """The names of the speakers or of the languages, and each clip's place among them."""
        names: dict[str, int] = {}
        places = {}
        for table in self.tables:
            labels = table.speakers if field == "speaker" else table.languages
            places[table] = np.array([names.setdefault(label, len(names)) for label in labels], np.uint32)
        runs = [places[table][table.rows[field][rows]] for table, rows in self._runs()]
        return list(names), np.concatenate([np.zeros(0, np.uint32), *runs])

    def rejection(self, index: int, reason: str) -> Rejected:
        table = self.tables[self.which[index]]
        clip = self[index]
        listed, _ = table.lists[table.rows["list"][self.rows[index]]]
        return Rejected(listed, clip.line, clip.name, reason, clip.audio.seconds if clip.audio.rate else 0.0)


class ClipIndex:
    """What batches need to know of all clips at once."""

    def __init__(self, clips: Sequence[Clip], training_clips: int) -> None:
        numbers: dict[tuple[Path, str], int] = {}  # Two datasets may use one name for two people.
        self.text_keys = np.empty(len(clips), KEY)
        self._speakers = np.empty(len(clips), np.int32)
        for index, clip in enumerate(clips):
            self.text_keys[index] = text_key(clip.text, clip.language)
            self._speakers[index] = numbers.setdefault((clip.source, clip.speaker), len(numbers))
        training = self._speakers[:training_clips]
        self._by_speaker = training.argsort(kind="stable")
        self._starts = training[self._by_speaker].searchsorted(np.arange(len(numbers) + 1))

    def siblings(self, clip: int) -> NDArray[np.int64]:
        """The training clips of this clip's speaker, in order."""
        speaker = self._speakers[clip]
        return self._by_speaker[self._starts[speaker] : self._starts[speaker + 1]]

    def sibling_counts(self, clips: NDArray[np.int64]) -> NDArray[np.int64]:
        speakers = self._speakers[clips]
        return self._starts[speakers + 1] - self._starts[speakers]
