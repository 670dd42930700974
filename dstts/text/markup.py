"""What stands in a text only for the eye: HTML, Markdown and emoji."""

import html
import re
import unicodedata
from itertools import groupby
from typing import Literal

_BREAKS = "br|p|div|li|ul|ol|h[1-6]|tr|td|blockquote"
_INLINE = "a|b|i|u|s|em|strong|span|font|small|big|sub|sup|mark|code|del|ins"
# Only HTML's own tags, since <laugh> may be meant for the model.
_TAG = re.compile(rf"</?(?:({_BREAKS})|{_INLINE})(?:\s+[\w-]+=[^<>]{{0,500}})?\s*/?>", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});")
_MARKDOWN = (
    (re.compile(r"!?\[([^\[\]]{0,500})\]\((?:https?:|www\.|\.?/|#)[^()\s]*\)"), r"\1"),  # a link
    (re.compile(r"^[ \t]*(?:#{1,6}|>+|[*•])[ \t]+", re.MULTILINE), ""),  # a heading, a quotation or a bullet
    (re.compile(r"(?<=[0-9]) ?\* ?(?=[0-9])"), "\N{MULTIPLICATION SIGN}"),
    (re.compile(r"[*`]+|~~"), ""),
    (re.compile(r"_+"), " "),
)
_PICTURE = "\u2190-\u21ff\u2300-\u23ff\u2500-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff™®"
_EMOJI = re.compile(f"[{_PICTURE}][{_PICTURE}\u200d\ufe0f\U000e0020-\U000e007f]*")
# The zero-width joiners stay: Persian and Indian scripts spell with them.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0f\ufeff\u20e3]")
_GAP = "\0"  # where something was taken out
_GAP_BEFORE_PUNCTUATION = re.compile(f" ?(?<!{_GAP}){_GAP}++(?=[.,;:!?])")
_MANY_MARKS = re.compile(r"[^\w\x00-\x7f]{32,}")


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Apply Unicode normalisation. Long runs of combining marks are sorted first, since Python's sort is quadratic."""

    def in_canonical_order(run: re.Match[str]) -> str:
        decomposed = "".join(unicodedata.normalize("NFD", each) for each in run[0])
        groups = groupby(decomposed, key=lambda each: unicodedata.combining(each) > 0)
        return "".join(each for _, group in groups for each in sorted(group, key=unicodedata.combining))

    return unicodedata.normalize(form, _MANY_MARKS.sub(in_canonical_order, text))


def without_html(text: str) -> str:
    if "<" not in text and "&" not in text:
        return text
    plain = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _TAG.sub(lambda tag: " " if tag[1] else "", text))
    return text if plain == text else " ".join(plain.split())


def without_invisible(text: str) -> str:
    """Such as the marks that editors for right-to-left text put in."""
    return text if text.isascii() else _INVISIBLE.sub("", text)


def without_decoration(text: str) -> str:
    """Also with the digits of every script as 0 to 9."""
    text = without_html(text)
    for pattern, plain in _MARKDOWN:
        text = pattern.sub(plain.replace(" ", _GAP), text)
    if not text.isascii():
        text = without_invisible(_EMOJI.sub(_GAP, text))
        text = re.sub(r"[^\D0-9]", lambda digit: str(unicodedata.digit(digit[0])), text)
    # No space is left before the punctuation that follows a gap.
    return _GAP_BEFORE_PUNCTUATION.sub("", text).replace(_GAP, " ") if _GAP in text else text
