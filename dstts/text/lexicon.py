"""Apply a user's pronunciation lexicon, by finding its words and phrases in a text and marking them up."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from dstts import files
from dstts.errors import require_type
from dstts.text import english, inline, ipa, lexicon_file

STORED = "lexicon.json"  # This is the lexicon's file name in a checkpoint's assets and in an export.

_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_HANGUL = "\u1100-\u11ff\uac00-\ud7af"
_KOREAN_PARTICLES = "[은는이가을를의에와과도로만씨님]|에서|에게|한테|으로|부터|까지|입니다"
# Combining marks, and the vowel signs of Indian scripts, belong to their word though `\w` leaves them out.
_MARKS = "\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670\u0900-\u0963\u0971-\u0dff\u200c\u200d"
_LETTER = rf"(?:[^\W_{_UNSPACED}{_HANGUL}]|[{_MARKS}])"
_LINK = rf"\[(?P<label>[^\[\]]{{0,{inline.LONGEST}}}+)\]\([^()]{{0,2000}}+\)"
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
    """Map words and phrases to their pronunciations, each of which is a respelling or phonemes between slashes."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        """Create a lexicon from already validated words and pronunciations. Use `Lexicon.of` for any others."""
        self.entries = dict(entries)

    @classmethod
    def of(cls, source: "str | os.PathLike[str] | Mapping[str, str] | Lexicon | None") -> "Lexicon":
        """Read and validate a lexicon from a file or a mapping. None gives an empty lexicon."""
        if isinstance(source, Lexicon):
            return source
        if source is None or isinstance(source, Mapping):
            return cls(lexicon_file.checked_entries(source or {}))
        require_type("lexicon", source, str | os.PathLike, "a file's path, or a mapping from words to pronunciations")
        return cls(lexicon_file.read_entries(Path(source).expanduser()))

    @classmethod
    def stored_in(cls, contents: Mapping[str, bytes]) -> "Lexicon":
        """Read the lexicon from the files of a checkpoint or an export. Return an empty one if they have none."""
        return cls.of(files.parse_json(contents.get(STORED, b"{}").decode(errors="replace"), Path(STORED)))

    def as_files(self) -> dict[str, bytes]:
        """Serialise the lexicon as the files to store in a checkpoint or an export. An empty lexicon needs none."""
        return {STORED: files.to_json(self.entries)} if self else {}

    def __len__(self) -> int:
        return len(self.entries)

    def __or__(self, other: "Lexicon") -> "Lexicon":
        """Merge two lexicons, and prefer the second one's entries.

        An entry "niamh" in the second also replaces "Niamh" in the first, but "us" does not replace the acronym "US".
        """
        if not self or not other:
            return self or other
        kept = {
            word: pronunciation
            for word, pronunciation in self.entries.items()
            if word.isupper() or word.lower() not in other.entries
        }
        return Lexicon(kept | other.entries)

    def apply(self, text: str, language: str = "") -> str:
        """Add inline pronunciation markup to each word of a text that is in the lexicon.

        Existing markup and tags stay as they are, and so does a text that is written in phonemes.
        """
        if not self.entries or ipa.is_phonemes(text, language):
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
        """Return a Markdown link's label with the lexicon applied, or "" if the lexicon has none of its words.

        The label then replaces the whole link, since the brackets of markup cannot nest.
        """
        label = self.apply(link["label"])
        return "" if inline.MARKUP.fullmatch(link[0]) or label == link["label"] else label

    def _longest_match(self, text: str, tokens: list[re.Match[str]], first: int, all_capitals: bool) -> tuple[int, str]:
        """Find the longest lexicon entry that starts at token `first`, and return its end offset and its markup.

        The markup is "" if no entry starts there.
        """
        start = tokens[first].start()
        end = start
        pronunciation = None
        for last in range(first, len(tokens)):
            written = text[start : tokens[last].end()]
            form = lexicon_file.plain_form(written)
            candidates = self._index.get(_folded(form))
            if candidates is None or len(written) > inline.LONGEST:
                break
            if word := _best(candidates, form, all_capitals):
                end = tokens[last].end()
                pronunciation = self.entries[word]
        if pronunciation is None:
            return end, ""
        if end - start > 1 and text[end - 1] == "." and english.NEW_SENTENCE.match(text, end):
            end -= 1  # The full stop of "etc." also ends the sentence.
        return end, inline.marked_up(text[start:end], pronunciation)

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """Map each case-folded word or phrase to the lexicon's spellings of it.

        Every prefix of a phrase is a key too, possibly with no spellings, so that a search knows when to stop.
        """
        index: dict[str, list[str]] = {}
        for word in self.entries:
            if not (word.isascii() and word.isalnum()):
                for token in _TOKEN.finditer(word):
                    index.setdefault(_folded(word[: token.end()]), [])
            index.setdefault(_folded(word), []).append(word)
        return index


def _folded(word: str) -> str:
    """Fold a word's case. Turkish dotted and dotless i both become i, since their capitals are ambiguous."""
    return word.casefold().replace("i\u0307", "i").replace("ı", "i")


def _best(candidates: list[str], written: str, all_capitals: bool) -> str | None:
    """Choose the lexicon entry for a written word, among candidates that differ from it only in letter case."""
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
