"""Finding the encoding of a text file, and checking that all of the file decodes."""

import codecs
import io
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import BinaryIO

import chardet
from chardet.registry import REGISTRY

from dstts.errors import UserError

_BLOCK = 1 << 17
# What editors and spreadsheets save. Among all of chardet's encodings, a short file often fits an exotic one best.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{number}" for number in (*range(1250, 1259), 866, 874, 932, 949)),
    *("big5hkscs", "euc_jis_2004", "gb18030", "iso8859-2", "koi8-r", "mac-roman"),
)
_TIE = 0.995  # as a fraction of the best confidence
_NO_FIT = 0.01  # a confidence below which the text resembles no language
# A guess is weak if it finds an unexpected language in a short text with few accents. It then needs more to pass.
_SHORT = 200  # bytes
_FEW_ACCENTS = 3
_TIE_IF_WEAK = 0.9
_NO_FIT_IF_WEAK = 0.025
_OTHER_SCRIPT = re.compile("[\u0370-\u06ff\u0e00-\u0e7f]")  # from Greek to Arabic, and Thai
_SHOWN = 60  # characters of a line

codecs.register_error("dstts.zero", lambda error: ("\0", error.end))


def open_text(
    raw: BinaryIO, path: Path, encoding: str | None = None, language: str = "en", remedy: str = "save it as UTF-8"
) -> tuple[io.TextIOWrapper, str]:
    """Return the file as text that is known to decode, and a note if its encoding was detected and is not Unicode."""
    note = ""
    if not encoding:
        sample = _sample(raw)
        found = chardet.detect_all(
            sample, include_encodings=_candidates(language), compat_names=False, no_match_encoding=None
        )
        encoding = found[0]["encoding"]
        if encoding in (None, "ascii"):  # None means binary data, whose first bad line is reported below.
            encoding = "utf-8"
        if not encoding.startswith("utf"):
            _require_unmixed(raw, path, remedy)
            is_weak = _is_short(sample) and found[0]["language"] != _primary(language)
            fits = found[0]["confidence"] >= (_NO_FIT_IF_WEAK if is_weak else _NO_FIT)
            if not fits or _has_stray_script(sample.decode(encoding, "replace")):
                guess = f"the best guess, {encoding}, gives '{_example(sample, encoding)}'"
                raise UserError(f"{path} is not UTF-8, and its encoding is ambiguous: {guess}. Please {remedy}.")
            tie = _TIE_IF_WEAK if is_weak else _TIE
            tied = [str(each["encoding"]) for each in found if each["confidence"] >= tie * found[0]["confidence"]]
            encoding = _only_reading(sample, tied, path, remedy)
            example = _example(sample, encoding)
            note = f"{path} is not UTF-8, and is read as {encoding}. If it does not say '{example}', {remedy}."
    text = io.TextIOWrapper(raw, encoding, errors="dstts.zero")
    bad_line = _first_bad_line(text)
    if bad_line:
        name = encoding.removesuffix("-sig").upper()
        raise UserError(f"{path}, line {bad_line}: this is not {name} text. Please {remedy}.")
    text.seek(0)
    return text, note


def _sample(raw: BinaryIO) -> bytes:
    """Return the first block that is not plain ASCII, and the next one. A list may not fit in memory."""
    while block := raw.read(_BLOCK):
        if not block.isascii() or b"\0" in block:
            return block + raw.read(_BLOCK)
    return b""


def _require_unmixed(raw: BinaryIO, path: Path, remedy: str) -> None:
    """Refuse a file that is partly UTF-8, since a code page would garble those lines."""
    raw.seek(0)
    counts = Counter[bool]()
    first_line: dict[bool, int] = {}
    for number, line in enumerate(iter(partial(raw.readline, _BLOCK), b""), start=1):
        if not line.isascii():
            is_utf8 = line.decode(errors="ignore").encode() == line
            counts[is_utf8] += 1
            first_line.setdefault(is_utf8, number)
    if counts[False] and 10 * counts[True] > counts.total():  # A few lines may be valid UTF-8 by chance.
        lines = f"line {first_line[True]} is UTF-8 text, and line {first_line[False]} is not"
        raise UserError(f"{path} mixes encodings: {lines}. Please {remedy}.")


def _is_short(sample: bytes) -> bool:
    return len(sample) < _SHORT and sum(byte > 0x7F for byte in sample) <= _FEW_ACCENTS


def _has_stray_script(text: str) -> bool:
    """Tell whether single letters of another script are scattered over Latin text."""
    return bool(_OTHER_SCRIPT.search(text)) and not re.search(r"[^\0-\x7f]{2}", text)


def _primary(language: str) -> str:
    return re.split("[-_]", language.lower())[0]


def _only_reading(sample: bytes, tied: list[str], path: Path, remedy: str) -> str:
    """Return the one of chardet's best encodings that gives sound words, or refuse the file as ambiguous."""
    readings = {sample.decode(encoding, "replace"): encoding for encoding in reversed(tied)}
    plausible = [encoding for text, encoding in readings.items() if not _has_broken_word(text)]
    if len(readings) == 1:
        return tied[0]
    if len(plausible) == 1:
        return plausible[0]
    first, second = (plausible or list(readings.values()))[:2]
    lines = sample.splitlines()
    line = next((line for line in lines if line.decode(first, "replace") != line.decode(second, "replace")), sample)
    raise UserError(
        f"{path} is not UTF-8, and its encoding is ambiguous: it says '{_example(line, first)}' in {first}, "
        f"and '{_example(line, second)}' in {second}. Please {remedy}."
    )


def _candidates(language: str) -> list[str]:
    """Return the encodings that can hold this language. English is only the default, so it rules out none."""
    code = _primary(language)
    written_in = {name: REGISTRY[name].languages for name in _ENCODINGS}
    if code == "en" or not any(code in languages for languages in written_in.values()):
        return list(written_in)
    return [name for name, languages in written_in.items() if code in languages or not languages]


def _has_broken_word(text: str) -> bool:
    """Tell whether a capital or a symbol outside ASCII is inside a word, as in `cafŽ` and `na•ve`."""
    if re.search(r"[a-z][.,][^\W\0-\x7f](?!\w)", text):  # A closing quote has become a letter, as in `done.î`.
        return True
    for found in re.finditer(r"(?<=[a-z])([^\0-\x7f])(?=([a-z]?))", text):
        character, following = found.groups()
        if character.isupper() or (following and not character.isalpha() and character not in "\u2019\u2013—…\xa0"):
            return True
    return False


def _example(content: bytes, encoding: str) -> str:
    """Return the text around the first character outside ASCII."""
    line = next((line for line in content.decode(encoding, "replace").splitlines() if not line.isascii()), "")
    place = next((place for place, character in enumerate(line) if not character.isascii()), 0)
    return line[max(0, place - _SHOWN // 2) :][:_SHOWN].strip()


def _first_bad_line(text: io.TextIOWrapper) -> int | None:
    """Return the first line with a zero, which also stands for bytes that do not decode."""
    text.seek(0)
    line = 1
    try:
        while block := text.read(_BLOCK):
            good, zero, _ = block.partition("\0")
            line += good.count("\n")
            if zero:
                return line
    except UnicodeError:  # `utf-16` insists on a byte-order mark.
        return line
    return None
