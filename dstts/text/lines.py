"""Tell the deliberate line breaks in a plain-text paragraph from those that only wrap long lines."""

import re
import unicodedata
from itertools import pairwise

from dstts.text.sentences import UNSPACED_LETTERS, ends_sentence

WIDEST_WRAP = 100  # A text with more columns than this usually has a whole paragraph on each line.
_USUAL_WRAP = 75  # This width is assumed if no line break is certainly a wrap, as in verse.
_FULL = 0.75  # A line was ended on purpose if even the next word would not fill this fraction of the width.
_ITEM = re.compile(r"\(?(?:[0-9]{1,3}|[A-Za-z]|[ivx]{2,4}|[IVX]{2,5})[.)]\s")
_NEEDS_NO_SPACE = re.compile(rf"(?:\w[-—]\w|[{UNSPACED_LETTERS}。、\uff0c][{UNSPACED_LETTERS}])$")


def columns(line: str) -> int:
    """Return a line's display width, in which a Chinese character counts as two columns."""
    return len(line) if line.isascii() else sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in line)


def unwrap(paragraph: str) -> list[str]:
    """Undo a paragraph's hard wrapping, and return the lines that its author ended on purpose."""
    lines = [line.strip() for line in paragraph.split("\n") if line.strip()]
    if not lines:
        return []
    width = max(map(columns, lines))
    is_wrapped = any(after[0].islower() and not ends_sentence(line) for line, after in pairwise(lines))
    if not is_wrapped:
        width = max(width, _USUAL_WRAP)
    has_list = sum(bool(_ITEM.match(line)) for line in lines) > 1
    parts = [lines[0]]
    for line, after in pairwise(lines):
        is_short = columns(line) + 1 + columns(after.split()[0]) < _FULL * width
        is_whole_paragraph = width > WIDEST_WRAP and not is_wrapped and ends_sentence(line)
        starts_item = _ITEM.match(after) and (has_list or line.endswith(":") or "\t" in after[:7])
        has_hard_break = line.endswith("\\")
        if has_hard_break:
            parts[-1] = line.removesuffix("\\")
        if has_hard_break or starts_item or is_whole_paragraph or (is_short and not after[0].islower()):
            parts.append("\n")
        elif not _NEEDS_NO_SPACE.search(line[-2:] + after[0]):
            parts.append(" ")
        parts.append(after)
    return "".join(parts).split("\n")
