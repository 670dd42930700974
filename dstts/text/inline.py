"""Parse inline pronunciations, such as `[Niamh](/nˈiv/)` and `[Niamh](Neev)`, and tell them from Markdown links."""

import re

LONGEST = 200  # A word or phrase, and its pronunciation, may each have this many characters.

_PATH = (  # This matches the path of a link such as [docs](/guide/), which must not be taken for phonemes.
    "about|api|blog|demo|download|en|events|guide|help|home|index|intro|jobs|legal|login|news|posts?|setup|shop"
    "|faq|forum|features|guides|manual|notes|start|status|store|team|terms|tutorial|usage|wiki"
    r"|(?=[^/]*[-_0-9?=#%&~])[!-.0-~]+"  # ASCII with a character of URLs
    r"|[a-z]{9,}|[a-z]*(?:[cq]|[pst]h|ee|oo|ll|pp)[a-z]*"  # spelt as an English word
    r"|[\u0400-\u1cff\u3040-\ud7ff_0-9-]{2,}"  # another script
)
_PHONEMES = rf"/(?!(?:{_PATH})/)(?=\s*+[^/])(?P<phonemes>(?:[^/\[\]()]|\(\w\)){{1,{LONGEST + 2}}})"
# Text without a closing slash is a link's path, unless it has a stress mark.
_SLASHED = rf"(?=/[^/\[\]]{{0,{2 * LONGEST}}}(?:/\)|[ˈˌ])){_PHONEMES}/?"
_TARGET = r"(?:LICEN[CS]E|COPYING|README|CHANGELOG|CONTRIBUTING|Makefile|Dockerfile)\)|[a-z]+:\S"
_RESPELLING = (
    rf"(?!{_TARGET})(?=[\w'’])(?:(?!\.[A-Za-z]\w)[^\[\]()/\\#\"<>=_]){{1,{LONGEST}}}"
    rf"| [^\[\]()]{{1,{LONGEST}}} "  # Spaces inside the parentheses mark it as a respelling and not a link.
)
_LINK_OF_SEVERAL_WORDS = rf"[^\[\]\s]{{1,{LONGEST}}}+\s[^\[\]]{{1,{LONGEST}}}+\]\(/[a-z]+/\)"
MARKUP = re.compile(
    rf"\[(?!{_LINK_OF_SEVERAL_WORDS})(?P<word>[^\[\]]{{1,{LONGEST}}}+)\]\((?:{_SLASHED}|(?P<respelling>{_RESPELLING}))\)"
)
_CAPITALS = re.compile(r"\b(?=[A-Z]*[AEIOUY])(?:[A-Z]{4,}|(?<=\w-)[A-Z]{2,}|[A-Z]{2,}(?=-\w))\b")


def as_written(text: str) -> str:
    """Remove the inline pronunciations from a text, so that `[Niamh](Neev)` becomes "Niamh"."""
    return MARKUP.sub(r"\g<word>", text) if "](" in text else text


def respelt(text: str) -> str:
    """Apply a text's inline respellings, so that `[Niamh](Neev)` becomes "Neev". Inline phonemes stay as markup."""
    return MARKUP.sub(_respelling, text) if "](" in text else text


def _respelling(found: re.Match[str]) -> str:
    """Return the respelling in a matched markup. Add spaces if it replaces a symbol inside a word, as in "R&D"."""
    if not found["respelling"]:
        return found[0]
    text = found.string
    word = found["word"]
    before = " " * (text[found.start() - 1 : found.start()].isalnum() and not word[0].isalnum())
    after = " " * (text[found.end() : found.end() + 1].isalnum() and word[-1].isascii() and not word[-1].isalnum())
    return before + _without_stress_capitals(found["respelling"].strip(), word) + after


def _without_stress_capitals(respelling: str, word: str) -> str:
    """Lower the capitals that mark stress in a respelling such as "shiv-AWN", which would be read letter by letter.

    An acronym that is also in the written word keeps its capitals.
    """
    letters = word.replace(".", "")
    return _CAPITALS.sub(lambda found: found[0] if found[0] in letters else found[0].capitalize(), respelling)


def marked_up(word: str, pronunciation: str) -> str:
    """Return the inline markup that gives `word` a respelling or /phonemes/, in a form that is not taken for a link."""
    markup = f"[{word}]({pronunciation})"
    if MARKUP.fullmatch(markup):
        return markup
    if pronunciation.startswith("/"):
        return f"[{word}](/ {pronunciation.strip('/')} /)"
    return f"[{word}]( {pronunciation} )"
