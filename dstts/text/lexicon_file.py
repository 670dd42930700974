"""Read and validate the entries of a pronunciation lexicon, from a TSV, CSV or JSON file or from a mapping."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from dstts.errors import UserError
from dstts.files import read_json, read_text
from dstts.text import inline, markup

MOST_ENTRIES = 1_000_000
_FORMAT = "Write the word, a tab, and then a respelling or /phonemes/."
_COMMENT = re.compile(r"\"?(?:#(?![^\W\d_]+\t|[0-9]+\t|\t+\S)|//|;;;)|```|sep=.$")  # "#MeToo<TAB>me too" is an entry.
_WORD_COLUMN = re.compile(
    r"(?:word|term|name|phrase|grapheme|spelling|text|written|original|entry|from"
    r"|wort|mot|palabra|parola|palavra|woord|słowo|слово|単語|单词|단어)s?\b",
    re.IGNORECASE,
)
_PRONUNCIATION_COLUMN = re.compile(
    r"(?:pronunciation|pronounce|respelling|phoneme|phonetic|ipa|alias|replacement|reading|spoken|say|sound|to"
    r"|aussprache|prononciation|pronunciación|pronuncia|pronúncia|uitspraak|wymowa|произношение|読み|发音|발음)s?\b",
    re.IGNORECASE,
)
_TYPED_SEPARATOR = re.compile(r"\s+(?:=>?|->|→)\s+|\s*[=|]\s*|:\s+|\s{2,}|\s(?=/[^/]+/$)")


def plain_form(word: str) -> str:
    """Normalise a word or phrase to Unicode NFC, with straight apostrophes and single spaces."""
    if not word.isascii():
        word = markup.normalise_unicode("NFC", markup.without_invisible(word)).replace("’", "'").replace("\u2011", "-")
    return " ".join(word.split())


def checked_entries(entries: Mapping[str, str], source: str = "the lexicon") -> dict[str, str]:
    """Validate a mapping from words to pronunciations, and return it with both normalised."""
    for word, pronunciation in entries.items():
        if not isinstance(word, str) or not isinstance(pronunciation, str):
            raise UserError(f"{source} must map text to text, not {word!r} to {pronunciation!r:.80}.")
    return _validated(((f"entry {word!r}", word, pronunciation) for word, pronunciation in entries.items()), source)


def read_entries(path: Path) -> dict[str, str]:
    """Read a lexicon file, and return its validated mapping from words to pronunciations."""
    if path.suffix.lower() == ".json":
        return checked_entries(read_json(path), str(path))
    lines = read_text(path).split("\n")
    if len(lines) > MOST_ENTRIES + 1:
        raise UserError(f"{path} has more than {MOST_ENTRIES:,} lines, which is the limit for a lexicon.")
    numbered = {f"line {number}": line.strip(" \u00a0") for number, line in enumerate(lines, 1)}
    content = {
        location: line
        for location, line in numbered.items()
        if line.strip('\t,;" ') and not _COMMENT.match(line.lstrip())
    }
    return _validated(_rows(content, path), str(path))


def _rows(lines: dict[str, str], path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each line's location, word and pronunciation. A header row, if there is one, names their columns."""
    delimiter = _delimiter(list(lines.values()))
    rows = [(location, _cells(line, delimiter)) for location, line in lines.items()]
    for index, (_, cells) in enumerate(rows[:5]):
        if columns := _header(cells):
            for location, entry in rows[index + 1 :]:
                word, *pronunciations = ("".join(entry[column : column + 1]) for column in columns)
                yield location, word, next(filter(None, pronunciations), "")
            return
        if len(list(filter(None, cells))) > 1:  # Only a title may stand above a header.
            break
    for location, cells in rows:
        filled = list(filter(None, cells))
        if len(filled) > 2:
            remedy = "Begin a note with #, or add a header row that has `word` and `pronunciation`."
            raise UserError(f"{path}, {location}: {lines[location][:80]!r} has more than two columns. {remedy}")
        if len(filled) < 2:
            raise UserError(f"{path}, {location}: {lines[location][:80]!r} has only one column. {_FORMAT}")
        yield location, filled[0], filled[1]


def _header(cells: list[str]) -> list[int]:
    """Return the indices of a header row's word column and pronunciation columns, or [] if the row is no header."""
    words = [index for index, cell in enumerate(cells) if _WORD_COLUMN.match(cell)]
    pronunciations = [index for index, cell in enumerate(cells) if _PRONUNCIATION_COLUMN.match(cell)]
    return [words[0], *pronunciations] if words and pronunciations else []


def _delimiter(lines: list[str]) -> str:
    """Return a lexicon file's column separator: a tab, or else a semicolon or comma if most lines have one."""
    if any("\t" in line for line in lines):
        return "\t"
    return next((mark for mark in ";," if 2 * sum(mark in line for line in lines) > len(lines)), "\t")


def _cells(line: str, delimiter: str) -> list[str]:
    line = line[: 20 * inline.LONGEST]
    if delimiter not in line:
        cells = _TYPED_SEPARATOR.split(re.sub(r"\s#\s.*", "", line).strip(), maxsplit=1)
    elif '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(delimiter)
    return [cells[0].strip(), *(re.sub(r"(?:^|\s)#.*", "", cell).strip() for cell in cells[1:])]


def _validated(rows: Iterable[tuple[str, str, str]], source: str) -> dict[str, str]:
    entries: dict[str, str] = {}
    locations: dict[str, str] = {}
    for location, written, given in rows:
        word = plain_form(written)
        pronunciation = plain_form(given)
        if problem := _problem(word, pronunciation):
            raise UserError(f"{source}, {location}: {problem}")
        if entries.setdefault(word, pronunciation) != pronunciation:
            raise UserError(
                f"{source}, {location}: '{word}' is '{pronunciation}' here, and '{entries[word]}' in "
                f"{locations[word]}. Keep one, and give the other inline or as part of a phrase."
            )
        locations.setdefault(word, location)
    return entries


def _problem(word: str, pronunciation: str) -> str | None:
    """Return why a lexicon entry is invalid, or None if it is valid."""
    if not word:
        return f"the word is missing. {_FORMAT}"
    if re.fullmatch("/[^/]+/", word):
        return f"the phonemes {word} stand where the word belongs. {_FORMAT}"
    if max(len(word), len(pronunciation)) > inline.LONGEST:
        return f"a word or its pronunciation may have at most {inline.LONGEST} characters."
    if not any(map(str.isalnum, pronunciation)):
        return f"'{word}' has no pronunciation. {_FORMAT}"
    if "/" in pronunciation and not re.fullmatch("/[^/]+/", pronunciation):
        return f"'{pronunciation}' must have one slash at each end if it is phonemes, and none if it is a respelling."
    if not inline.MARKUP.fullmatch(inline.marked_up(word, pronunciation)):
        return f"'{word}' as '{pronunciation}' has brackets, which an entry cannot have. Phonemes go between slashes."
    return None
