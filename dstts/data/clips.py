"""Define a dataset's clips and rejected rows, and store many clips compactly in columns.

A million clips as Python objects would take a gigabyte on every rank.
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

from dstts.audio.embedded import Embedded
from dstts.audio.files import AudioFile
from dstts.data.cache import KEY, text_key
from dstts.data.measures import MEASURE
from dstts.text.lexicon import Lexicon
from dstts.text.pronunciations import respelt_in_context

DEFAULT_SPEAKER = "default"
_FIELDS = {
    "start": "Q",  # the offset of the row's strings
    "size": "I",
    "list": "I",
    "line": "I",
    "speaker": "I",
    "language": "H",
    "letters": "I",
    "offset": "d",
}
_ROW = np.dtype([(name, f"<{code}") for name, code in _FIELDS.items()])
_pack = struct.Struct("<" + "".join(_FIELDS.values())).pack
_ROWS_PER_BATCH = 4096


@dataclass(slots=True, unsafe_hash=True)  # A frozen dataclass takes twice as long to create, and there are millions.
class Clip:
    """Hold one usable row of a dataset: its audio, text, speaker and language."""

    name: str  # its path inside the dataset, which stays the same when the dataset moves
    audio: AudioFile
    text: str  # In a run, the lexicon is applied: respellings are resolved, and phonemes are inline markup.
    speaker: str
    language: str
    source: Path  # its dataset: the list, or the folder if there is not just one list
    line: int
    listed_text: str | None = None  # the text before the lexicon was applied; None if that equals `text`

    @property
    def transcript(self) -> str:
        """Return the clip's text as the dataset has it, before the lexicon was applied, for display and for scoring."""
        return self.listed_text or self.text


@dataclass(frozen=True, slots=True)
class Rejected:
    """Record a dataset row that cannot be used, with the reason."""

    source: Path  # the list file that contains the row
    line: int
    audio: str
    reason: str
    seconds: float = 0.0  # the audio's duration, or 0 if that is unknown

    def __str__(self) -> str:
        return f"{position(self.source, self.line, self.audio)}: {self.reason}"


def position(source: Path, line: int, audio: str) -> str:
    """Format the location of a dataset row for a message, as in `metadata.csv, line 3 (wavs/a.wav)`."""
    unit = "row" if source.suffix.lower() in (".parquet", ".arrow") or source.is_dir() else "line"
    # A file's name may hold bytes that are not valid UTF-8.
    return f"{source}, {unit} {line} ({audio})".encode(errors="replace").decode()


@dataclass(eq=False)
class Table:
    """Store, in compact arrays, the rows of one dataset whose audio files were found."""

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
    lexicon_rows: set[int] = field(default_factory=set)  # the `start` of each row that has a word of the lexicon

    def use_lexicon(self, lexicon: Lexicon) -> None:
        """Attach a pronunciation lexicon, and note once which rows contain one of its words.

        Most texts contain none, and each text is read many times.
        """
        self.lexicon = None
        self.lexicon_rows = set()
        for row in range(len(self.rows)) if lexicon else ():
            clip = self.clip(self.rows.item(row), 0, 0)
            if lexicon.apply(clip.text, clip.language) != clip.text:
                self.lexicon_rows.add(int(self.rows["start"][row]))
        self.lexicon = lexicon

    @cached_property
    def encoded_labels(self) -> tuple[list[bytes], list[bytes]]:
        """Return the speakers' names and the language codes as the bytes that go into fingerprints."""
        # The default speaker may be named after the dataset's folder, and that can be renamed.
        speakers = [DEFAULT_SPEAKER if name == self.unnamed else name for name in self.speakers]
        return [name.encode() for name in speakers], [code.encode() for code in self.languages]

    def clip(self, row: tuple[Any, ...], frames: int, rate: int) -> Clip:
        """Build the `Clip` for one stored row, given the length and sample rate of its audio."""
        start, size, list_index, line, speaker, language, _, offset = row
        name, file, text = str(self.strings.data[start : start + size], "utf-8", "surrogatepass").split("\0")
        list_path, column = self.lists[list_index]
        if column:
            audio = AudioFile(list_path, frames, rate, offset, Embedded(column, line - 1, self.cache))
        else:
            audio = AudioFile(file or f"{self.root}{os.sep}{name}", frames, rate, offset)
        code = self.languages[language]
        marked = self.lexicon.apply(text, code) if self.lexicon and start in self.lexicon_rows else text
        model_text = text if self.lexicon is None else respelt_in_context(marked, code)
        return Clip(name, audio, model_text, self.speakers[speaker], code, self.source, line, text)


class TableWriter:
    """Collect a dataset's rows one by one, and store them in a `Table` on `close`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows = bytearray()
        self._strings = bytearray()
        self._speakers: dict[str, int] = {}
        self._languages: dict[str, int] = {}

    def add(
        self, line: int, name: str, file: str, offset: float, text: str, letters: int, speaker: str, language: str
    ) -> None:
        """Append one clip to the table, as a row of the transcript file that is currently being read.

        `file` is empty if the audio path follows from the clip's name.
        """
        strings = f"{name}\0{file}\0{text}".encode(errors="surrogatepass")
        speaker_index = self._speakers.setdefault(speaker, len(self._speakers))
        language_index = self._languages.setdefault(language, len(self._languages))
        self._rows += _pack(
            len(self._strings),
            len(strings),
            len(self._table.lists) - 1,
            line,
            speaker_index,
            language_index,
            letters,
            offset,
        )
        self._strings += strings

    def close(self) -> None:
        self._table.rows = np.frombuffer(self._rows, _ROW)
        self._table.strings = np.frombuffer(self._strings, np.uint8)
        self._table.speakers = list(self._speakers)
        self._table.languages = list(self._languages)


@dataclass(frozen=True, eq=False)
class Clips(Sequence[Clip]):
    """Present selected rows of one or more datasets as a sequence, creating each `Clip` only when it is accessed."""

    tables: tuple[Table, ...]
    which: NDArray[np.uint16]  # the index of each clip's table
    rows: NDArray[np.uint32]

    @classmethod
    def of(cls, table: Table) -> "Clips":
        return cls((table,), np.zeros(len(table.rows), np.uint16), np.arange(len(table.rows), dtype=np.uint32))

    @classmethod
    def joined(cls, groups: Iterable["Clips"]) -> "Clips":
        """Concatenate several sequences of clips."""
        parts = list(groups)
        tables = list(dict.fromkeys(table for part in parts for table in part.tables))
        which = [np.array([tables.index(table) for table in part.tables], np.uint16)[part.which] for part in parts]
        return cls(tuple(tables), np.concatenate(which), np.concatenate([part.rows for part in parts]))

    @property
    def lexicon(self) -> Lexicon:
        """Return the pronunciation lexicon that is applied to the clips' texts."""
        return Lexicon.of(self.tables[0].lexicon)

    def use_lexicon(self, lexicon: Lexicon) -> None:
        """Apply a pronunciation lexicon to the texts of all clips of the underlying datasets from now on."""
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
        for table, rows in self._batches():
            frames, rates = (table.measures[name][rows].tolist() for name in ("frames", "rate"))
            yield from map(table.clip, table.rows[rows].tolist(), frames, rates)

    def identities(self) -> Iterator[tuple[bytes, int, bytes, bytes, bytes]]:
        """Yield each clip's name, audio length, text, speaker and language, much faster than by creating `Clip`s."""
        for table, rows in self._batches():
            speakers, languages = table.encoded_labels
            columns = [table.rows[name][rows].tolist() for name in ("start", "size", "speaker", "language")]
            strings = table.strings.data
            frames = table.measures["frames"][rows].tolist()
            for start, size, speaker, language, count in zip(*columns, frames, strict=True):
                name, _, text = strings[start : start + size].tobytes().split(b"\0")
                # Editing a lexicon entry changes the identity of only the clips that contain its word.
                if table.lexicon and start in table.lexicon_rows:
                    marked = table.lexicon.apply(text.decode(errors="surrogatepass"), table.languages[language])
                    text = marked.encode(errors="surrogatepass")
                yield name, count, text, speakers[speaker], languages[language]

    def _batches(self) -> Iterator[tuple[Table, NDArray[np.uint32]]]:
        """Yield the clips' row numbers in order, in batches that each belong to one table."""
        changes = np.flatnonzero(np.diff(self.which)) + 1
        for start, end in pairwise(sorted({*range(0, len(self), _ROWS_PER_BATCH), *changes.tolist(), len(self)})):
            yield self.tables[self.which[start]], self.rows[start:end]

    def select(self, chosen: slice | NDArray[Any]) -> "Clips":
        """Return the clips that a slice, a boolean mask or an array of indices selects."""
        return Clips(self.tables, self.which[chosen], self.rows[chosen])

    def apart_from(self, others: "Clips") -> "Clips":
        """Return the clips that are not among `others`. Both sequences must come from the same single dataset."""
        return self.select(~np.isin(self.rows, others.rows))

    def column(self, name: str) -> NDArray[Any]:
        """Return one stored field or audio measurement, such as `offset` or `frames`, as an array over all clips."""
        values = np.empty(len(self), _ROW[name] if name in _FIELDS else MEASURE[name])
        done = 0
        for table, rows in self._batches():
            values[done : done + len(rows)] = (table.rows if name in _FIELDS else table.measures)[name][rows]
            done += len(rows)
        return values

    def seconds(self) -> NDArray[np.float64]:
        return self.column("frames") / self.column("rate").clip(min=1)

    def groups(self, field: str) -> tuple[list[str], NDArray[np.uint32]]:
        """Return the distinct speakers or languages, as `field` says, and each clip's index into that list."""
        names: dict[str, int] = {}
        indices = {}
        for table in self.tables:
            labels = table.speakers if field == "speaker" else table.languages
            indices[table] = np.array([names.setdefault(label, len(names)) for label in labels], np.uint32)
        runs = [indices[table][table.rows[field][rows]] for table, rows in self._batches()]
        return list(names), np.concatenate([np.zeros(0, np.uint32), *runs])

    def rejection(self, index: int, reason: str) -> Rejected:
        """Return a `Rejected` record for the clip at `index`, with the given reason."""
        table = self.tables[self.which[index]]
        clip = self[index]
        list_path, _ = table.lists[table.rows["list"][self.rows[index]]]
        return Rejected(list_path, clip.line, clip.name, reason, clip.audio.seconds if clip.audio.rate else 0.0)


class ClipIndex:
    """Index every clip's text cache key and speaker, so that batches can find other clips of the same speaker."""

    def __init__(self, clips: Sequence[Clip], training_clips: int) -> None:
        speaker_ids: dict[tuple[Path, str], int] = {}  # Two datasets may use one name for two people.
        self.text_keys = np.empty(len(clips), KEY)
        self._speakers = np.empty(len(clips), np.int32)
        for index, clip in enumerate(clips):
            self.text_keys[index] = text_key(clip.text, clip.language)
            self._speakers[index] = speaker_ids.setdefault((clip.source, clip.speaker), len(speaker_ids))
        training = self._speakers[:training_clips]
        self._by_speaker = training.argsort(kind="stable")
        self._starts = training[self._by_speaker].searchsorted(np.arange(len(speaker_ids) + 1))

    def siblings(self, clip: int) -> NDArray[np.int64]:
        """Return the indices of all training clips that have the same speaker as this clip, in ascending order."""
        speaker = self._speakers[clip]
        return self._by_speaker[self._starts[speaker] : self._starts[speaker + 1]]

    def sibling_counts(self, clips: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return, for each of these clips, how many training clips its speaker has."""
        speakers = self._speakers[clips]
        return self._starts[speakers + 1] - self._starts[speakers]
