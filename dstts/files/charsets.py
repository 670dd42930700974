"""Detect the encoding of a text file, and check that the whole file decodes.

chardet ranks the encodings. Its first choice garbles some short files, such as `Proprietà figlie` in cp1252, so a guess
that is poorly supported or tied with another one is refused.
"""

import codecs
import io
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import BinaryIO

from dstts.errors import UserError

_BLOCK = 1 << 17
# Editors and spreadsheets save these. Among all of chardet's encodings, a short file often fits an exotic one best.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{number}" for number in (*range(1250, 1259), 866, 874, 932, 949)),
    *("big5hkscs", "euc_jis_2004", "gb18030", "iso8859-2", "koi8-r", "mac-roman"),
)
_TIE = 0.995  # Encodings with at least this fraction of the best confidence count as tied.
_MIN_CONFIDENCE = 0.01  # Below this, the decoded text resembles no language.
# A guess is weak if it finds an unexpected language in a short text with few accents. Stricter limits then apply.
_SHORT_BYTES = 200
_FEW_ACCENTS = 3
_TIE_IF_WEAK = 0.9
_MIN_CONFIDENCE_IF_WEAK = 0.025
_OTHER_SCRIPT = re.compile("[\u0370-\u06ff\u0e00-\u0e7f]")  # from Greek to Arabic, and Thai
_EXAMPLE_LENGTH = 60

codecs.register_error("dstts.zero", lambda error: ("\0", error.end))


def open_text(
    raw: BinaryIO, path: Path, encoding: str | None = None, language: str = "en", remedy: str = "save it as UTF-8"
) -> tuple[io.TextIOWrapper, str]:
    """Wrap a binary file as text, after detecting its encoding if none is given and checking that all of it decodes.

    The second result is a warning for the user if a legacy code page was detected, and is empty otherwise.
    """
    warning = ""
    if not encoding:
        encoding, warning = _detect(raw, path, language, remedy)
    text = io.TextIOWrapper(raw, encoding, errors="dstts.zero")
    if bad_line := _first_bad_line(text):
        name = encoding.removesuffix("-sig").upper()
        raise UserError(f"{path}, line {bad_line}: this is not {name} text. Please {remedy}.")
    text.seek(0)
    return text, warning


def _detect(raw: BinaryIO, path: Path, language: str, remedy: str) -> tuple[str, str]:
    """Return a file's encoding and a warning if that is not Unicode, or raise an error if it is ambiguous."""
    sample = _sample(raw)
    if _is_plain_utf8(sample):  # This spares most commands the time that chardet takes to load.
        return "utf-8", ""
    import chardet

    guesses = chardet.detect_all(
        sample, include_encodings=_candidates(language), compat_names=False, no_match_encoding=None
    )
    best = guesses[0]
    encoding = best["encoding"]
    if encoding in (None, "ascii"):  # None means binary data, whose first bad line `open_text` reports.
        return "utf-8", ""
    if encoding.startswith("utf"):
        return encoding, ""
    _require_unmixed(raw, path, remedy)
    is_short = len(sample) < _SHORT_BYTES and sum(byte > 0x7F for byte in sample) <= _FEW_ACCENTS
    is_weak = is_short and best["language"] != _primary_language(language)
    min_confidence = _MIN_CONFIDENCE_IF_WEAK if is_weak else _MIN_CONFIDENCE
    if best["confidence"] < min_confidence or _has_stray_script(sample.decode(encoding, "replace")):
        raise UserError(
            f"{path} is not UTF-8, and its encoding is ambiguous: the best guess, {encoding}, "
            f"gives '{_example(sample, encoding)}'. Please {remedy}."
        )
    tie = _TIE_IF_WEAK if is_weak else _TIE
    tied = [str(guess["encoding"]) for guess in guesses if guess["confidence"] >= tie * best["confidence"]]
    encoding = _break_tie(sample, tied, path, remedy)
    example = _example(sample, encoding)
    return encoding, f"{path} is not UTF-8, and is read as {encoding}. If it does not say '{example}', {remedy}."


def _is_plain_utf8(sample: bytes) -> bool:
    """Tell whether bytes are valid UTF-8 without a byte-order mark. UTF-16 may be valid too, but has NUL bytes."""
    is_valid = sample.decode(errors="ignore").encode() == sample
    return is_valid and b"\0" not in sample and not sample.startswith(codecs.BOM_UTF8)


def _sample(raw: BinaryIO) -> bytes:
    """Return the file's first block that is not plain ASCII and the block after it, without reading all of the file."""
    while block := raw.read(_BLOCK):
        if not block.isascii() or b"\0" in block:
            return block + raw.read(_BLOCK)
    return b""


def _require_unmixed(raw: BinaryIO, path: Path, remedy: str) -> None:
    """Refuse a file that is partly UTF-8, since decoding it with a legacy code page would garble those lines."""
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


def _has_stray_script(text: str) -> bool:
    """Tell whether single letters of another script are scattered over Latin text, which suggests a wrong encoding."""
    return bool(_OTHER_SCRIPT.search(text)) and not re.search(r"[^\0-\x7f]{2}", text)


def _primary_language(language: str) -> str:
    return re.split("[-_]", language.lower())[0]


def _break_tie(sample: bytes, tied: list[str], path: Path, remedy: str) -> str:
    """Return the only one of several equally likely encodings that gives plausible words, or else raise an error."""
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
    """Return the encodings that can represent a language. English is only the default, so it rules out none."""
    from chardet.registry import REGISTRY

    code = _primary_language(language)
    written_in = {name: REGISTRY[name].languages for name in _ENCODINGS}
    if code == "en" or not any(code in languages for languages in written_in.values()):
        return list(written_in)
    return [name for name, languages in written_in.items() if code in languages or not languages]


def _has_broken_word(text: str) -> bool:
    """Tell whether a word contains a non-ASCII capital or symbol, as the wrongly decoded `cafŽ` and `na•ve` do."""
    if re.search(r"[a-z][.,][^\W\0-\x7f](?!\w)", text):  # A closing quote has become a letter, as in `done.î`.
        return True
    for found in re.finditer(r"(?<=[a-z])([^\0-\x7f])(?=([a-z]?))", text):
        character, following = found.groups()
        if character.isupper() or (following and not character.isalpha() and character not in "\u2019\u2013—…\xa0"):
            return True
    return False


def _example(content: bytes, encoding: str) -> str:
    """Decode bytes, and return a short excerpt around the first non-ASCII character to show in a message."""
    line = next((line for line in content.decode(encoding, "replace").splitlines() if not line.isascii()), "")
    place = next((place for place, character in enumerate(line) if not character.isascii()), 0)
    return line[max(0, place - _EXAMPLE_LENGTH // 2) :][:_EXAMPLE_LENGTH].strip()


def _first_bad_line(text: io.TextIOWrapper) -> int | None:
    """Return the number of the first line with a NUL character or undecodable bytes, or None if there is none."""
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
