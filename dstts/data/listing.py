"""Reading one dataset. Every row ends as a clip, or as a rejection with its reason."""

import os
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from dstts import files
from dstts.audio.files import AudioFile
from dstts.config.data import Source
from dstts.config.schema import validate
from dstts.data.cache import KEY
from dstts.data.clips import DEFAULT_SPEAKER, Clips, Rejected, Table, TableWriter
from dstts.data.measures import LONGEST_CLIP, SHORTEST_CLIP, Measure, Progress, audio_key, measure, measure_all
from dstts.data.readers import OpenDataset, open_dataset
from dstts.data.readers.locator import audio_ending, walk
from dstts.data.readers.rows import ListFile, Row, seconds_of, spoken_length
from dstts.data.readers.speakers import with_true_speakers
from dstts.errors import ConfigError, UserError
from dstts.text.detection import rank_languages
from dstts.text.inline import as_written
from dstts.text.languages import language_code, primary_language
from dstts.text.markup import without_html

_SLACK_SECONDS = 0.1  # Lists round their durations.
_MOST_NOTES = 5
_ROWS_TO_LOOK_AT = 20
_ODDS_OF_ANOTHER_LANGUAGE = 100  # A few names or numbers fit any language a little.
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
    spellings: dict[str, str] | None = None,
) -> Listing:
    """`language` and `speaker` are for the rows that get none from their list or from `dataset`.

    Names that differ only in case are one speaker. `spellings` remembers the first of each, from dataset to dataset.
    """
    source = dataset if isinstance(dataset, Source) else Source(path=dataset)
    found = open_dataset(source, source.language or language)
    return read_opened(found, source, language, speaker, cache, progress, spellings)


def read_opened(
    found: OpenDataset,
    source: Source,
    language: str,
    speaker: str = DEFAULT_SPEAKER,
    cache: Path | None = None,
    progress: Progress | None = None,
    spellings: dict[str, str] | None = None,
    longest: float = LONGEST_CLIP,
) -> Listing:
    table = Table(found.source, str(found.root), source.speaker or speaker, cache)
    collected = _Collector(table, source, language, {} if spellings is None else spellings)
    collected.take(found.lists)
    if not collected.format:
        raise UserError(f"{found.source} lists no clips.")

    def measure_row(row: int) -> Measure:
        file, offset, embedded = table.location(row)
        return measure(file, embedded.read(file) if embedded else None, offset, collected.durations[row] or None)

    table.measures, failures = measure_all(np.frombuffer(collected.keys, KEY), measure_row, cache, progress)
    unlisted = _unlisted(found.root, collected.files) if found.lists_all else []
    clips = Clips.of(table)
    notes = list(dict.fromkeys(unlisted + found.notes + collected.notes))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more remarks on {found.source} are not shown."]
    listing = Listing(found.source, collected.format, collected.mapping, notes, clips, collected.rejected)
    reasons = collected.in_other_languages(clips) | _wrong_lengths(clips, collected.durations, longest)
    return listing.without(reasons | failures | collected.problems)


class _Collector:
    def __init__(self, table: Table, source: Source, language: str, spellings: dict[str, str]) -> None:
        self._spellings = spellings
        self._table = table
        self._source = source
        self._language = language
        self._writer, self._inside = TableWriter(table), os.path.join(table.root, "")  # noqa: PTH118
        self._no_code = defaultdict[tuple[str, str], list[int]](list)  # rows, by their cell and the assumed language
        self.files = array("q")  # hashes of the paths of those that the rows name
        # of the first list that has rows
        self.format = ""
        self.mapping = dict[str, str]()
        self.keys = bytearray()
        self.durations = array("d")
        self.problems: dict[int, str] = {}  # of rows that are measured only to count the minutes lost
        self.rejected: list[Rejected] = []
        self.notes: list[str] = []

    def take(self, lists: Iterable[ListFile]) -> None:
        for listed in (with_true_speakers(each, self._source) for each in lists):
            self._table.lists.append((listed.source, listed.embedded))
            with files.reading(listed.source):
                status = listed.source.stat()
            for row in self._with_true_times(listed):
                self._add(listed, row, status)
            if not self.format and (self.keys or self.rejected):
                self.format = listed.format
                self.mapping = listed.mapping
            self.notes += listed.notes + listed.locator.notes()
        self._writer.close()

    def in_other_languages(self, clips: Clips) -> dict[int, str]:
        """Return the rows whose language cell is no code, unless their texts fit the language assumed for them."""
        reasons: dict[int, str] = {}
        for (cell, assumed), rows in self._no_code.items():
            ranking = rank_languages([clips[row].text for row in rows[:_ROWS_TO_LOOK_AT]])
            likeliest, probability = ranking[0]
            if probability > _ODDS_OF_ANOTHER_LANGUAGE * dict(ranking).get(primary_language(assumed), 1):
                reason = (
                    f"its language, '{cell[:40]}', is no code, and its text looks like {likeliest}, not {assumed}. "
                    "Write a code there, or set the dataset's `language`."
                )
                reasons |= dict.fromkeys(rows, reason)
        return reasons

    def _with_true_times(self, listed: ListFile) -> Iterator[Row]:
        """Some lists say where each clip began and ended in the recording that it has already been cut from."""
        rows = iter(listed.rows)
        first = list(islice(rows, _ROWS_TO_LOOK_AT))
        has_starts = "'offset'" not in listed.mapping.get("offset", "'offset'").lower()  # An `offset` is always meant.
        if has_starts and listed.format not in ("sidecar", "kaldi") and _already_cut(listed, first):
            self.notes.append(f"the clips of {listed.source} are cut already, so its times are not used.")
            return (row._replace(offset="") for row in chain(first, rows))
        return chain(first, rows)

    def _add(self, listed: ListFile, row: Row, list_status: os.stat_result) -> None:
        text = unicodedata.normalize("NFC", without_html(row.text))
        problem = row.problem or _text_problem(text)
        try:
            offset, duration = _stretch(row)
            if listed.embedded:
                name = row.audio
                file = ""
                key = audio_key(str(listed.source), list_status, f"{offset}|{duration}|{listed.embedded}|{row.line}")
            else:
                file, status = listed.locator.find(row.audio)
                self.files.append(hash(file))
                key = audio_key(file, status, f"{offset}|{duration}" if row.offset else "")
                name = file[len(self._inside) :] if file.startswith(self._inside) else listed.locator.name(file)
                name = unicodedata.normalize("NFC", name)
        except UserError as error:
            self.rejected.append(Rejected(listed.source, row.line, row.audio[:200], row.problem or str(error)))
            return
        if offset:
            name = f"{name}@{offset:.3f}"
        if problem:
            self.problems[len(self.durations)] = problem
            text = ""
        code = row.language and _code(row.language)
        speaker = _speaker(row.speaker) or listed.speaker or self._table.unnamed
        speaker = self._spellings.setdefault(speaker.casefold(), speaker)
        language = self._source.language or code or listed.language or self._language
        if row.language and not (code or problem or self._source.language):
            self._no_code[row.language, language].append(len(self.durations))
        file = "" if file == self._inside + name else file
        letters = spoken_length(as_written(text))
        self._writer.add(row.line, name, file, offset, text, letters, speaker, language)
        self.keys += key
        self.durations.append(duration)


def _stretch(row: Row) -> tuple[float, float]:
    """Its offset and its duration, which is 0 for all the rest."""
    if not row.offset:
        return 0.0, 0.0
    offset = seconds_of(row.offset)
    if row.end and seconds_of(row.end) <= offset:
        raise UserError(f"its end, {row.end}, is not after its start.")
    return offset, seconds_of(row.end) - offset if row.end else seconds_of(row.duration)


def _already_cut(listed: ListFile, rows: list[Row]) -> bool:
    """Whether no two rows share a file, and most files end before their rows do."""
    if len({row.audio for row in rows}) < len(rows):
        return False
    if listed.embedded:
        return True
    too_short = []
    for row in rows:
        with suppress(UserError):  # It is rejected in its turn.
            recording = AudioFile.open(Path(listed.locator.find(row.audio)[0]))
            too_short.append(recording.seconds < sum(_stretch(row)) - _SLACK_SECONDS)
    return 2 * sum(too_short) >= len(too_short) > 0


def _unlisted(root: Path, named: "array[int]") -> list[str]:
    """A note on the recordings that no row names."""
    known = np.unique(named)
    paths = filter(audio_ending, walk(root))
    count = 0
    example = ""
    while len(known) and (batch := list(islice(paths, 4096))):
        hashes = np.array([hash(f"{root}/{path}") for path in batch])
        lacking = np.flatnonzero(known.take(known.searchsorted(hashes), mode="clip") != hashes)
        count = count + len(lacking)
        example = example or (batch[lacking[0]] if len(lacking) else "")
    if not count:
        return []
    remedy = "Add rows for them, or have `dstts segment` transcribe them."
    return [f"{count} recording(s) in {root}, such as {example}, have no transcript and are left out. {remedy}"]


def _text_problem(text: str) -> str:
    if not text:
        return "it has no text."
    if ("\0" in text or not text.isascii()) and (damaged := _DAMAGED.search(text)):
        return f"its text holds U+{ord(damaged[0]):04X}, the trace of a wrong encoding. Type it again."
    return "" if _SPOKEN.search(text) else "its text has nothing to pronounce."


_code = lru_cache(maxsize=1024)(language_code)


@lru_cache(maxsize=1024)
def _speaker(cell: str) -> str:
    name = re.sub(r"^(\d+)\.0+$", r"\1", cell)  # pandas turns a column of numbers with a gap into fractions.
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def _wrong_lengths(clips: Clips, durations: "array[float]", longest: float) -> dict[int, str]:
    seconds = clips.seconds()
    wanted = np.frombuffer(durations)
    offsets = clips.column("offset")
    cut_short = (seconds < wanted - _SLACK_SECONDS) | ((offsets > 0) & (seconds == 0))
    reasons = {}
    for row in np.flatnonzero(cut_short | (seconds < SHORTEST_CLIP) | (seconds > longest)).tolist():
        if cut_short[row]:
            reasons[row] = f"it runs to {offsets[row] + wanted[row]:.2f} s, past the end of its recording."
        else:
            remedy = " Cut it with `dstts segment`." if seconds[row] > LONGEST_CLIP else ""
            limits = f"a clip takes {SHORTEST_CLIP} to {LONGEST_CLIP} s"
            reasons[row] = f"it lasts {seconds[row]:.2f} s, and {limits}.{remedy}"
    return reasons
