"""The syntax of inline pronunciations, `[Niamh](/nˈiv/)` and `[Niamh](Neev)`, which Markdown links share."""

import re

LONGEST = 200  # characters, of a word or phrase and of its pronunciation

_FOLDERS = "about|api|blog|demo|download|en|events|guide|help|home|index|intro|jobs|legal|login|news|posts?|setup|shop"
_MORE_FOLDERS = "faq|forum|features|guides|manual|notes|start|status|store|team|terms|tutorial|usage|wiki"
_PATH = (  # what stands between the slashes of a link such as [docs](/guide/)
    rf"{_FOLDERS}|{_MORE_FOLDERS}"
    r"|(?=[^/]*[-_0-9?=#%&~])[!-.0-~]+"  # ASCII with a character of URLs
    r"|[a-z]{9,}|[a-z]*(?:[cq]|[pst]h|ee|oo|ll|pp)[a-z]*"  # spelt as an English word
    r"|[\u0400-\u1cff\u3040-\ud7ff_0-9-]{2,}"  # another script
)
_PHONEMES = rf"/(?!(?:{_PATH})/)(?=\s*+[^/])(?P<phonemes>(?:[^/\[\]()]|\(\w\)){{1,{LONGEST + 2}}})"
# Without its closing slash it is a path, unless it has a stress mark.
_SLASHED = rf"(?=/[^/\[\]]{{0,{2 * LONGEST}}}(?:/\)|[ˈˌ])){_PHONEMES}/?"
_TARGET = r"(?:LICEN[CS]E|COPYING|README|CHANGELOG|CONTRIBUTING|Makefile|Dockerfile)\)|[a-z]+:\S"
_RESPELLING = (
    rf"(?!{_TARGET})(?=[\w'’])(?:(?!\.[A-Za-z]\w)[^\[\]()/\\#\"<>=_]){{1,{LONGEST}}}"
    rf"| [^\[\]()]{{1,{LONGEST}}} "  # Spaces inside the parentheses say that it is no link.
)
_LINK_OF_SEVERAL_WORDS = rf"[^\[\]\s]{{1,{LONGEST}}}+\s[^\[\]]{{1,{LONGEST}}}+\]\(/[a-z]+/\)"
MARKUP = re.compile(
    rf"\[(?!{_LINK_OF_SEVERAL_WORDS})(?P<word>[^\[\]]{{1,{LONGEST}}}+)\]\((?:{_SLASHED}|(?P<respelling>{_RESPELLING}))\)"
)
_CAPITALS = re.compile(r"\b(?=[A-Z]*[AEIOUY])(?:[A-Z]{4,}|(?<=\w-)[A-Z]{2,}|[A-Z]{2,}(?=-\w))\b")


def as_written(text: str) -> str:
    """Replace each inline pronunciation by its written word."""
    return MARKUP.sub(r"\g<word>", text) if "](" in text else text


def respelt(text: str) -> str:
    """Replace each inline respelling by the respelt word. Phonemes stay as markup."""
    return MARKUP.sub(_respelling, text) if "](" in text else text


def _respelling(found: re.Match[str]) -> str:
    """Return the respelling, with a space where a symbol stood against a word, as in "R[&](and)D"."""
    if not found["respelling"]:
        return found[0]
    text = found.string
    word = found["word"]
    before = " " * (text[found.start() - 1 : found.start()].isalnum() and not word[0].isalnum())
    after = " " * (text[found.end() : found.end() + 1].isalnum() and word[-1].isascii() and not word[-1].isalnum())
    return before + _without_stress_capitals(found["respelling"].strip(), word) + after


def _without_stress_capitals(respelling: str, word: str) -> str:
    """Write "shiv-AWN", which would be spelt out, as "shiv-Awn". The written word's own acronyms stay."""
    letters = word.replace(".", "")
    return _CAPITALS.sub(lambda found: found[0] if found[0] in letters else found[0].capitalize(), respelling)


def marked_up(word: str, pronunciation: str) -> str:
    """Write the markup that gives `word` a respelling or /phonemes/, so that it cannot be taken for a link."""
    markup = f"[{word}]({pronunciation})"
    if MARKUP.fullmatch(markup):
        return markup
    if pronunciation.startswith("/"):
        return f"[{word}](/ {pronunciation.strip('/')} /)"
    return f"[{word}]( {pronunciation} )"
