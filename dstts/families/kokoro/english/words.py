"""Pronouncing one English word: from the lexicon, from its parts, letter by letter, or with espeak-ng."""

import re

from dstts.families.kokoro.english.dictionary import dictionary
from dstts.families.kokoro.english.heteronyms import Context, choose
from dstts.families.kokoro.spelling import VOWELS, from_espeak, is_british
from dstts.text.sounds import is_nonword

PRIMARY = "ˈ"
SECONDARY = "ˌ"
CONTRACTION = re.compile(r"(.*)'(s|d|m|ll|ve|re)", re.IGNORECASE)

_LONGEST_INITIALISM = 4  # letters. A longer unknown word in capitals is more often a name.
_LONGEST_WORD = 100  # Nothing longer is made of the lexicon's words.
# Capitals that can be said: names in headings, and the stressed syllable of a respelling such as shih-VAWN.
_SAYABLE = re.compile("(?:[BCFGKP][LR]|[DT]R|[CKSTWZ]H|S[KLMNPTW]|[B-DF-HJ-NP-TV-Z])[AEIOU]{1,2}(?:[^AEIOU]+[AEIO]?)?")
_PARTS = re.compile(r"-|(?<=[a-z])(?<!Mc)(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")  # of well-known, iPhone and XMLParser


class Pronouncer:
    """Pronounces words in one variety of English."""

    def __init__(self, language: str) -> None:
        self._language = language
        self.dictionary = dictionary(is_british(language))

    def word(self, word: str, key: str = "DEFAULT") -> str:
        """Return a word's phonemes. `key` chooses among a heteronym's pronunciations."""
        if len(word) > _LONGEST_WORD or is_nonword(word):
            return from_espeak(word, self._language)
        phonemes = self._known(word, key)
        if not phonemes:
            return self._derived(word, key)
        if word.isupper():
            return stressed(phonemes, PRIMARY)
        return stressed(phonemes, SECONDARY) if word[0].isupper() else phonemes

    def letters(self, word: str) -> str:
        """Spell a word out, with the primary stress on its last letter."""
        names = [self.dictionary.listed(letter) or "" for letter in word.upper() if letter.isalpha()]
        return _demoted("".join(names[:-1])) + names[-1]

    def _known(self, word: str, key: str) -> str | None:
        if re.fullmatch(r"[A-Za-z](?:\.[A-Za-z])*\.?|Ph\.[A-Za-z]", word):
            return self.letters(word)
        if listed := self.dictionary.hidden_plural(word) or self.dictionary.listed(word, key):
            return listed
        if contraction := CONTRACTION.fullmatch(word):
            stem = self._known(contraction[1], "DT" if key == "DT" else "NOUN")
            return stem and self.dictionary.with_ending(stem, contraction[2].lower())
        if re.fullmatch(f"[A-Z]{{2,{_LONGEST_INITIALISM}}}", word):
            return None if len(word) == _LONGEST_INITIALISM and _SAYABLE.fullmatch(word) else self.letters(word)
        return self.dictionary.inflected(word, key)

    def _derived(self, word: str, key: str) -> str:
        """Pronounce a word that the lexicon does not have."""
        if word.endswith("in'") and (full := self._known(f"{word[:-1]}g", key)):
            return full.removesuffix("ŋ") + "n"
        if word != word.strip("'") and word.strip("'"):
            return self.word(word.strip("'"), key)
        ending = CONTRACTION.fullmatch(word) or re.fullmatch(r"([A-Z]{2,})(s)", word)
        if ending and ending[1] and (stem := self.word(ending[1], "NOUN")):
            return self.dictionary.with_ending(stem, ending[2].lower())
        parts = [part for part in _PARTS.split(word) if part]
        if len(parts) > 1:
            lowered = [part.lower() for part in parts]
            keys = [choose(Context(lowered, ["NN"] * len(parts), index)) for index in range(len(parts))]
            marked = [part[0].isupper() for part in parts]  # as the stressed syllable of a respelling is
            marked[0] &= parts[0][1:].isupper() or not self.dictionary.is_common(lowered[0])
            return _compound(list(map(self._part, parts, keys)), marked)
        return from_espeak(word.capitalize() if word.startswith("Mc") else word, self._language)

    def _part(self, part: str, key: str) -> str:
        """Pronounce a part of a compound, where capitals are more often a stressed syllable than an initialism."""
        if len(part) > 2 and part.isupper() and not self.dictionary.is_common(part):
            if self.dictionary.is_common(part.lower()):
                return stressed(self.word(part.lower(), key), PRIMARY)
            if _SAYABLE.fullmatch(part):
                return from_espeak(part, self._language)
        return self.word(part, "NOUN" if part.isupper() else key)


def stressed(phonemes: str, mark: str) -> str:
    """Give a word at least this level of stress."""
    if PRIMARY in phonemes:
        return phonemes
    if SECONDARY in phonemes:
        return phonemes.replace(SECONDARY, mark)
    return re.sub(f"(?=[{VOWELS}])", mark, phonemes, count=1)


def _demoted(phonemes: str) -> str:
    if PRIMARY not in phonemes:
        return phonemes
    return phonemes.replace(SECONDARY, "").replace(PRIMARY, SECONDARY)


def _compound(parts: list[str], marked: list[bool]) -> str:
    """Join the parts. If most are stressed, the shorter half gets secondary stress, as in Kokoro's training data."""
    if sum(PRIMARY in part for part in parts) <= (len(parts) + 1) // 2:
        return "".join(parts)

    def prominence(index: int) -> tuple[bool, bool, int]:
        part = parts[index]
        sounds = len(part) + len(re.findall("[AIOQWYʤʧ]", part))  # These are two sounds each.
        return PRIMARY in part, marked[index], sounds

    weak = set(sorted(range(len(parts)), key=prominence)[: len(parts) // 2])
    return "".join(_demoted(part) if index in weak else part for index, part in enumerate(parts))
