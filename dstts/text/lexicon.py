"""A user's pronunciations of words and phrases, and finding those words in a text."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from dstts import files
from dstts.errors import require_type
from dstts.text.english import NEW_SENTENCE
from dstts.text.inline import LONGEST, MARKUP, marked_up
from dstts.text.ipa import is_phonemes
from dstts.text.lexicon_file import checked_entries, plain_form, read_entries

STORED = "lexicon.json"  # its name among a checkpoint's assets, and in an export

_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_HANGUL = "\u1100-\u11ff\uac00-\ud7af"
_KOREAN_PARTICLES = "[은는이가을를의에와과도로만씨님]|에서|에게|한테|으로|부터|까지|입니다"
# Combining marks, and the vowel signs of Indian scripts, belong to their word though `\w` leaves them out.
_MARKS = "\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670\u0900-\u0963\u0971-\u0dff\u200c\u200d"
_LETTER = rf"(?:[^\W_{_UNSPACED}{_HANGUL}]|[{_MARKS}])"
_LINK = rf"\[(?P<label>[^\[\]]{{0,{LONGEST}}}+)\]\([^()]{{0,2000}}+\)"
# An entry matches whole tokens only, so nothing inside one of these is touched.
_TOKEN = re.compile(
    "|".join(
        [
            _LINK,
            r"\[(?:[a-z][a-z _-]{0,40}|(?i:pause)[^\[\]]{0,40})\]",  # [sighs] or [pause:1s]
            r"</?\|?[A-Za-z][\w:-]{0,40}\|?(?:\s+[\w:-]+\s*=[^<>]{0,500})?\s*/?>",  # <laugh>, SSML or HTML
            r"\{[A-Z012 ]{1,200}\}|&#?\w{1,30};|https?://[^\s<>]*[\w/]",  # ARPAbet, an entity or an address
            r"[0-9]+(?:[.,:][0-9]+)+",
            rf"(?i:[cdjlmnst]|qu|[dn]ell|dall|sull)['’](?={_LETTER}{{2}})",  # French and Italian elision
            rf"(?:[Oo]['’])?{_LETTER}+(?:['’][Tt]\b)?",  # "O'Neil" has no "Neil" in it, and "don't" no "don".
            rf"(?<=\w)['’]{_LETTER}+",
            rf"[{_HANGUL}]{{1,20}}?(?=(?:{_KOREAN_PARTICLES}){{1,2}}\b)|[{_HANGUL}]+",
            r"\S[\u3099\u309a\u0e31\u0e33-\u0e3a\u0e47-\u0e4e]*",
        ]
    )
)


class Lexicon:
    """Pronunciations by word or phrase. Each is a respelling, or phonemes between slashes."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        """Take entries that are already checked. `Lexicon.of` checks them."""
        self.entries = dict(entries)

    @classmethod
    def of(cls, source: "str | os.PathLike[str] | Mapping[str, str] | Lexicon | None") -> "Lexicon":
        """Read a lexicon from a file or a mapping. None gives an empty one."""
        if isinstance(source, Lexicon):
            return source
        if source is None:
            return cls({})
        if isinstance(source, Mapping):
            return cls(checked_entries(source))
        require_type("lexicon", source, str | os.PathLike, "a file's path, or a mapping from words to pronunciations")
        return cls(read_entries(Path(source).expanduser()))

    @classmethod
    def stored_in(cls, contents: Mapping[str, bytes]) -> "Lexicon":
        """Read the lexicon among the files of a checkpoint or an export. Without one, it is empty."""
        return cls.of(files.parse_json(contents.get(STORED, b"{}").decode(errors="replace"), Path(STORED)))

    def as_files(self) -> dict[str, bytes]:
        """Return what `stored_in` reads. An empty lexicon needs no file."""
        return {STORED: files.to_json(self.entries)} if self else {}

    def __len__(self) -> int:
        return len(self.entries)

    def __or__(self, other: "Lexicon") -> "Lexicon":
        """Merge two lexicons. The second wins, and its "niamh" replaces "Niamh", though its "us" leaves "US"."""
        if not self or not other:
            return self or other
        kept = {
            word: said for word, said in self.entries.items() if word.isupper() or word.lower() not in other.entries
        }
        return Lexicon(kept | other.entries)

    def apply(self, text: str, language: str = "") -> str:
        """Add inline markup to the words that have an entry. Markup, tags and a text in phonemes stay as they are."""
        if not self.entries or is_phonemes(text, language):
            return text
        tokens = list(_TOKEN.finditer(text))
        all_capitals = text.isupper()
        pieces = []
        done = 0
        for index, token in enumerate(tokens):
            if token.start() < done:
                continue
            if token["label"]:
                end = token.end()
                replacement = self._link(token)
            else:
                end, replacement = self._longest_match(text, tokens, index, all_capitals)
            if replacement:
                pieces += [text[done : token.start()], replacement]
                done = end
        return "".join(pieces) + text[done:]

    def _link(self, link: re.Match[str]) -> str:
        """Return a link's label with markup if it has an entry, since brackets cannot nest. Otherwise return ""."""
        label = self.apply(link["label"])
        return "" if MARKUP.fullmatch(link[0]) or label == link["label"] else label

    def _longest_match(self, text: str, tokens: list[re.Match[str]], first: int, all_capitals: bool) -> tuple[int, str]:
        """Return the end of the longest entry that begins at a token, and its markup, or "" if there is none."""
        start = tokens[first].start()
        end = start
        pronunciation = None
        for last in range(first, len(tokens)):
            written = text[start : tokens[last].end()]
            form = plain_form(written)
            candidates = self._index.get(_folded(form))
            if candidates is None or len(written) > LONGEST:
                break
            if word := _best(candidates, form, all_capitals):
                end = tokens[last].end()
                pronunciation = self.entries[word]
        if pronunciation is None:
            return end, ""
        if end - start > 1 and text[end - 1] == "." and NEW_SENTENCE.match(text, end):
            end -= 1  # The full stop of "etc." also ends the sentence.
        return end, marked_up(text[start:end], pronunciation)

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """Map each folded entry to its spellings, and the beginning of each phrase to a list that may be empty."""
        index: dict[str, list[str]] = {}
        for word in self.entries:
            if not (word.isascii() and word.isalnum()):
                for token in _TOKEN.finditer(word):
                    index.setdefault(_folded(word[: token.end()]), [])
            index.setdefault(_folded(word), []).append(word)
        return index


def _folded(word: str) -> str:
    """Remove case. The Turkish dotted and dotless i both become i, since their capitals cannot be told apart."""
    return word.casefold().replace("i\u0307", "i").replace("ı", "i")


def _best(candidates: list[str], written: str, all_capitals: bool) -> str | None:
    """Choose among the entries that differ from a written word in case only."""
    if written in candidates:
        return written
    if not written.isupper():  # Folding has also merged "Maße" with "Masse", and Turkish "sık" with "sik".
        skip = int(written[0].isupper())
        candidates = [word for word in candidates if word[skip:].lower() == written[skip:].lower()]
    # A short word in capitals among others in lower case is an acronym: "AI" is not the name "Ai".
    is_shouted = written.isupper() and (all_capitals or len(written) > 3)
    for word in candidates:
        if not word.islower() and (is_shouted or written == word[0].upper() + word[1:]):
            return word
    return next((word for word in candidates if word.islower()), None)
