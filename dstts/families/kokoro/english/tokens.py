"""Split English text into words and punctuation marks."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex  # Its \w includes the vowel signs of Indic scripts.

from dstts.api.text import Span, with_usual_spelling
from dstts.families.kokoro.english.dictionary import Dictionary

PAUSES = frozenset(";:,.!?—…")
MARKS = PAUSES | frozenset("“”()")

# The full stop of initials is no pause, unless a new sentence follows.
_NAME = r"\ (?!(?:The|Then|This|That|But|And|A(?!\.)|I|He|She|It|We|You|They)\b)[A-Z]"
_TOKEN = regex.compile(
    rf"""(?x)
    (?P<letters> \b(?:Ph|[A-Za-z])(?:\.[A-Za-z])+\b(?:\.'s)? ) (?:\.(?=\ ?[a-z,;:]|{_NAME}))?  # U.S.
    | (?<!\b(?:an?|[Pp]lan|[Vv]itamin)\ ) (?P<letters> \b[A-HJ-Z] ) \.(?={_NAME})  # J. Smith
    | '?\w+(?:['-]\w+)*'?
    | \S
    """
)
_DASH = regex.compile(r"-{2,}|(?<![^\s])-(?![^\s])|(?<=\w)-(?=[\"”]|$)")
_APOSTROPHES = str.maketrans("’ʼ‘_", "''' ")


@dataclass
class Token:
    """Hold one word or punctuation mark. Its `phonemes` are None until it has been phonemized."""

    text: str
    phonemes: str | None = None
    space_before: bool = False


def tokenize(spans: Sequence[Span], dictionary: Dictionary) -> list[Token]:
    """Split spans into words and punctuation, and write every quotation mark as “ or ” and every dash as —."""
    tokens = []
    space = False
    for span in spans:
        text = _DASH.sub("—", with_usual_spelling(span.text).translate(_APOSTROPHES))
        if span.phonemes is not None:
            tokens.append(Token(text.strip(), span.phonemes, space or text.startswith(" ")))
        else:
            for found in _TOKEN.finditer(text):
                word = found["letters"] or found[0]
                spaced = text[found.start() - 1].isspace() if found.start() else space
                tokens.append(Token(word, space_before=spaced))
        space = text.endswith(" ")
    return _with_directed_quotes(_with_single_quotes_apart(tokens, dictionary))


def _with_single_quotes_apart(tokens: Sequence[Token], dictionary: Dictionary) -> list[Token]:
    """Split single quotation marks off their words, as in 'yes', but keep the apostrophes of 'tis, goin' and dogs'."""
    result: list[Token] = []
    quoting = False
    last_quote = max((index for index, token in enumerate(tokens) if token.text == "'"), default=0)
    for index, token in enumerate(tokens):
        word = token.text
        if word == "'":
            quoting = False
        if word == "'" or token.phonemes is not None:
            result.append(token)
            continue
        if word.startswith("'") and not dictionary.entry(word):
            result.append(Token("“", space_before=token.space_before))
            token = Token(word[1:])
            quoting = True
        result.append(token)
        is_apostrophe = word.endswith(("s'", "in'")) and index < last_quote
        if quoting and word.endswith("'") and not is_apostrophe:
            token.text = token.text[:-1]
            result.append(Token("”"))
            quoting = False
    return result


def _with_directed_quotes(tokens: list[Token]) -> list[Token]:
    for index, token in enumerate(tokens):
        if token.text in ('"', "'") and token.phonemes is None:
            touches_next = index + 1 < len(tokens) and not tokens[index + 1].space_before
            begins = index == 0 or token.space_before or tokens[index - 1].text in ("(", "—", "“", ":")
            token.text = "“" if touches_next and begins else "”"
    return tokens
