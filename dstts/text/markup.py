# ruff: noqa: RUF001
"""Remove the parts of a text that are not spoken, such as HTML, Markdown and emoji."""

import html
import re
import unicodedata
from itertools import groupby
from typing import Literal

from dstts.text import addresses, inline, pauses

_BREAKS = "br|p|div|li|ul|ol|h[1-6]|tr|td|blockquote"
_INLINE = "a|b|i|u|s|em|strong|span|font|small|big|sub|sup|mark|code|del|ins"
# This matches only real HTML tags, since a tag such as <laugh> may be meant for the model.
_TAG = re.compile(rf"</?(?:({_BREAKS})|{_INLINE})(?:\s+[\w-]+=[^<>]{{0,500}})?\s*/?>", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});")
_LABEL = r"(?:[^\[\]]|\[[^\[\]]{0,500}+\]){0,500}+"
_TARGET = r"""(?:<[^<>\n]*+>|(?:[^()\s]|\([^()\s]*+\))*+)(?:\s++(?:"[^"]{0,500}+"|'[^']{0,500}+'))?"""
_NOTE = r"[1-9][0-9]{0,2}"
_AFTER_PUNCTUATION = """(?<=[.,;:!?"”’)])"""
_FOOTNOTE = "|".join(
    [
        r" ?\[\^[^\[\]\s]{1,40}\]:?",
        rf"(?:(?<=[^\s(\[=])| (?<=[.!?”] )|^)\[{_NOTE}\]",
        # With a space before it, the number may be meant: "Choose [1] for sales", or "It returns [3]."
        rf"(?<![:=])(?<![Pp]ress)(?<![Oo]ption)(?<!returns)(?<!\bis) \[{_NOTE}\](?=[.,;:!?\[]|\s*+\Z)",
        rf"(?<=[\w.,;!?”])\[(?:[A-Z*]|{_NOTE}(?:[,–-] ?{_NOTE}){{1,9}})\](?!\w)",
        rf"{_AFTER_PUNCTUATION}(?:[⁰¹²³⁴-⁹]{{1,3}}|<sup>{_NOTE}</sup>)|(?<=\S)[†‡]",
    ]
)
# At each position the first alternative wins. A match is replaced by its named group, or removed if it has none.
_INLINE_MARKDOWN = re.compile(
    "|".join(
        [
            r"\\(?P<escaped>[!-/:-@\[-`{-~])|\\$",
            r"(?<!`)`{1,2}+(?P<code>[^`]{1,500}+)`{1,2}+",
            rf"(?P<kept>{inline.MARKUP.pattern}|{addresses.ADDRESS.pattern})",
            r"<(?P<autolink>(?:https?://|mailto:|[\w.+-]{1,64}@)[^<>\s]++)>",
            rf"!?\[(?P<label>{_LABEL})\]\({_TARGET}\)",
            # This matches a reference-style link, but not the footnotes [1][2] or the tags [laughs][sighs].
            r"!?\[(?![0-9^]|[a-z]++\]\[[a-z])(?P<referring>[^\[\]]{1,500}+)\]\[[\w -]{0,40}\]",
            _FOOTNOTE,
            r"(?P<product>[0-9]\*++(?=[0-9]))",
            r"(?<!\w)_(?P<stressed_start>[^\W\d_]{1,40}+)_(?=[^\W\d_]++(?!\w))",  # _some_body
            r"(?<=[^\W_])_(?P<stressed_end>[^\W\d_]{1,40}+)_(?!\w)",  # some_body_
            r"(?P<joining>(?<=[^\W_])_++(?=[^\W_]))",  # snake_case
            r"(?P<alone>(?<!\S)[*_]++(?!\S))",  # a bullet, a times sign or a blank
            # Emphasis marks are removed even without a matching one, which may be in another sentence.
            r"\*++|_++|`++|~~",
        ]
    ),
    re.MULTILINE,
)
# Each alternative above that changes a text has one of these. Most sentences have none, and the full pattern is slow.
_MARKDOWN_SIGN = re.compile(r"[\\`<\[*_~⁰¹²³⁴-⁹†‡]")
_LINE_MARKS = re.compile(  # a heading, a quotation, a bullet, or the target of a link by reference
    r"^[ \t]*+(?:(?:#{1,6}|>++|[*•])[ \t]+|\[[^\[\]^]{1,40}\]: ++(?:https?://|[./#])\S*+(?: \"[^\"\n]*+\")? *$)",
    re.MULTILINE,
)
_TIMES = re.compile(r"(?<=[0-9]) ?\* ?(?=[0-9])")
_KEY = re.compile(r"\b((?i:press|dial)(?: the)?) \*(?= |[0-9]{2}\b(?!\*))")  # This is a telephone's star key.
_MENU_STEP = re.compile(r"(?<=[^\W\d]{2}) [→›>] (?=[A-Z][A-Za-z])")
_STRAY_MARKS = re.compile(rf"({addresses.ADDRESS.pattern})|[*_]++|`")
_PICTURE = "\u2190-\u21ff\u2300-\u23ff\u2500-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff™®"
_EMOJI = re.compile(f"[{_PICTURE}][{_PICTURE}\u200d\ufe0f\U000e0020-\U000e007f]*")
# The zero-width joiners stay: Persian and Indian scripts spell with them.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0f\ufeff\u20e3]")
# An emoticon in brackets has two identical eyes or a typical mouth, and no digit or Latin word.
_ARMS = r"[¯\\_/╯︵ノﾉ彡づっヽ٩۶งᕕᕗლ~]{1,4}"
_FEATURES = r"[^()（）0-9A-Za-z/\n]"
_FACE = (
    rf"{_FEATURES}{{0,6}}(?:(?P<eye>[°^＾◕•ಠ˘￣⊙◉ᵔ¬])(?:{_FEATURES}{{0,5}}|o)(?P=eye)|[◡ᴗ﹏▽ᴥʖ≧]|[・･´][ω∀Д]|>_<|T_T)"
    rf"{_FEATURES}{{0,6}}|ツ"
)
_KAOMOJI = re.compile(
    rf"(?:(?<!\w){_ARMS})?(?<!\])[(（ʕ](?:{_FACE})[)）ʔ](?:{_ARMS}(?!\w))?"
    r"|ಠ_?ಠ|\^_\^|(?<!\S)[:;]-?[)D](?![^\s.,!])"
)
_GAP = "\0"  # This marks where something was removed.
_GAP_BEFORE_PUNCTUATION = re.compile(f" ?(?<!{_GAP}){_GAP}++(?=[.,;:!?])")
_MANY_MARKS = re.compile(r"[^\w\x00-\x7f]{32,}")


def normalise_unicode(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Apply Unicode normalisation, in a way that stays fast on a long run of combining marks.

    Such runs are sorted beforehand, since `unicodedata.normalize` takes quadratic time to sort them.
    """

    def in_canonical_order(run: re.Match[str]) -> str:
        decomposed = "".join(unicodedata.normalize("NFD", each) for each in run[0])
        groups = groupby(decomposed, key=lambda each: unicodedata.combining(each) > 0)
        return "".join(each for _, group in groups for each in sorted(group, key=unicodedata.combining))

    return unicodedata.normalize(form, _MANY_MARKS.sub(in_canonical_order, text))


def without_html(text: str) -> str:
    """Remove HTML tags from a text, and decode its HTML entities."""
    if "<" not in text and "&" not in text:
        return text
    plain = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _TAG.sub(lambda tag: " " if tag[1] else "", text))
    return text if plain == text else " ".join(plain.split())


def without_invisible(text: str) -> str:
    """Remove invisible characters, such as soft hyphens, zero-width spaces and text direction marks."""
    return text if text.isascii() else _INVISIBLE.sub("", text)


def without_kaomoji(text: str, gap: str = " ") -> str:
    """Replace emoticons such as (^_^) with `gap`, so that their characters are not read as letters."""
    return _KAOMOJI.sub(gap, text)


def without_markdown(text: str) -> str:
    """Remove inline Markdown: emphasis, link targets, code marks, backslash escapes and footnote marks.

    Inline pronunciations, emoji and tags such as `<laugh>` or `[sighs]` stay.
    """

    def remainder(found: re.Match[str]) -> str:
        if found.lastgroup in ("label", "referring"):
            return without_markdown(found[found.lastgroup])
        return found[found.lastgroup] if found.lastgroup else ""

    return _INLINE_MARKDOWN.sub(remainder, text) if _MARKDOWN_SIGN.search(text) else text


def without_decoration(text: str) -> str:
    """Remove HTML, Markdown, inline pronunciations, pause tags and emoji, and convert all digits to ASCII."""
    text = _KEY.sub(r"\1 star ", without_kaomoji(text, _GAP))
    text = without_html(inline.as_written(without_markdown(_LINE_MARKS.sub("", text))))
    text = pauses.TAG.sub(_GAP, text)
    text = _TIMES.sub("\N{MULTIPLICATION SIGN}", text)
    text = _MENU_STEP.sub(", ", text)
    if _MARKDOWN_SIGN.search(text):
        text = _STRAY_MARKS.sub(lambda found: found[1] or _GAP, text)
    if not text.isascii():
        text = without_invisible(_EMOJI.sub(_GAP, text))
        text = re.sub(r"[^\D0-9]", lambda digit: str(unicodedata.digit(digit[0])), text)
    # No space is left before the punctuation that follows a gap.
    return _GAP_BEFORE_PUNCTUATION.sub("", text).replace(_GAP, " ") if _GAP in text else text
