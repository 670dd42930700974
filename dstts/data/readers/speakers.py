"""Work out the speakers of a list that has no column named for them, from the list's first rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from dstts.config.data import Source
from dstts.data.readers.columns import SOURCE_COLUMN, could_be_name, plain_name
from dstts.data.readers.labels import Labels
from dstts.data.readers.locator import Locator, audio_ending
from dstts.data.readers.rows import SAMPLE_LINES, SEVERAL_SPEAKERS, SLACK_SECONDS, ListFile, Row
from dstts.errors import UserError
from dstts.text.markup import without_html

_IN_TEXT = "the name in front of its text"
_MAX_RECORDINGS_TO_OPEN = 10
# A `source` column with such values says where a recording came from, and not who speaks.
_ORIGIN = re.compile(
    r"[/\\]|\.(com|org|net)\b|youtube|podcast|audiobook|radio|^libri|common.?voice|wikipedia|ljspeech|vctk|emilia|"
    r"^(books?|web|tv|news|studio|synthetic|original|human|manual|whisper|tts|asr)$",
    re.IGNORECASE,
)


def with_true_speakers(listed: ListFile, source: Source) -> ListFile:
    """Correct a list's speakers: ignore a wrongly guessed speaker column, and take names from the texts' starts."""
    if "speaker" in (source.columns or {}):
        return listed
    rest = iter(listed.rows)
    first = list(islice(rest, SAMPLE_LINES))
    rows: Iterator[Row] = chain(first, rest)
    mapping = listed.mapping

    column = mapping.get("speaker", "")
    has_origins = plain_name(column) == SOURCE_COLUMN and not _are_names([row.speaker for row in first])
    has_durations = column.startswith("column ") and not source.format and _are_durations(first, listed.locator)
    if has_origins or has_durations:
        rows = (row._replace(speaker="") for row in rows)
        mapping = {role: place for role, place in mapping.items() if role != "speaker"}

    labels = Labels.of_list([without_html(row.text) for row in first if row.text])
    if labels.names:
        rows = (_without_label(row, labels) for row in rows)
        mapping = mapping | {"speaker": mapping.get("speaker", _IN_TEXT)}
    return replace(listed, rows=rows, mapping=mapping)


def _without_label(row: Row, labels: Labels) -> Row:
    label, words = labels.split(without_html(row.text))
    if not label or row.speaker.casefold() not in ("", label.casefold()):
        return row
    problem = SEVERAL_SPEAKERS if labels.changes_speaker(words) else ""
    return row._replace(text=words, speaker=row.speaker or label, problem=row.problem or problem)


def _are_names(cells: Sequence[str]) -> bool:
    """Tell whether a column's cells look like speaker names, and not like row ids, file names or recording sources."""
    filled = [cell for cell in cells if cell]
    if len(filled) > 10 and len(set(filled)) == len(filled):  # an id for each row
        return False
    return all(could_be_name(cell) and not audio_ending(cell) and not _ORIGIN.search(cell) for cell in set(filled))


def _are_durations(rows: Sequence[Row], locator: Locator) -> bool:
    """Tell whether the supposed speaker cells really hold the recordings' durations, in seconds or milliseconds."""
    matches = []
    for row in rows[:_MAX_RECORDINGS_TO_OPEN]:
        if not re.fullmatch(r"\d{1,3}[.,]0+|[1-9]\d{2,5}", row.speaker):
            return False
        stated = int(row.speaker) / 1000 if row.speaker.isdecimal() else float(row.speaker.replace(",", "."))
        with suppress(UserError):  # Such a row is rejected later.
            matches.append(abs(locator.seconds(row.audio) - stated) <= SLACK_SECONDS)
    return bool(matches) and all(matches)
