"""Who speaks, where a list has no column that is named for it. Its first rows decide."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from dstts.audio.files import AudioFile
from dstts.config.data import Source
from dstts.data.readers.columns import SOURCE_COLUMN, could_be_name, plain_name
from dstts.data.readers.labels import Labels
from dstts.data.readers.locator import Locator, audio_ending
from dstts.data.readers.rows import SAMPLE_LINES, SEVERAL_SPEAKERS, ListFile, Row
from dstts.errors import UserError
from dstts.text.markup import without_html

_IN_TEXT = "the name in front of its text"
_RECORDINGS_TO_OPEN = 10
_SLACK_SECONDS = 0.1
# What a `source` column holds when it tells where a recording came from.
_ORIGIN = re.compile(
    r"[/\\]|\.(com|org|net)\b|youtube|podcast|audiobook|radio|^libri|common.?voice|wikipedia|ljspeech|vctk|emilia|"
    r"^(books?|web|tv|news|studio|synthetic|original|human|manual|whisper|tts|asr)$",
    re.IGNORECASE,
)


def with_true_speakers(listed: ListFile, source: Source) -> ListFile:
    """Drop a guessed column of speakers that holds something else, and take speakers from the front of the texts."""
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
    filled = [cell for cell in cells if cell]
    if len(filled) > 10 and len(set(filled)) == len(filled):  # an id for each row
        return False
    return all(could_be_name(cell) and not audio_ending(cell) and not _ORIGIN.search(cell) for cell in set(filled))


def _are_durations(rows: Sequence[Row], locator: Locator) -> bool:
    """Tell whether the speaker cells hold their recordings' lengths, as `2.0` seconds or `2000` milliseconds."""
    matches = []
    for row in rows[:_RECORDINGS_TO_OPEN]:
        if not re.fullmatch(r"\d{1,3}[.,]0+|[1-9]\d{2,5}", row.speaker):
            return False
        stated = int(row.speaker) / 1000 if row.speaker.isdecimal() else float(row.speaker.replace(",", "."))
        with suppress(UserError):  # The row is rejected in its turn.
            recording = AudioFile.open(Path(locator.find(row.audio)[0]))
            matches.append(abs(recording.seconds - stated) <= _SLACK_SECONDS)
    return bool(matches) and all(matches)
