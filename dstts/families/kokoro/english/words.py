"""Phonemize one English word: from the lexicon, from its parts, letter by letter, or with espeak-ng."""

import re

from dstts.api.text import is_nonword
from dstts.families.kokoro.english import heteronyms
from dstts.families.kokoro.english.dictionary import load_dictionary
from dstts.families.kokoro.spelling import VOWELS, from_espeak, is_british

PRIMARY = "ˈ"
SECONDARY = "ˌ"
CONTRACTION = re.compile(r"(.*)'(s|d|m|ll|ve|re)", re.IGNORECASE)

_MAX_INITIALISM_LENGTH = 4  # A longer unknown word in capitals is more often a name.
_MAX_WORD_LENGTH = 100  # A longer token goes to espeak-ng, since it cannot be made of the lexicon's words.
# These capitals form a syllable, and are not spelt out: a name in a heading, or the stressed part of shih-VAWN.
_SAYABLE = re.compile("(?:[BCFGKP][LR]|[DT]R|[CKSTWZ]H|S[KLMNPTW]|[B-DF-HJ-NP-TV-Z])[AEIOU]{1,2}(?:[^AEIOU]+[AEIO]?)?")
_PARTS = re.compile(r"-|(?<=[a-z])(?<!Mc)(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")  # as in well-known, iPhone, XMLParser


class Pronouncer:
    """Phonemize single words in American or British English."""

    def __init__(self, language: str) -> None:
        self._language = language
        self.dictionary = load_dictionary(is_british(language))

    def word(self, word: str, key: str = "DEFAULT") -> str:
        """Return a word's phonemes. `key`, such as a part-of-speech tag, chooses among a heteronym's pronunciations."""
        if len(word) > _MAX_WORD_LENGTH or is_nonword(word):
            return from_espeak(word, self._language)
        phonemes = self._known(word, key)
        if not phonemes:
            return self._derived(word, key)
        if word.isupper():
            return stressed(phonemes, PRIMARY)
        return stressed(phonemes, SECONDARY) if word[0].isupper() else phonemes

    def letters(self, word: str) -> str:
        """Return the phonemes of a word that is read letter by letter, with the primary stress on its last letter."""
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
        if re.fullmatch(f"[A-Z]{{2,{_MAX_INITIALISM_LENGTH}}}", word):
            return None if len(word) == _MAX_INITIALISM_LENGTH and _SAYABLE.fullmatch(word) else self.letters(word)
        return self.dictionary.inflected(word, key)

    def _derived(self, word: str, key: str) -> str:
        """Phonemize a word that is not in the lexicon, from its stem or its parts, or else with espeak-ng."""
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
            keys = [
                heteronyms.choose(heteronyms.Context(lowered, ["NN"] * len(parts), index))
                for index in range(len(parts))
            ]
            marked = [part[0].isupper() for part in parts]  # A capital marks a respelling's stressed syllable.
            marked[0] &= parts[0][1:].isupper() or not self.dictionary.is_common(lowered[0])
            return _compound(list(map(self._part, parts, keys)), marked)
        return from_espeak(word.capitalize() if word.startswith("Mc") else word, self._language)

    def _part(self, part: str, key: str) -> str:
        """Phonemize one part of a compound word, where capitals usually mark stress and not an initialism."""
        if len(part) > 2 and part.isupper() and not self.dictionary.is_common(part):
            if self.dictionary.is_common(part.lower()):
                return stressed(self.word(part.lower(), key), PRIMARY)
            if _SAYABLE.fullmatch(part):
                return from_espeak(part, self._language)
        return self.word(part, "NOUN" if part.isupper() else key)


def stressed(phonemes: str, mark: str) -> str:
    """Add the stress mark `mark` to a word's phonemes, unless they already have stress at least as strong."""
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
    """Join the phonemes of a compound's parts, and weaken the stress of half of them if most are stressed.

    The shorter parts get secondary stress, as in Kokoro's training data, unless capitals mark them as stressed.
    """
    if sum(PRIMARY in part for part in parts) <= (len(parts) + 1) // 2:
        return "".join(parts)

    def prominence(index: int) -> tuple[bool, bool, int]:
        part = parts[index]
        sounds = len(part) + len(re.findall("[AIOQWYʤʧ]", part))  # These are two sounds each.
        return PRIMARY in part, marked[index], sounds

    weak = set(sorted(range(len(parts)), key=prominence)[: len(parts) // 2])
    return "".join(_demoted(part) if index in weak else part for index, part in enumerate(parts))
