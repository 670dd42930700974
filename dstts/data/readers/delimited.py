"""Read CSV-like transcript files, such as those of LJSpeech, Coqui, Piper and Common Voice."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from dstts.config.data import ROLES, Source
from dstts.data.readers.columns import (
    COLUMNS_HINT,
    LAYOUTS,
    Columns,
    are_labels,
    columns_by_name,
    describe_columns,
    format_of,
    guess_columns,
    plain_name,
    require_columns,
    resembles,
    with_explicit_times,
    with_source_column,
)
from dstts.data.readers.locator import Locator, audio_ending
from dstts.data.readers.rows import LONGEST_LINE, TOO_LONG, Line, ListFile, Row, TextFile
from dstts.data.readers.spreadsheets import line_restorer, unescape_cell
from dstts.errors import UserError, short_list

SEPARATORS = ("|", "\t", ";", ",")
PUNCTUATION = (";", ",")
_MAX_LINES_BEFORE_HEADER = 30
_LINES_TO_LOOK_UP = 50
_CELLS_TO_LOOK_UP = 12
_MAX_LINES_IN_A_CELL = 8


@dataclass(frozen=True, slots=True)
class Dialect:
    """Split a line of a CSV-like transcript file into cells, treating quotes as special only around a whole cell.

    The csv module cannot be used: after one unclosed quote it merges the following rows, and such quotes are common in
    transcripts.
    """

    separator: str
    quoting: bool = True  # If false, the quotes around a cell are part of its text, unless the cell needs quoting.

    def split(self, line: str, tight: bool = False) -> list[str]:
        """Return a line's cells. With `tight`, a comma or semicolon before a space does not separate cells."""
        if self.separator == " ":
            return line.split(maxsplit=1)
        if '"' not in line and not tight:
            return [cell.strip() for cell in line.split(self.separator)]
        cells = []
        pattern = _cell_pattern(self.separator, tight and self.separator in PUNCTUATION)
        for match in pattern.finditer(self.separator + line):
            cell = match[0][1:]
            inside = match[1]
            if inside is not None and (self.quoting or any(mark in inside for mark in ('""', "\n", self.separator))):
                cell = inside.replace('""', '"')
            cells.append(cell.replace("\n", " ").strip())
        return cells


def _dialect_of(separator: str, lines: Sequence[str]) -> Dialect:
    """Decide from sample lines whether a transcript file with this separator puts its cells in quotes.

    Files separated by `|` or tabs mostly come from programs that do no quoting.
    """
    if separator in PUNCTUATION:
        return Dialect(separator)
    cells = [cell.strip() for line in lines for cell in line.split(separator)]
    quoted = [cell for cell in cells if len(cell) > 1 and cell[0] == cell[-1] == '"']
    # A program that quotes every text quotes the file's name too, so all its cells but the numbers have quotes.
    mark = re.escape(separator)
    text = ' *+"(?:[^"]|"")*+" *+'
    rows = [line for line in lines if separator in line]
    all_quoted = re.compile(f"{text}(?:{mark}(?:{text}|[0-9.]*+))++")
    always = 2 * sum(bool(all_quoted.fullmatch(row)) for row in rows) > len(rows)
    # Excel, when it saves with tabs, quotes just the cells that hold a comma or a quote.
    by_excel = separator == "\t" and quoted and quoted == [cell for cell in cells if "," in cell or '"' in cell]
    return Dialect(separator, always or bool(by_excel and all("," in cell or '""' in cell for cell in quoted)))


@cache
def _cell_pattern(separator: str, tight: bool) -> re.Pattern[str]:
    mark = re.escape(separator)
    bare = f"(?:[^{mark}]|{mark}(?= ))*+" if tight else f"[^{mark}]*+"
    return re.compile(f'{mark}(?: *+"((?:[^"]|"")*+)" *+(?={mark}|$)|{bare})')


@dataclass(frozen=True)
class ListLayout:
    """Hold the layout of a CSV-like transcript file: its separator, its header and what each column contains."""

    format: str
    dialect: Dialect
    columns: Columns
    width: int
    header: tuple[str, ...] = ()
    header_line: int = 0
    tight: bool = False


def _detect_layout(path: Path, sample: list[Line], source: Source, locator: Locator) -> ListLayout:
    """Detect a transcript file's separator, its header and what each column contains, from its first lines."""
    given = source.columns or {}
    texts = [text for _, text in sample]
    dialects = [_dialect_of(mark, texts) for mark in ([source.separator] if source.separator else SEPARATORS)]
    if layout := _layout_from_header(path, sample, dialects, source, locator):
        return layout
    if named := _named_columns(source):
        raise UserError(f"{path} has no header with the column '{named[0]}'. Check the name, or give its number.")

    dialect, audio = _separator_and_audio(path, texts, dialects, source, locator)
    mark = dialect.separator
    tight = mark in PUNCTUATION and 2 * sum(text.partition(mark)[2][:1] == " " for text in texts) < len(texts)
    rows = [dialect.split(text, tight) for text in texts]
    rows = [cells for cells in rows if sum(map(bool, cells)) > 1]
    if len(rows) > 1 and not _is_audio(rows[0], audio, locator) and _is_audio(rows[1], audio, locator):
        del rows[0]  # It may be a header in words that are not known here.
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda count: (widths[count], count), default=2)
    chosen: Columns = {role: (int(column) - 1,) for role, column in given.items() if column}
    if beyond := [place for (place,) in chosen.values() if place >= max(widths, default=2)]:
        raise UserError(f"{path} has no column {beyond[0] + 1}: its lines have {width}.")

    if "text" in chosen:
        kind = "table"
        columns: Columns = {"audio": (audio,)}
    elif source.format in LAYOUTS:
        kind = source.format
        columns = LAYOUTS["ljspeech" if width == 2 else source.format]
    else:
        taken = {place for role, (place,) in chosen.items() if role != "audio"}
        rest = [["" if place in taken else cell for place, cell in enumerate(row)] for row in rows]
        kind, columns = guess_columns(path, rest, chosen.get("audio", (audio,))[0], width)
    used = {place for (place,) in chosen.values()}
    free = {role: tuple(n for n in places if n < width and n not in used) for role, places in columns.items()}
    columns = {role: places for role, places in free.items() if places and role not in given} | chosen
    if not {"audio", "text"} <= columns.keys():
        raise UserError(f"{path}: it is unclear which columns have the audio and the text. {COLUMNS_HINT}")
    return ListLayout(kind, dialect, columns, max(width, *(place + 1 for place in used), 0), tight=tight)


def _named_columns(source: Source) -> list[str]:
    """Return the columns that the user has chosen by name and not by number."""
    return [column for column in (source.columns or {}).values() if column and not column.isdecimal()]


def _layout_from_header(
    path: Path, sample: list[Line], dialects: list[Dialect], source: Source, locator: Locator
) -> ListLayout | None:
    """Return the column layout that a transcript file's header gives, or None if its first lines have no header."""
    given = source.columns or {}
    named = set(map(plain_name, _named_columns(source)))
    for place, (number, text) in enumerate(sample[:_MAX_LINES_BEFORE_HEADER]):
        for dialect in dialects:
            header = tuple(Dialect(dialect.separator).split(text))
            known = columns_by_name(header, {})
            is_header = {"audio", "text"} <= known.keys() or named & set(map(plain_name, header))
            # A header may name only some of its columns in known words, but then it names no recording.
            partly = place == 0 and known and len(header) > 1 and not any(map(audio_ending, header))
            if len(header) < 2 or not (is_header or (partly and not any(map(locator.has, header)))):
                continue
            if dialect.separator == "\t" and {"audio_file", "language"} <= set(header):
                dialect = Dialect("\t")  # `dstts tune` quotes its cells.
            columns = columns_by_name(header, given)
            below = [text for _, text in sample[place + 1 :]]
            rows = list(map(dialect.split, below))
            if not is_header and not (rows and 2 * sum(len(row) >= len(header) for row in rows) > len(rows)):
                continue
            filled = [n for n, name in enumerate(header) if name]
            if len(filled) == 2:  # One name is enough to tell the other.
                for role, other in (("audio", "text"), ("text", "audio")):
                    if role not in columns and role not in given and len(columns) == 1 and other in columns:
                        columns[role] = tuple(n for n in filled if n not in columns[other])
            if "audio" not in columns and "audio" not in given:  # The cells then show which column it is.
                count, found = _best_column(dialect, below[:_LINES_TO_LOOK_UP], locator.has)
                columns |= {"audio": (found,)} if count and (found,) not in columns.values() else {}
            columns = with_source_column(columns, header, given)
            require_columns(path, header, given, columns)
            return ListLayout(format_of(header), dialect, columns, len(header), header, number)
    return None


def _separator_and_audio(
    path: Path, texts: list[str], dialects: list[Dialect], source: Source, locator: Locator
) -> tuple[Dialect, int]:
    """Find a transcript file's separator and audio column, as those for which the most cells name audio files."""
    lines = texts[:: max(1, len(texts) // _LINES_TO_LOOK_UP)]
    tests: list[Callable[[str], object]] = [locator.exactly, locator.has, audio_ending]
    for test in tests:
        candidates = [(*_best_column(dialect, lines, test), dialect) for dialect in dialects]
        count, audio, dialect = max(candidates, key=lambda score: score[0])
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
    """Find the column in which the most distinct cells satisfy a predicate, and return that count and its index."""
    rows = [cells for cells in map(dialect.split, lines) if len(cells) > 1]
    hits = [{row[n] for row in rows if n < len(row) and row[n] and test(row[n])} for n in range(columns)]
    best = max(range(columns), key=lambda n: (len(hits[n]), sum(map(bool, map(audio_ending, hits[n]))), -n))
    return len(hits[best]), best


def _is_audio(row: list[str], place: int, locator: Locator) -> bool:
    return place < len(row) and bool(audio_ending(row[place]) or locator.has(row[place]))


def read_delimited(file: TextFile, sample: list[Line], source: Source, locator: Locator) -> ListFile:
    """Read a CSV-like transcript file, after detecting its separator and columns from its first lines."""
    restore = line_restorer([text for _, text in sample])
    sample = [(number, restore(text)) for number, text in sample]
    layout = _detect_layout(file.path, sample, source, locator)
    titles = _title_lines(sample, layout, locator)

    def rows() -> Iterator[Row]:
        lines = ((number, restore(text)) for number, text in file)
        parsed = _rows(lines, layout, locator, {*titles, layout.header_line})
        return with_explicit_times(parsed, layout.header, layout.columns)

    notes = list(file.notes)
    if titles:
        notes.append(f"{file.path}: line {short_list(list(map(str, titles)))} is taken as a title, not as a row.")
    if not layout.header and are_labels([row.text for row in islice(rows(), len(sample)) if row.text]):
        notes.append(f"{file.path}: its texts look like speakers or labels. If they are, set its columns.")
    return ListFile(layout.format, file.path, describe_columns(layout.columns, layout.header), rows(), locator, notes)


def _title_lines(sample: list[Line], layout: ListLayout, locator: Locator) -> list[int]:
    """Return the numbers of the title lines at the top of a transcript file, which are not data.

    These are the lines above the header or, without a header, the leading lines with one cell that name no recording.
    """
    titles = []
    for number, text in sample:
        cells = layout.dialect.split(text, layout.tight)
        is_single_cell = sum(map(bool, cells)) <= 1 or text.startswith("#")
        is_title = number < layout.header_line if layout.header else is_single_cell
        if not is_title or _is_audio(cells, layout.columns["audio"][0], locator):
            break
        if any(cells):
            titles.append(number)
    return titles


def _rows(lines: Iterator[Line], layout: ListLayout, locator: Locator, skipped: set[int]) -> Iterator[Row]:
    """Parse the lines of a CSV-like transcript file into rows, leaving out empty lines and the given line numbers."""
    header = list(layout.header)
    # An absent role gets the index -1, which points at an empty cell that is appended to each row.
    audio, text, speaker, language, offset, duration, end = (layout.columns.get(role, (-1,))[0] for role in ROLES)
    is_escaped = "audio_file" in header and layout.dialect.separator != "|"  # as `dstts tune` writes its list
    for number, line in _join_multiline_cells(lines, layout, locator):
        if len(line) > LONGEST_LINE:
            yield Row(number, line[:40], problem=TOO_LONG)
            continue
        cells = layout.dialect.split(line, layout.tight)
        problem = ""
        if number in skipped or not any(cells):
            continue
        if len(cells) != layout.width:
            cells, problem = _fit_to_width(line, cells, layout)
        elif cells == header:
            problem = "it repeats the header."
        cells.append("")
        transcript = cells[text] or cells[layout.columns["text"][-1]]
        speaker_name = cells[speaker]
        if is_escaped:
            transcript = unescape_cell(transcript)
            speaker_name = unescape_cell(speaker_name)
        times = cells[offset], cells[duration], cells[end]
        yield Row(number, cells[audio], transcript, speaker_name, cells[language], *times, problem)


def _fit_to_width(line: str, cells: list[str], layout: ListLayout) -> tuple[list[str], str]:
    """Pad or rejoin a row that has too few or too many cells, and return it with its problem, if one remains."""
    width = layout.width
    mark = layout.dialect.separator
    if len(cells) < width:
        return cells + [""] * (width - len(cells)), ""
    if mark in PUNCTUATION and len(rejoined := layout.dialect.split(line, tight=True)) == width:
        return rejoined, ""
    if not any(cells[width:]):
        return cells, ""
    if layout.format == "ljspeech" and width == 2 and not any(cells[3:]) and resembles(cells[1], cells[2]):
        return [cells[0], cells[2]], ""
    return cells, f"it has {len(cells)} columns, where {width} are expected. Put a text with {mark!r} in quotes."


def _join_multiline_cells(lines: Iterator[Line], layout: ListLayout, locator: Locator) -> Iterator[Line]:
    """Join the lines of a quoted cell that contains line breaks, unless one of them could be a row by itself."""
    split = layout.dialect.split
    (audio,) = layout.columns["audio"]

    def could_be_row(text: str) -> bool:
        cells = split(text, tight=True)
        name = cells[audio] if audio < len(cells) else ""
        is_word = len(cells) > 1 and len(name.split()) == 1 and '"' not in "".join(cells[: audio + 1])
        return is_word or any(map(audio_ending, split(text))) or any(map(locator.exactly, split(text)[audio:][:1]))

    ahead: deque[Line] = deque()
    while line := (ahead.popleft() if ahead else next(lines, None)):
        number, whole = line
        if whole.count('"') % 2 and any(cell.startswith('"') for cell in split(whole)):  # A quoted cell is open.
            ahead.extend(islice(lines, _MAX_LINES_IN_A_CELL - len(ahead)))
            for count, (_, text) in enumerate(ahead, start=1):
                if could_be_row(text):
                    break
                whole = f"{whole.rstrip()}\n{text.lstrip()}"
                if whole.count('"') % 2 == 0:
                    if len(split(whole)) == layout.width:
                        line = (number, whole)
                        ahead = deque(islice(ahead, count, None))
                    break
        yield line
