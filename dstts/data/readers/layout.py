"""Learning a list's separator, header and columns from its first lines."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dstts.config.data import Source
from dstts.data.readers import columns as names
from dstts.data.readers.cells import PUNCTUATION, SEPARATORS, Dialect, dialect_of
from dstts.data.readers.columns import Columns
from dstts.data.readers.guessing import LAYOUTS, guess
from dstts.data.readers.lines import Line
from dstts.data.readers.locator import Locator
from dstts.data.readers.walking import audio_ending
from dstts.errors import UserError

_HEADER_WITHIN = 30  # lines
_LINES_TO_LOOK_UP = 50
_CELLS_TO_LOOK_UP = 12


@dataclass(frozen=True)
class Layout:
    format: str
    dialect: Dialect
    columns: Columns
    width: int
    header: tuple[str, ...] = ()
    header_line: int = 0
    tight: bool = False


def learn_layout(path: Path, sample: list[Line], source: Source, locator: Locator) -> Layout:
    given, texts = source.columns or {}, [text for _, text in sample]
    dialects = [dialect_of(mark, texts) for mark in ([source.separator] if source.separator else SEPARATORS)]
    if layout := _by_header(path, sample, dialects, source, locator):
        return layout
    if named := [column for column in given.values() if column and not column.isdecimal()]:
        raise UserError(f"{path} has no header with the column '{named[0]}'. Check the name, or give its number.")

    dialect, audio = _separator_and_audio(path, texts, dialects, source, locator)
    mark = dialect.separator
    tight = mark in PUNCTUATION and 2 * sum(text.partition(mark)[2][:1] == " " for text in texts) < len(texts)
    rows = [cells for text in texts if sum(map(bool, cells := dialect.split(text, tight))) > 1]
    if len(rows) > 1 and not _is_audio(rows[0], audio, locator) and _is_audio(rows[1], audio, locator):
        del rows[0]  # It may be a header in words that are not known here.
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda count: (widths[count], count), default=2)
    chosen: Columns = {role: (int(column) - 1,) for role, column in given.items() if column}
    if beyond := [place for (place,) in chosen.values() if place >= max(widths, default=2)]:
        raise UserError(f"{path} has no column {beyond[0] + 1}: its lines have {width}.")

    columns: Columns
    if "text" in chosen:
        kind, columns = "table", {"audio": (audio,)}
    elif source.format in LAYOUTS:
        kind, columns = source.format, LAYOUTS["ljspeech" if width == 2 else source.format]
    else:
        taken = {place for role, (place,) in chosen.items() if role != "audio"}
        rest = [["" if place in taken else cell for place, cell in enumerate(row)] for row in rows]
        kind, columns = guess(path, rest, chosen.get("audio", (audio,))[0], width)
    used = {place for (place,) in chosen.values()}
    free = {role: tuple(n for n in places if n < width and n not in used) for role, places in columns.items()}
    columns = {role: places for role, places in free.items() if places and role not in given} | chosen
    if not {"audio", "text"} <= columns.keys():
        raise UserError(f"{path}: it is unclear which columns have the audio and the text. {names.OVERRIDE}")
    return Layout(kind, dialect, columns, max(width, *(place + 1 for place in used), 0), tight=tight)


def _by_header(
    path: Path, sample: list[Line], dialects: list[Dialect], source: Source, locator: Locator
) -> Layout | None:
    given = source.columns or {}
    named = [names.plain(column) for column in given.values() if column and not column.isdecimal()]
    for place, (number, text) in enumerate(sample[:_HEADER_WITHIN]):
        for dialect in dialects:
            header = tuple(Dialect(dialect.separator).split(text))
            known = names.by_names(header, {})
            is_header = {"audio", "text"} <= known.keys() or set(named) & set(map(names.plain, header))
            # A header may name only some of its columns in known words, but then it names no recording.
            partly = place == 0 and known and len(header) > 1 and not any(map(audio_ending, header))
            if len(header) < 2 or not (is_header or (partly and not any(map(locator.has, header)))):
                continue
            columns = names.by_names(header, given)
            rows = [dialect.split(text) for _, text in sample[place + 1 :]]
            if not is_header and not (rows and 2 * sum(len(row) >= len(header) for row in rows) > len(rows)):
                continue
            filled = [n for n, name in enumerate(header) if name]
            if len(filled) == 2:  # One name is enough to tell the other.
                for role, other in (("audio", "text"), ("text", "audio")):
                    if role not in columns and role not in given and len(columns) == 1 and other in columns:
                        columns[role] = tuple(n for n in filled if n not in columns[other])
            if "audio" not in columns and "audio" not in given:  # Then its cells tell.
                count, found = _best_column(
                    dialect, [text for _, text in sample[place + 1 :][:_LINES_TO_LOOK_UP]], locator.has
                )
                columns |= {"audio": (found,)} if count and (found,) not in columns.values() else {}
            names.require(path, header, given, columns)
            return Layout(names.format_of(header), dialect, columns, len(header), header, number)
    return None


def _separator_and_audio(
    path: Path, texts: list[str], dialects: list[Dialect], source: Source, locator: Locator
) -> tuple[Dialect, int]:
    """The reading under which one column names the most recordings."""
    lines = texts[:: max(1, len(texts) // _LINES_TO_LOOK_UP)]
    tests: list[Callable[[str], object]] = [locator.exactly, locator.has, audio_ending]
    for test in tests:
        scores = [(*_best_column(dialect, lines, test), dialect) for dialect in dialects]
        count, audio, dialect = max(scores, key=lambda score: score[0])
        if not source.separator and 2 * count < _best_column(Dialect(" "), lines, test, columns=1)[0]:
            return Dialect(" "), 0
        if 2 * count >= len(lines) or (count and test is not tests[0]):
            return dialect, audio
    for dialect in dialects:
        if 2 * sum(dialect.separator in text for text in texts) >= len(texts):
            return dialect, 0
    raise UserError(
        f"{path} has no `|`, tab, semicolon or comma between an audio file and its text. "
        "Write lines such as `wavs/0001.wav|The text.`, or set the separator."
    )


def _best_column(
    dialect: Dialect, lines: list[str], test: Callable[[str], object], columns: int = _CELLS_TO_LOOK_UP
) -> tuple[int, int]:
    """How many different recordings it names, and its place."""
    rows = [cells for line in lines if len(cells := dialect.split(line)) > 1]
    hits = [{row[n] for row in rows if n < len(row) and row[n] and test(row[n])} for n in range(columns)]
    best = max(range(columns), key=lambda n: (len(hits[n]), sum(map(bool, map(audio_ending, hits[n]))), -n))
    return len(hits[best]), best


def _is_audio(row: list[str], place: int, locator: Locator) -> bool:
    return place < len(row) and bool(audio_ending(row[place]) or locator.has(row[place]))
