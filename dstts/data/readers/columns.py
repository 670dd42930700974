"""Decide which columns of a dataset's transcript file hold the audio, the text and other fields, by name or content."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from statistics import correlation

from dstts.data.readers.locator import fold
from dstts.data.readers.rows import Row, seconds_of, spoken_length
from dstts.errors import UserError, short_list
from dstts.text.sentences import UNSPACED_LETTERS

# This maps each role to its column indices. Only the text has several, and its first non-empty cell counts.
Columns = dict[str, tuple[int, ...]]

COLUMNS_HINT = "Name them with `columns`, as in `--columns audio=1,text=2,speaker=3`."
SOURCE_COLUMN = "source"  # Orpheus's datasets name the speaker in it.
_NORMALISED = "normalizedtext normalisedtext textnormalized textnormalised normalizedtranscription normalizedtranscript"
# These are each role's column names in order of preference, without case, spaces and punctuation.
_NAMES = {
    "audio": "audiofilepath audiofile filename audiofilename audiopath filepath wavfilename wavfile wavpath audio wav "
    "path file clip recording clipid fileid audioid utteranceid uttid id name basename stem",
    "text": "text sentence transcription transcript rawtext textoriginal originaltext rawtranscription utterance "
    "prompt script caption phonemes",
    "speaker": "speakername speaker speakerid clientid spkid spk voice narrator reader",
    "language": "language lang locale languagecode languageid langid langcode languagename",
    "offset": "offset start starttime startsec startseconds starts begin begintime startms",
    "duration": "duration",
    "end": "end endtime endsec endseconds ends stop stoptime endms",
}
LAYOUTS: dict[str, Columns] = {
    "ljspeech": {"audio": (0,), "text": (2, 1)},
    "libritts": {"audio": (0,), "text": (2, 1)},
    "mailabs": {"audio": (0,), "text": (2, 1)},
    "styletts2": {"audio": (0,), "text": (1,), "speaker": (2,)},
    "piper": {"audio": (0,), "text": (2,), "speaker": (1,)},
    "melotts": {"audio": (0,), "text": (3,), "speaker": (1,), "language": (2,)},
}
_WORDS = re.compile(rf"[{UNSPACED_LETTERS}]|[^\W\d_{UNSPACED_LETTERS}]+")
_TIME = re.compile(r"(\d{1,6}:){0,2}\d{1,6}([.,]\d+)?")
_SENTENCE_MARKS = re.compile('[,;!?…"“”、。\uff0c\uff01\uff1f।؟،]|(?<![A-Z])(?<![JS]r)\\.$')
_PHONETIC = re.compile("[\u02c8\u02cc\u02d0ɹʊɐɾʃʒʁɚ]")
_NUMBER = re.compile(r"(\d+:)*\d+([.,]\d+)?([eE][-+]\d+)?( ?s)?")
_FRACTION = re.compile(r"[.,]0*[1-9]|[:s]")  # pandas writes speaker 3 as 3.0, so that alone is no duration.
_PHONEME_IDS = re.compile(r"\d+( \d+){5,}")
_TONES = re.compile(r"\d+(\s\d+)+")
_LANGUAGE = re.compile(
    r"(ar|cs|de|en|es|fr|hi|hu|it|ja|jp|ko|kr|nl|pl|pt|ru|tr|yue|zh|cn)([-_][a-z]{2})?", re.IGNORECASE
)
Column = dict[int, str]  # the cells that are not empty, by row


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Reduce a column name to lower-case letters and digits, so that `File_Name` matches `filename`."""
    return "".join(filter(str.isalnum, fold(name)))


def is_name_of(role: str, cell: str) -> bool:
    return plain_name(cell) in _NAMES[role].split()


def columns_by_name(header: Sequence[str], given: Mapping[str, str]) -> Columns:
    """Map each role, such as audio or text, to its column indices, going by the names in a header.

    `given` holds the user's choice for a role: a column name, a column number from 1, or an empty string for none.
    """
    names = list(map(plain_name, header))

    def first(choices: str) -> tuple[int, ...]:
        return next(((names.index(name),) for name in choices.split() if name in names), ())

    columns = {role: first(choices) for role, choices in _NAMES.items()}
    columns["text"] = first(_NORMALISED) + columns["text"]
    for role, column in given.items():
        if column.isdecimal():
            columns[role] = (int(column) - 1,) if int(column) <= len(header) else ()
        else:
            columns[role] = first(plain_name(column))
    has_lone_start = columns["offset"] and not (columns["end"] or columns["duration"] or "offset" in given)
    if has_lone_start and names[columns["offset"][0]] != "offset":  # A column such as `start` alone may mean anything.
        columns["offset"] = ()
    chosen = {columns[role] for role in given}
    return {role: places for role, places in columns.items() if places and (role in given or places not in chosen)}


def with_source_column(columns: Columns, header: Sequence[str], given: Mapping[str, str]) -> Columns:
    """Use a column named `source` as the speaker, if it has no other role and there is no speaker column."""
    names = list(map(plain_name, header))
    if "speaker" in columns or "speaker" in given or names.count(SOURCE_COLUMN) != 1:
        return columns
    place = (names.index(SOURCE_COLUMN),)
    return columns if place in columns.values() else columns | {"speaker": place}


def with_explicit_times(rows: Iterator[Row], header: Sequence[str], columns: Columns) -> Iterator[Row]:
    """Fill in the start times and the time unit of a transcript file's rows, if it has a column of start times.

    An empty start becomes 0, and each time gets the unit "ms" if that column's name ends in it.
    """
    if "offset" not in columns:
        return rows
    unit = "ms" if header and plain_name(header[columns["offset"][0]]).endswith("ms") else ""
    return (
        row._replace(
            offset=(row.offset or "0") + unit,
            duration=row.duration and row.duration + unit,
            end=row.end and row.end + unit,
        )
        for row in rows
    )


def require_columns(source: Path, header: Sequence[str], given: Mapping[str, str], columns: Columns) -> None:
    """Raise an error if the audio column, the text column or a column that the user named is missing or ambiguous."""
    listed = short_list([name for name in header if name], 20) or "none"
    for role, column in given.items():
        if column and role not in columns:
            raise UserError(f"{source} has no column '{column}' for the {role}. Its columns are: {listed}.")
    for role in ("audio", "text"):
        if role not in columns:
            raise UserError(f"{source}: it is unclear which column has the {role}, among: {listed}. {COLUMNS_HINT}")
    names = list(map(plain_name, header))
    for role, (place, *_) in columns.items():
        if names[place] and names.count(names[place]) > 1 and not given.get(role, "").isdecimal():
            raise UserError(f"{source} has several columns named '{header[place]}'. {COLUMNS_HINT}")


def describe_columns(columns: Columns, header: Sequence[str]) -> dict[str, str]:
    """Describe for the user which column each role is read from, by its name or else by its number."""
    return {
        role: ", else ".join(f"'{header[n]}'" if n < len(header) and header[n] else f"column {n + 1}" for n in places)
        for role, places in columns.items()
        if role not in ("duration", "end") or "offset" in columns
    }


def format_of(header: Sequence[str]) -> str:
    """Return the name of the dataset format that a header's column names point to."""
    names = set(map(plain_name, header))
    marks = {"clientid": "commonvoice", "audiofilepath": "nemo", "audiofile": "coqui", "filename": "audiofolder"}
    return next((kind for name, kind in marks.items() if name in names), "table")


def guess_columns(source: Path, rows: Sequence[Sequence[str]], audio: int, width: int) -> tuple[str, Columns]:
    """Guess a headerless transcript file's format and what each column holds, or raise an error if it is ambiguous."""
    cells = {n: {r: row[n] for r, row in enumerate(rows) if n < len(row) and row[n]} for n in range(width)}
    if audio == 0 and width >= 6 and _are_phones_and_tones(cells[4], cells[5]):
        return "melotts", LAYOUTS["melotts"]
    others = [n for n, column in cells.items() if n != audio and column]
    times = _time_columns(others, audio, cells) if len(others) > 2 else {}
    others = [n for n in others if (n,) not in times.values()]
    if len(others) > 1:
        others = [
            n
            for n in others
            if not (_are_measurements(cells[n]) or _are_row_numbers(n, audio, cells) or _are_text_lengths(n, cells))
        ]
    roles = _guess_roles(others, cells) if others else {"text": (audio + 1,)}
    if roles is None or (len(others) == 1 and width > 2 and are_labels(list(cells[others[0]].values()))):
        raise UserError(
            f"{source}: it is unclear which column has the text and which a speaker, "
            f"in '{' | '.join(rows[0])[:200]}'. {COLUMNS_HINT}"
        )
    columns = {"audio": (audio,), **roles, **times}
    if columns == {"audio": (0,), "text": (1,)} and width >= 3 and not cells[2]:
        columns = LAYOUTS["ljspeech"]
    known = (name for name in ("styletts2", "piper") if columns == LAYOUTS[name])
    return next(known, "ljspeech" if audio == 0 and len(columns) == 2 else "table"), columns


def are_labels(cells: Sequence[str]) -> bool:
    """Tell whether cells look like labels and not transcripts: all numbers, or a few single words that repeat."""
    repeated = 2 * len(set(cells)) <= len(cells) and all(could_be_name(cell) and " " not in cell for cell in cells)
    return bool(cells) and (repeated or all(map(str.isdecimal, cells)))


def resembles(raw: str, normalised: str) -> bool:
    """Tell whether a raw text and a normalised text share enough words to be versions of the same transcript."""
    words = _words(raw)
    others = _words(normalised)
    shared = sum(map(set(others).__contains__, words))
    return raw == normalised or (shared >= 0.6 * len(words) and 4 * shared >= len(others) > 0)


def _words(text: str) -> list[str]:
    """Split a text into lower-case words without accents. In a script without spaces, each character is one word."""
    bare = "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(each))
    return _WORDS.findall(unicodedata.normalize("NFC", bare))


def _time_columns(places: list[int], audio: int, cells: dict[int, Column]) -> Columns:
    """Find adjacent start-time and end-time columns, in a transcript file in which several rows share a recording."""
    if _count_distinct(cells[audio]) < len(cells[audio]):
        timed = [n for n in places if _mostly(cells[n], _TIME.fullmatch)]
        for first in (n for n in timed if n + 1 in timed):
            pairs = ((start, cells[first + 1].get(row, "")) for row, start in cells[first].items())
            spans = (pair for pair in pairs if all(map(_TIME.fullmatch, pair)))
            if all(seconds_of(start) < seconds_of(end) for start, end in spans):
                return {"offset": (first,), "end": (first + 1,)}
    return {}


def _are_phones_and_tones(phones: Column, tones: Column) -> bool:
    """Tell whether one column has a tone number for each phoneme in another column, as in MeloTTS's datasets."""
    paired = sum(len(phones.get(row, "").split()) == len(cell.split()) for row, cell in tones.items())
    return bool(tones) and _mostly(tones, _TONES.fullmatch) and 2 * paired > len(tones)


def _are_measurements(column: Column) -> bool:
    """Tell whether a column holds durations, scores or Piper's phoneme ids, and so neither text nor speakers."""
    numbers = list(filter(_NUMBER.fullmatch, column.values()))
    if 2 * len(numbers) > len(column) and any(map(_FRACTION.search, numbers)):
        return True
    return _mostly(column, _PHONEME_IDS.fullmatch)


def _are_text_lengths(place: int, cells: dict[int, Column]) -> bool:
    """Tell whether a column's integers track the length of another column, as counts of words or frames do."""
    numbers = {row: int(cell) for row, cell in cells[place].items() if cell.isdecimal() and len(cell) < 12}
    values = list(numbers.values())
    if len(numbers) < len(cells[place]) or len(set(values)) < 2:
        return False
    for texts in (column for other, column in cells.items() if other != place):
        lengths = [len(texts.get(row, "")) for row in numbers]
        words = [len(texts.get(row, "").split()) for row in numbers]
        if len(numbers) > 2 and values in (lengths, words):
            return True
        if len(set(values)) >= 8 and len(set(lengths)) >= 8 and correlation(lengths, values) > 0.85:
            return True
    return False


def _guess_roles(places: list[int], cells: dict[int, Column]) -> Columns | None:
    """Assign the text, speaker and language roles to columns by their contents, or return None if that is ambiguous."""
    if len(places) == 1:
        return {"text": (places[0],)}
    if len(places) == 2 and _are_same_text(*(cells[n] for n in places)):
        return {"text": (places[1], places[0])}
    labels = [n for n in places if _mostly(cells[n], could_be_name)]
    if len(labels) == len(places):  # The texts are single words.
        max_distinct = max(_count_distinct(cells[n]) for n in places)
        numbers = [n for n in places[1:] if _mostly(cells[n], str.isdecimal)]
        labels = [n for n in places if 2 * _count_distinct(cells[n]) <= max_distinct] or numbers
        if not labels:
            return None
    texts = [n for n in places if n not in labels]
    if len(texts) > 2 and _are_same_text(cells[texts[0]], cells[texts[1]]):
        del texts[2:]  # These are other spellings, or translations.
    if len(texts) == 2 and not _are_same_text(*(cells[n] for n in texts)):
        first, second = (cells[n] for n in texts)
        if _mostly(second, _PHONETIC.search) and not _mostly(first, _PHONETIC.search):
            texts.pop()
        elif 2 * _count_distinct(first) > _count_distinct(second):  # Only a placeholder is surely not the transcript.
            return None
    if not 1 <= len(texts) <= 2:
        return None
    roles: Columns = {"text": tuple(reversed(texts))}
    languages = [n for n in labels if _mostly(cells[n], _LANGUAGE.fullmatch)]
    if len(labels) <= 2 and languages:  # MeloTTS has speakers such as EN-US, in the column before the language.
        roles["language"] = (languages[-1],)
        labels.remove(languages[-1])
    if len(labels) > 1:
        return None
    return roles | {"speaker": (labels[0],)} if labels else roles


def could_be_name(cell: str) -> bool:
    """Tell whether a cell could be a speaker's name or id: short or one word, and without sentence punctuation."""
    is_hash = cell.isascii() and len(cell.split()) == 1
    return not _SENTENCE_MARKS.search(cell) and (is_hash or (len(cell.split()) <= 3 and spoken_length(cell) <= 30))


def _are_same_text(first: Column, second: Column) -> bool:
    """Tell whether two columns hold versions of the same transcript in at least half of their rows."""
    both = first.keys() & second.keys()
    return 2 * sum(resembles(first[row], second[row]) for row in both) >= len(both) > 0


def _are_row_numbers(place: int, audio: int, cells: dict[int, Column]) -> bool:
    """Tell whether a column holds the row numbers that a spreadsheet or pandas puts before the audio column."""
    return place < audio and _mostly(cells[place], str.isdecimal) and _count_distinct(cells[place]) == len(cells[place])


def _count_distinct(column: Column) -> int:
    return len(set(column.values()))


def _mostly(column: Column, test: Callable[[str], object]) -> bool:
    """Tell whether at least 80% of a column's non-empty cells pass a test."""
    return sum(bool(test(cell)) for cell in column.values()) >= 0.8 * len(column)
