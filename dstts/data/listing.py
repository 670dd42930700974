"""Read one dataset, and turn each of its rows into a usable clip or a rejection with a reason."""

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
from dstts.config.data import Source
from dstts.config.schema import validate_settings
from dstts.data.cache import KEY
from dstts.data.clips import DEFAULT_SPEAKER, Clips, Rejected, Table, TableWriter
from dstts.data.measures import LONGEST_CLIP, SHORTEST_CLIP, Measure, Progress, audio_key, measure, measure_all
from dstts.data.readers import OpenDataset, open_dataset
from dstts.data.readers.locator import audio_ending, walk
from dstts.data.readers.rows import SLACK_SECONDS, ListFile, Row, seconds_of, spoken_length
from dstts.data.readers.speakers import with_true_speakers
from dstts.errors import ConfigError, UserError
from dstts.text.detection import rank_languages
from dstts.text.inline import as_written
from dstts.text.languages import language_code, primary_language
from dstts.text.markup import without_html

_MAX_NOTES = 5
_SAMPLE_ROWS = 20
_ODDS_OF_ANOTHER_LANGUAGE = 100  # A few names or numbers fit any language a little.
_DAMAGED = re.compile("[\0\ud800-\udfff\ufffd]")
_SPOKEN = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class Listing:
    """Hold one dataset as it was read: its format, its usable clips and its rejected rows."""

    source: Path
    format: str
    mapping: Mapping[str, str]  # where the audio, the text and each other field were taken from
    notes: list[str]  # warnings about what was assumed or skipped
    clips: Clips
    rejected: list[Rejected]

    @property
    def rows(self) -> int:
        return len(self.clips) + len(self.rejected)

    def without(self, reasons: Mapping[int, str]) -> "Listing":
        """Return a copy of the dataset with more clips rejected, given a dict from clip index to rejection reason."""
        is_kept = np.ones(len(self.clips), bool)
        is_kept[list(reasons)] = False
        rejected = self.rejected + [self.clips.rejection(index, reason) for index, reason in reasons.items()]
        rejected.sort(key=lambda row: (str(row.source), row.line))
        return replace(self, clips=self.clips.select(is_kept), rejected=rejected)


def source_from_flags(keys: Mapping[str, Any], options: Mapping[str, Any]) -> Source:
    """Merge the command-line options that the user gave over a dataset's config keys, and validate the result."""
    try:
        return validate_settings(
            Source, {**keys, **{key: value for key, value in options.items() if value is not None}}
        )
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
    """Read a dataset, measure its audio, and return its clips and its rejected rows.

    `language` and `speaker` apply to the rows that get none from their transcript file or from the dataset's settings.
    Speaker names that differ only in case are one speaker, and `spellings` remembers the first spelling across
    datasets.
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
    """Measure the audio of a dataset whose transcript files have been found, and return its clips and rejected rows.

    Clips of more than `longest` seconds are rejected. `read_dataset` explains the other arguments.
    """
    table = Table(found.source, str(found.root), source.speaker or speaker, cache)
    collector = _Collector(table, source, language, {} if spellings is None else spellings)
    collector.add_lists(found.lists)
    if not collector.format:
        raise UserError(f"{found.source} lists no clips.")

    def measure_row(row: int) -> Measure:
        audio = table.clip(table.rows.item(row), 0, 0).audio
        return measure(str(audio.file), audio.embedded_bytes(), audio.offset, collector.durations[row] or None)

    table.measures, failures = measure_all(np.frombuffer(collector.keys, KEY), measure_row, cache, progress)
    unlisted = _note_on_unlisted_audio(found.root, collector.files) if found.lists_all else []
    clips = Clips.of(table)
    notes = list(dict.fromkeys(unlisted + found.notes + collector.notes))
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES} more remarks on {found.source} are not shown."]
    listing = Listing(found.source, collector.format, collector.mapping, notes, clips, collector.rejected)
    reasons = collector.language_mismatches(clips) | _wrong_lengths(clips, collector.durations, longest)
    return listing.without(reasons | failures | collector.problems)


class _Collector:
    """Find the audio file, speaker and language for each row of a dataset's transcript files, and store them."""

    def __init__(self, table: Table, source: Source, language: str, spellings: dict[str, str]) -> None:
        self._spellings = spellings
        self._table = table
        self._source = source
        self._language = language
        self._writer = TableWriter(table)
        self._root = os.path.join(table.root, "")  # noqa: PTH118
        # the rows whose language cell is no known code, by that cell and by the language that is assumed instead
        self._unknown_languages = defaultdict[tuple[str, str], list[int]](list)
        self.files = array("q")  # hashes of the paths of the audio files that the rows name
        # The format and the mapping are those of the first list that has rows.
        self.format = ""
        self.mapping = dict[str, str]()
        self.keys = bytearray()
        self.durations = array("d")
        self.problems: dict[int, str] = {}  # These rows are measured only to count the minutes that are lost.
        self.rejected: list[Rejected] = []
        self.notes: list[str] = []

    def add_lists(self, lists: Iterable[ListFile]) -> None:
        for listed in (with_true_speakers(each, self._source) for each in lists):
            self._table.lists.append((listed.source, listed.embedded))
            with files.reading(listed.source):
                status = listed.source.stat()
            for row in self._without_stale_times(listed):
                self._add(listed, row, status)
            if not self.format and (self.keys or self.rejected):
                self.format = listed.format
                self.mapping = listed.mapping
            self.notes += listed.notes + listed.locator.notes()
        self._writer.close()

    def language_mismatches(self, clips: Clips) -> dict[int, str]:
        """Return rejection reasons for rows whose language code is invalid and whose text is in another language."""
        reasons: dict[int, str] = {}
        for (cell, assumed), rows in self._unknown_languages.items():
            ranking = rank_languages([clips[row].text for row in rows[:_SAMPLE_ROWS]])
            likeliest, probability = ranking[0]
            if probability > _ODDS_OF_ANOTHER_LANGUAGE * dict(ranking).get(primary_language(assumed), 1):
                reasons |= dict.fromkeys(
                    rows,
                    f"its language, '{cell[:40]}', is no code, and its text looks like {likeliest}, not {assumed}. "
                    "Write a code there, or set the dataset's `language`.",
                )
        return reasons

    def _without_stale_times(self, listed: ListFile) -> Iterator[Row]:
        """Return a transcript file's rows, and drop their start times if the clips are already separate files."""
        rest = iter(listed.rows)
        first = list(islice(rest, _SAMPLE_ROWS))
        has_starts = "'offset'" not in listed.mapping.get("offset", "'offset'").lower()  # An `offset` is always meant.
        if has_starts and listed.format not in ("sidecar", "kaldi") and _already_cut(listed, first):
            self.notes.append(f"the clips of {listed.source} are cut already, so its times are not used.")
            return (row._replace(offset="") for row in chain(first, rest))
        return chain(first, rest)

    def _add(self, listed: ListFile, row: Row, list_status: os.stat_result) -> None:
        text = unicodedata.normalize("NFC", without_html(row.text))
        problem = row.problem or _text_problem(text)
        try:
            offset, duration = _time_range(row)
            if listed.embedded:
                name = row.audio
                file = ""
                key = audio_key(str(listed.source), list_status, f"{offset}|{duration}|{listed.embedded}|{row.line}")
            else:
                file, status = listed.locator.find(row.audio)
                self.files.append(hash(file))
                key = audio_key(file, status, f"{offset}|{duration}" if row.offset else "")
                name = file.removeprefix(self._root) if file.startswith(self._root) else listed.locator.name(file)
                name = unicodedata.normalize("NFC", name)
        except UserError as error:
            self.rejected.append(Rejected(listed.source, row.line, row.audio[:200], row.problem or str(error)))
            return
        if offset:
            name = f"{name}@{offset:.3f}"
        if problem:
            self.problems[len(self.durations)] = problem
            text = ""
        code = row.language and _cached_language_code(row.language)
        speaker = _speaker_name(row.speaker) or listed.speaker or self._table.unnamed
        speaker = self._spellings.setdefault(speaker.casefold(), speaker)
        language = self._source.language or code or listed.language or self._language
        if row.language and not (code or problem or self._source.language):
            self._unknown_languages[row.language, language].append(len(self.durations))
        file = "" if file == self._root + name else file
        self._writer.add(row.line, name, file, offset, text, spoken_length(as_written(text)), speaker, language)
        self.keys += key
        self.durations.append(duration)


def _time_range(row: Row) -> tuple[float, float]:
    """Return a row's offset and duration in seconds. A duration of 0 means the rest of the recording."""
    if not row.offset:
        return 0.0, 0.0
    offset = seconds_of(row.offset)
    if row.end and seconds_of(row.end) <= offset:
        raise UserError(f"its end, {row.end}, is not after its start.")
    return offset, seconds_of(row.end) - offset if row.end else seconds_of(row.duration)


def _already_cut(listed: ListFile, rows: list[Row]) -> bool:
    """Tell whether the rows name clips that were already cut out, so that their start and end times do not apply.

    That is so if no two rows share a file, and most files are shorter than their row's end time.
    """
    if len({row.audio for row in rows}) < len(rows):
        return False
    if listed.embedded:
        return True
    too_short = []
    for row in rows:
        with suppress(UserError):  # Such a row is rejected later.
            too_short.append(listed.locator.seconds(row.audio) < sum(_time_range(row)) - SLACK_SECONDS)
    return 2 * sum(too_short) >= len(too_short) > 0


def _note_on_unlisted_audio(root: Path, named: "array[int]") -> list[str]:
    """Return a warning about the audio files under `root` that no row of the dataset names, if there are any."""
    known = np.unique(named)
    paths = filter(audio_ending, walk(root))
    count = 0
    example = ""
    while len(known) and (batch := list(islice(paths, 4096))):
        hashes = np.array([hash(f"{root}/{path}") for path in batch])
        lacking = np.flatnonzero(known.take(known.searchsorted(hashes), mode="clip") != hashes)
        if len(lacking) and not count:
            example = batch[lacking[0]]
        count += len(lacking)
    if not count:
        return []
    return [
        f"{count} recording(s) in {root}, such as {example}, have no transcript and are left out. "
        "Add rows for them, or have `dstts segment` transcribe them."
    ]


def _text_problem(text: str) -> str:
    """Return the reason why a transcript cannot be used, or an empty string if it can."""
    if not text:
        return "it has no text."
    if ("\0" in text or not text.isascii()) and (damaged := _DAMAGED.search(text)):
        return f"its text holds U+{ord(damaged[0]):04X}, the trace of a wrong encoding. Type it again."
    return "" if _SPOKEN.search(text) else "its text has nothing to pronounce."


_cached_language_code = lru_cache(maxsize=1024)(language_code)


@lru_cache(maxsize=1024)
def _speaker_name(cell: str) -> str:
    name = re.sub(r"^(\d+)\.0+$", r"\1", cell)  # pandas turns a column of numbers with a gap into floats.
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def _wrong_lengths(clips: Clips, durations: "array[float]", longest: float) -> dict[int, str]:
    """Return rejection reasons for the clips that are too short, too long, or run past the end of their recording."""
    seconds = clips.seconds()
    wanted = np.frombuffer(durations)
    offsets = clips.column("offset")
    cut_short = (seconds < wanted - SLACK_SECONDS) | ((offsets > 0) & (seconds == 0))
    reasons = {}
    for row in np.flatnonzero(cut_short | (seconds < SHORTEST_CLIP) | (seconds > longest)).tolist():
        if cut_short[row]:
            reasons[row] = f"it runs to {offsets[row] + wanted[row]:.2f} s, past the end of its recording."
        else:
            remedy = " Cut it with `dstts segment`." if seconds[row] > LONGEST_CLIP else ""
            reasons[row] = (
                f"it lasts {seconds[row]:.2f} s, and a clip takes {SHORTEST_CLIP} to {LONGEST_CLIP} s.{remedy}"
            )
    return reasons
