"""A list's lines, one at a time, in whichever encoding it was saved."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from dstts import files
from dstts.errors import UserError
from dstts.text.markup import without_invisible

LONGEST_LINE = 100_000
TOO_LONG = f"the line has more than {LONGEST_LINE:,} characters. Give each clip a line of its own."
SAMPLE_LINES = 1000
# What Windows saves as "ANSI" where these languages are spoken.
_CODE_PAGES = {
    **dict.fromkeys(["bs", "cs", "hr", "hu", "pl", "ro", "sk", "sl", "sq"], "cp1250"),
    **dict.fromkeys(["be", "bg", "mk", "ru", "uk"], "cp1251"),
    **dict.fromkeys(["az", "tr"], "cp1254"),
    **dict.fromkeys(["ar", "fa", "ur"], "cp1256"),
    **dict.fromkeys(["et", "lt", "lv"], "cp1257"),
    **dict.fromkeys(["zh-tw", "zh-hk", "yue"], "cp950"),
    **{"el": "cp1253", "he": "cp1255", "vi": "cp1258", "th": "cp874", "ja": "cp932", "ko": "cp949", "zh": "gb18030"},
}

Line = tuple[int, str]  # (number, text)


class TextFile:
    def __init__(self, path: Path, encoding: str | None, language: str) -> None:
        self.path = path
        remedy = "set another encoding" if encoding else "save it as UTF-8, or set its encoding"
        with files.reading(path), path.open("rb") as raw:
            text, guess = files.open_text(raw, path, encoding, _code_page(language), remedy)
        self._encoding = text.encoding
        self.notes = [guess] if guess else []

    def __iter__(self) -> Iterator[Line]:
        """Those that are not blank. One that is too long is cut off just beyond the limit."""
        with files.reading(self.path), self.path.open(encoding=self._encoding) as file:
            for number in count(1):
                text = rest = file.readline(LONGEST_LINE + 1)
                if not text:
                    return
                while len(rest) > LONGEST_LINE and not rest.endswith("\n"):
                    rest = file.readline(LONGEST_LINE + 1)
                # Joined files have byte-order marks inside, and old editors end a file with Ctrl-Z.
                text = without_invisible(text).strip("\n\x1a")
                if text and not text.isspace() and not text.startswith("```"):
                    yield number, text

    def whole(self) -> str:
        with files.reading(self.path):
            return without_invisible(self.path.read_text(self._encoding))

    def sample(self) -> list[Line]:
        """The first lines, from which the layout is learnt."""
        lines = list(islice(self, SAMPLE_LINES))
        usable = [line for line in lines if len(line[1]) <= LONGEST_LINE]
        if lines and lines[0][1].lstrip().startswith('[{"'):  # json.dump writes a whole list on one line.
            return lines
        if lines and not usable:
            raise UserError(f"{self.path}, line {lines[0][0]}: {TOO_LONG}")
        return usable


def _code_page(language: str) -> str:
    code = language.lower().replace("_", "-")
    return _CODE_PAGES.get(code) or _CODE_PAGES.get(code.split("-")[0], files.WESTERN)
