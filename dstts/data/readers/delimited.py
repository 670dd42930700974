"""Lists with a separator between their columns: LJSpeech, Coqui, StyleTTS2, Piper, Common Voice, spreadsheets."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from dstts.config.data import ROLES, Source
from dstts.data.readers.cells import PUNCTUATION
from dstts.data.readers.columns import describe, time_unit
from dstts.data.readers.guessing import are_labels, resembles
from dstts.data.readers.layout import Layout, learn_layout
from dstts.data.readers.lines import LONGEST_LINE, TOO_LONG, Line, TextFile
from dstts.data.readers.locator import Locator
from dstts.data.readers.rows import Part, Row
from dstts.data.readers.walking import audio_ending
from dstts.errors import some

_MOST_LINES_IN_A_CELL = 8


def read_delimited(file: TextFile, sample: list[Line], source: Source, locator: Locator) -> Part:
    layout = learn_layout(file.path, sample, source, locator)
    titles = _titles(sample, layout, locator)
    notes = list(file.notes)
    if titles:
        notes.append(f"{file.path}: line {some(list(map(str, titles)))} is taken as a title, not as a row.")
    first_rows = islice(_rows(file, layout, locator, {*titles, layout.header_line}), len(sample))
    if not layout.header and are_labels([row.text for row in first_rows if row.text]):
        notes.append(f"{file.path}: its texts look like speakers or labels. If they are, set its columns.")
    rows = _rows(file, layout, locator, {*titles, layout.header_line})
    return Part(layout.format, file.path, describe(layout.columns, layout.header), rows, locator, notes)


def _titles(sample: list[Line], layout: Layout, locator: Locator) -> list[int]:
    """The lines above the header. Without one, the first lines that have one cell and name no recording."""
    titles, (audio,) = [], layout.columns["audio"]
    for number, text in sample:
        cells = layout.dialect.split(text, layout.tight)
        name = cells[audio] if audio < len(cells) else ""
        alone = sum(map(bool, cells)) <= 1 or text.startswith("#")
        is_title = number < layout.header_line if layout.header else alone
        if not is_title or audio_ending(name) or locator.has(name):
            break
        if any(cells):
            titles.append(number)
    return titles


def _rows(file: TextFile, layout: Layout, locator: Locator, skipped: set[int]) -> Iterator[Row]:
    split, width, tight, header = layout.dialect.split, layout.width, layout.tight, list(layout.header)
    # An absent role points at the empty cell that is put behind the others.
    audio, text, speaker, language, offset, duration, end = (layout.columns.get(role, (-1,))[0] for role in ROLES)
    other_text, unit = layout.columns["text"][-1], time_unit(header, layout.columns)
    for number, line in _unwrapped(iter(file), layout, locator):
        if len(line) > LONGEST_LINE:
            yield Row(number, line[:40], problem=TOO_LONG)
            continue
        cells, problem = split(line, tight), ""
        if number in skipped or not any(cells):
            continue
        if len(cells) != width:
            cells, problem = _fitted(line, cells, layout)
        elif cells == header:
            problem = "it repeats the header."
        cells.append("")
        start = cells[offset] or ("0" if offset >= 0 else "")
        words = cells[text] or cells[other_text]
        times = (cell and cell + unit for cell in (start, cells[duration], cells[end]))
        yield Row(number, cells[audio], words, cells[speaker], cells[language], *times, problem=problem)  # type: ignore[misc]


def _fitted(line: str, cells: list[str], layout: Layout) -> tuple[list[str], str]:
    """A row with too few or too many cells, and what is wrong with it."""
    width, mark = layout.width, layout.dialect.separator
    if len(cells) < width:
        return cells + [""] * (width - len(cells)), ""
    if mark in PUNCTUATION and len(rejoined := layout.dialect.split(line, tight=True)) == width:
        return rejoined, ""
    if not any(cells[width:]):
        return cells, ""
    if layout.format == "ljspeech" and width == 2 and not any(cells[3:]) and resembles(cells[1], cells[2]):
        return [cells[0], cells[2]], ""
    return cells, f"it has {len(cells)} columns, where {width} are expected. Put a text with {mark!r} in quotes."


def _unwrapped(lines: Iterator[Line], layout: Layout, locator: Locator) -> Iterator[Line]:
    """Join the lines of a quoted cell that has line breaks, but never one that could be a row of its own."""
    split, (audio,) = layout.dialect.split, layout.columns["audio"]

    def is_open(text: str) -> bool:
        return text.count('"') % 2 == 1 and any(cell.startswith('"') for cell in split(text))

    def could_be_row(text: str) -> bool:
        cells = split(text, tight=True)
        name = cells[audio] if audio < len(cells) else ""
        is_word = len(cells) > 1 and len(name.split()) == 1 and '"' not in "".join(cells[: audio + 1])
        return is_word or any(map(audio_ending, split(text))) or any(map(locator.exactly, split(text)[audio:][:1]))

    ahead: deque[Line] = deque()
    while line := (ahead.popleft() if ahead else next(lines, None)):
        if '"' in line[1] and is_open(whole := line[1]):
            ahead.extend(islice(lines, _MOST_LINES_IN_A_CELL - len(ahead)))
            for count, (_, text) in enumerate(ahead, start=1):
                if could_be_row(text):
                    break
                whole = f"{whole.rstrip()}\n{text.lstrip()}"
                if whole.count('"') % 2 == 0:
                    if len(split(whole)) == layout.width:
                        line, ahead = (line[0], whole), deque(islice(ahead, count, None))
                    break
        yield line
