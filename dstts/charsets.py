"""Which encoding a text file has."""

import codecs
import re
from pathlib import Path

from dstts.errors import UserError

UTF8 = "utf-8-sig"
WESTERN = "cp1252"
_BLOCK = 1 << 20
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# What Windows saves as "ANSI" where these languages are spoken.
_CODE_PAGES = {
    "cp1250": "bs cs hr hu pl ro sk sl sq",
    "cp1251": "be bg mk ru uk",
    "cp1253": "el",
    "cp1254": "az tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp1258": "vi",
    "cp874": "th",
    "cp932": "ja",
    "cp949": "ko",
    "cp950": "zh-tw zh-hk yue",
    "gb18030": "zh",
}
# What other code pages look like when they are read as the Western one.
_GARBLED = re.compile(r"[À-ÿ]{4}|[^\0-\x7f]{6}|[a-z][À-ÖØ-ÞŠŒŽŸ]|[A-Za-z][ƒ†‡\u02c6‰\u02dc¡-¬¯-³¶\u00b8-¿][a-z]")


def detect(path: Path, language: str = "en", remedy: str = "Save the file as UTF-8.") -> str:
    """Unicode in any form. Otherwise the Windows code page of the language, if the file makes sense in it."""
    with path.open("rb") as file:
        head = file.read(4096)
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if not encoding and 25 * head.count(0) > len(head):
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        if not re.search(r"[ -~]{2}", text := head.decode(encoding, "ignore")) or re.search(r"[\0-\x08]", text):
            raise UserError(f"{path} is not a text file: it holds zero bytes. {remedy}")
    if not (line := first_bad_line(path, encoding or UTF8)):
        return encoding or UTF8
    page = _code_page(language)
    if encoding or head.startswith(codecs.BOM_UTF8) or first_bad_line(path, page) or not _plausible(path, page):
        cause = "it holds a zero byte or is cut off" if encoding or b"\0" in head else "this is not UTF-8 text"
        raise UserError(f"{path}, line {line}: {cause}. {remedy}")
    return page


def is_guess(encoding: str) -> bool:
    return not encoding.startswith("utf")


def first_bad_line(path: Path, encoding: str) -> int | None:
    try:
        with path.open(encoding=encoding) as file:
            while block := file.read(_BLOCK):
                if "\0" in block:
                    break
            else:
                return None
    except UnicodeError:
        pass  # The second pass finds the line.
    line = 1
    with path.open(encoding=encoding, errors="replace") as file:
        while block := file.read(_BLOCK):
            if bad := re.search("[\0\ufffd]", block):
                return line + block.count("\n", 0, bad.start())
            line += block.count("\n")
    return line


def _code_page(language: str) -> str:
    code = language.lower().replace("_", "-")
    pages = (page for key in (code, code.split("-")[0]) for page, codes in _CODE_PAGES.items() if key in codes.split())
    return next(pages, WESTERN)


def _plausible(path: Path, page: str) -> bool:
    """Not UTF-8 with some damage, and not evidently in another code page."""
    with path.open("rb") as file:
        unusual = b"".join(line for line in file.read(16 * _BLOCK).splitlines(keepends=True) if not line.isascii())
    as_utf8 = unusual.decode(errors="replace")
    if 2 * as_utf8.count("\ufffd") <= len(re.findall(r"[^\0-\x7f]", as_utf8)):
        return False
    if page != WESTERN:
        return True
    return all("\ufffd" in line for line in as_utf8.split("\n") if line) and not _GARBLED.search(unusual.decode(page))
