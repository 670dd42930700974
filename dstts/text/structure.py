"""Split a document into headings, paragraphs and list items, from Markdown, HTML block tags or plain prose."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

from dstts.errors import UserError
from dstts.text import pauses, roman, sentences

_WIDEST_WRAP = 100  # A text with more columns than this usually has a whole paragraph on each line.
_USUAL_WRAP = 75  # This width is assumed if no line break is certainly a wrap, as in verse.
_FULL = 0.75  # A line was ended on purpose if even the next word would not fill this fraction of the width.
_ITEM = re.compile(r"\(?(?:[0-9]{1,3}|[A-Za-z]|[ivx]{2,4}|[IVX]{2,5})[.)]\s")
_NEEDS_NO_SPACE = re.compile(rf"(?:\w[-—]\w|[{sentences.UNSPACED_LETTERS}。、\uff0c][{sentences.UNSPACED_LETTERS}])$")
_MAX_NESTING = 100  # The parser silently drops lists and quotations that are nested more deeply.
_MAX_HEADING_LENGTH = 70  # A line without heading markup can be a heading only up to this many characters.
_FIRST_LETTER_NUMERAL = 100  # From C on, a Roman numeral that opens a line is more likely a letter or a word.
_LINK_TARGET = re.compile(r"^ {0,3}\[[^\[\]\n]{1,200}\]:[ \t]+<?(?:https?:|\.{0,2}/|#)\S*(?:[ \t]+\".*\")?$", re.M)
_AS_MARKDOWN = (
    (re.compile(r"<!--(?:(?!<!--).)*?-->", re.DOTALL), ""),
    (_LINK_TARGET, ""),
    (re.compile(r"^[ \t]*(?:[•◦▪‣][ \t](?![•◦▪‣ ]*$)|[o·§\uf0a7\uf0b7]\t)", re.MULTILINE), "- "),  # Word's bullets
    (re.compile(r"<h[1-6]\b[^<>]{0,500}>\s*", re.IGNORECASE), "\n\n# "),
    (re.compile(r"<li\b[^<>]{0,500}>\s*", re.IGNORECASE), "\n\n- "),
    (re.compile(r"</(?:h[1-6]|li)>|</?(?:p|div|ul|ol|blockquote)(?:\s[^<>]{0,500})?>", re.IGNORECASE), "\n\n"),
    (re.compile(r"<br\s*/?>\n?", re.IGNORECASE), "\\\\\n"),
)
# In prose, an indented paragraph is not code, and a line such as "[Ann]: Hello" does not define a link.
_UNWANTED_RULES = ["code", "html_block", "reference", "inline"]
_PARSER = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING}).enable("table").disable(_UNWANTED_RULES)
_SCENE_BREAK = re.compile(r"[*#~=⁂•· ]+")
_CHAPTER = re.compile(r"(?:chapter|part|book|volume|act|section) \w+\.?(?:$|[:.—] )", re.IGNORECASE)
_OPENS_LIKE_PROSE = re.compile("[\"'“„«「•—\N{LEFT SINGLE QUOTATION MARK}]")
# This finds the items of a list that Markdown does not see as one. The letters i and v may be Roman numerals.
_ITEM_NUMBER = re.compile(r"(?:[0-9]{1,3}|[a-hj-uw-z])\.\s")
_NUMERAL = re.compile(r"([IVXLC]+|[ivx]+)(?=[.):]?$|[.):] (?![A-Z]\.))")


class Block(NamedTuple):
    """Hold one heading, paragraph, list item or line of a document, with the pauses before and after it."""

    text: str
    before: pauses.Pause
    after: pauses.Pause
    number: str = ""  # This is the item's number in a numbered list.

    @property
    def is_heading(self) -> bool:
        return self.after == pauses.HEADING


def blocks(text: str) -> list[Block]:
    """Split a text at its headings, paragraphs, list items and deliberate line breaks. Inline markup stays."""
    for pattern, replacement in _AS_MARKDOWN:
        text = pattern.sub(replacement, text)
    found = list(_markdown_blocks(text))
    if len(found) == 1 and not text.lstrip().startswith("#"):  # A lone "I" or "MIX" is no heading.
        return [found[0]._replace(before=pauses.PARAGRAPH, after=pauses.PARAGRAPH)]
    return _with_arabic_numerals(found)


def _markdown_blocks(text: str) -> Iterator[Block]:
    open_tags: list[str] = []
    cells: list[str] = []
    number = ""
    for token in _PARSER.parse(text):
        if token.nesting > 0:
            open_tags.append(token.tag)
        elif token.nesting < 0:
            open_tags.pop()
        if len(open_tags) >= _MAX_NESTING:
            raise UserError(
                f"the text nests lists or quotations more than {_MAX_NESTING} levels deep, which is the limit."
            )
        if number and token.type in ("list_item_open", "list_item_close"):  # This item has only its number.
            yield Block(number, pauses.LINE, pauses.LINE)
            number = ""
        if token.type == "list_item_open" and token.info:
            number = f"{token.info}."
        elif token.type in ("bullet_list_close", "ordered_list_close") and "li" not in open_tags:
            yield Block("", pauses.PARAGRAPH, pauses.PARAGRAPH)
        elif token.type == "hr":
            yield Block("", pauses.SECTION, pauses.SECTION)
        elif token.type == "fence":
            yield from (Block(line, pauses.LINE, pauses.LINE) for line in token.content.splitlines())
        elif token.type == "tr_close":
            yield Block(", ".join(filter(None, cells)), pauses.LINE, pauses.LINE)
            cells = []
        elif token.type == "inline" and "tr" in open_tags:
            cells.append(token.content)
        elif token.type == "inline":
            for block in _inline_blocks(token.content, open_tags):
                yield block._replace(number=number or block.number)
                number = ""


def _inline_blocks(content: str, open_tags: list[str]) -> list[Block]:
    if open_tags[-1] != "p":
        return [_heading(content)]
    lines = _unwrap(content)
    if "li" in open_tags:
        return [_numbered(line, pauses.LINE, pauses.LINE) for line in lines]
    has_paragraph_lines = any(_columns(line) > _WIDEST_WRAP for line in set(lines) & set(content.split("\n")))
    found: list[Block] = []
    for index, line in enumerate(lines):
        is_subtitle = len(lines) == 2 and index == 1 and found[0].is_heading
        stands_alone = len(lines) == 1 or has_paragraph_lines or is_subtitle
        if _SCENE_BREAK.fullmatch(line):
            found.append(Block("", pauses.SECTION, pauses.SECTION))
        elif _is_plain_heading(line, stands_alone):
            found.append(_heading(line))
        else:
            before = pauses.PARAGRAPH if stands_alone or index == 0 else pauses.LINE
            after = pauses.PARAGRAPH if stands_alone or index == len(lines) - 1 else pauses.LINE
            found.append(_numbered(line, before, after))
    return found


def _numbered(line: str, before: pauses.Pause, after: pauses.Pause) -> Block:
    """Make a block from a line, and separate a leading item number so that its full stop does not end a sentence."""
    number = _ITEM_NUMBER.match(line)
    if number is None:
        return Block(line, before, after)
    return Block(line[number.end() :], before, after, number[0].strip())


def _heading(text: str) -> Block:
    return Block(text, pauses.SECTION, pauses.HEADING)


def _is_plain_heading(line: str, stands_alone: bool) -> bool:
    bare = line.strip("*_")
    if not bare or len(bare) > _MAX_HEADING_LENGTH or _OPENS_LIKE_PROSE.match(bare) or pauses.TAG.search(bare):
        return False
    if _CHAPTER.match(bare):
        return True
    has_no_full_stop = bare[-1].isalnum() and not bare[0].islower()
    return stands_alone and (has_no_full_stop or (bare.isupper() and bare.endswith(".")))


def _with_arabic_numerals(found: list[Block]) -> list[Block]:
    """Mark a Roman numeral that opens a heading or list item to be read as a number, so that "I" is no pronoun."""
    numerals = {index: numeral[1] for index, block in enumerate(found) if (numeral := _NUMERAL.match(block.text))}
    values = {index: value for index, numeral in numerals.items() if (value := roman.value(numeral.upper()))}
    counting = {index for pair in pairwise(values) if values[pair[1]] == values[pair[0]] + 1 for index in pair}
    for index, value in values.items():
        block = found[index]
        if index in counting or (block.is_heading and value < _FIRST_LETTER_NUMERAL):
            rest = block.text.removeprefix(numerals[index])
            respelt = f"[{numerals[index]}]({value})"  # Subtitles still show the numeral.
            found[index] = block._replace(number=respelt + rest[:1], text=rest[1:].strip())
    return found


def _columns(line: str) -> int:
    """Return a line's display width, in which a Chinese character counts as two columns."""
    return len(line) if line.isascii() else sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in line)


def _unwrap(paragraph: str) -> list[str]:
    """Undo a paragraph's hard wrapping, and return the lines that its author ended on purpose."""
    lines = [line.strip() for line in paragraph.split("\n") if line.strip()]
    if not lines:
        return []
    width = max(map(_columns, lines))
    is_wrapped = any(after[0].islower() and not sentences.ends_sentence(line) for line, after in pairwise(lines))
    if not is_wrapped:
        width = max(width, _USUAL_WRAP)
    has_list = sum(bool(_ITEM.match(line)) for line in lines) > 1
    parts = [lines[0]]
    for line, after in pairwise(lines):
        is_short = _columns(line) + 1 + _columns(after.split()[0]) < _FULL * width
        is_whole_paragraph = width > _WIDEST_WRAP and not is_wrapped and sentences.ends_sentence(line)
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
