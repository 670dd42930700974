"""Look words up in misaki's English lexicons (hexgrad, Apache-2.0), and derive the regular inflections they lack."""

import json
import re
from collections.abc import Iterator
from functools import cache

from dstts.api.files import PackageRelease
from dstts.api.text import s_ending
from dstts.families.kokoro.spelling import VOWELS

MISAKI = PackageRelease(
    "misaki",
    "0.9.4",
    "https://files.pythonhosted.org/packages/82/ec/0ee4110ddb54278b8f21c40a140370ae8f687036c4edf578316602697c56/"
    "misaki-0.9.4-py3-none-any.whl",
    "90e2eeb169786c014c429e5058d2ea6bcd02d651f2a24450ba6c9ffc0f8da15a",
)
# A word with several pronunciations has one for each key: DEFAULT, a word class, a tag, or BEFORE_PAUSE.
Entry = dict[str, str | None]
BEFORE_PAUSE = "None"

# A tag falls back to these keys. A noun and an adjective mostly sound alike, so the lexicon often lists only one.
_WORD_CLASSES = {"VB": ("VERB",), "NN": ("NOUN", "ADJ"), "JJ": ("ADJ", "NOUN"), "RB": ("ADV",)}
# misaki lacks these second pronunciations. heteronyms.py decides when they apply.
_ADDED: dict[str, Entry] = {
    "aged": {"ADJ": "ˈAʤɪd"},
    "blessed": {"ADJ": "blˈɛsɪd"},
    "lead": {"METAL": "lˈɛd"},
    "resume": {"NOUN": "ɹˈɛzəmˌA"},
    "resumes": {"NOUN": "ɹˈɛzəmˌAz"},
    "row": {"QUARREL": "ɹˈW"},
}
# The lexicons get these words wrong. They were found by comparing frequent words with espeak-ng's readings.
_AMERICAN_CORRECTIONS = {
    "drawing": "dɹˈɔɪŋ",
    "eighth": "ˈAtθ",  # The lexicon has the casual form without the t.
    "gnawing": "nˈɔɪŋ",
    "gnawingly": "nˈɔɪŋli",
    "prayer": "pɹˈɛɹ",
    "pummelled": "pˈʌmᵊld",
    "pummelling": "pˈʌməlɪŋ",
    "skied": "skˈid",
    "terminate": "tˈɜɹmənˌAt",
    "thawing": "θˈɔɪŋ",
    "underdrawing": "ˈʌndəɹdɹˌɔɪŋ",
}
_BRITISH_CORRECTIONS = {
    "consult": "kənsˈʌlt",
    "laborer": "lˈAbəɹə",
    "labourer": "lˈAbəɹə",
    "prayer": "pɹˈɛː",
    "pummelled": "pˈʌmᵊld",
    "transported": "tɹɑːnspˈɔːtɪd",
}
_CLITICS = {"d": "d", "m": "m", "ll": "əl", "ve": "əv", "re": "əɹ"}


class Dictionary:
    """Look up the pronunciations of American or British English words."""

    def __init__(self, british: bool) -> None:
        self._british = british
        self._gold = _load(british, "gold")  # misaki's authors have checked these entries.
        self._silver = _load(british, "silver")
        self._gold |= _BRITISH_CORRECTIONS if british else _AMERICAN_CORRECTIONS
        for word, added in _ADDED.items():
            self._gold[word] = self.entry(word) | added

    def entry(self, word: str) -> Entry:
        """Return all the pronunciations of a word, or {} if it is not listed. Its first letter may have either case."""
        other_case = re.sub(r"\w", lambda letter: letter[0].swapcase(), word, count=1)
        for table in (self._gold, self._silver):
            found = table.get(word) or table.get(other_case)
            if isinstance(found, str):
                return {"DEFAULT": found}
            if found:
                return found
        return {}

    def is_common(self, word: str) -> bool:
        """Tell whether misaki's checked ("gold") lexicon has a word with exactly this spelling and case."""
        return word in self._gold

    def listed(self, word: str, key: str = "DEFAULT") -> str | None:
        """Return a word's pronunciation for a part-of-speech tag or another lexicon key, or None if it has none."""
        entry = self.entry(word)
        for each in (key, *_WORD_CLASSES.get(key[:2], ()), "DEFAULT"):
            if each in entry:
                return entry[each]
        return None

    def hidden_plural(self, word: str) -> str | None:
        """Return the phonemes of a plural that the lexicon lists only as a name, such as "tours" and the city Tours."""
        is_plural = word.islower() and word.endswith("s") and self.is_common(word[:-1])
        if is_plural and self.is_common(word.title()) and not self.is_common(word):
            return self.inflected(word)
        return None

    def inflected(self, word: str, key: str = "DEFAULT") -> str | None:
        """Derive the phonemes of a word in -s, -ed or -ing from its stem in the lexicon, or return None."""
        # A rare stem or a name must not beat a common word: "bowed" is not "Bowe" with a d.
        for stem, ending in sorted(_stems(word), key=lambda split: not self.is_common(split[0].lower())):
            is_verb = ending != "s" or key.startswith("V")
            if phonemes := self.listed(stem, "VERB" if is_verb else "NOUN"):
                return self.with_ending(phonemes, ending)
        return None

    def with_ending(self, phonemes: str, ending: str) -> str:
        """Append the phonemes of an ending to a word: "s", "ed", "ing", or a contraction such as "ll"."""
        last = phonemes[-1]
        vowel = "ɪ" if self._british else "ᵻ"
        if ending == "s":
            return phonemes + s_ending(last, vowel)
        if ending in _CLITICS:
            clitic = _CLITICS[ending].removesuffix("ɹ") if self._british else _CLITICS[ending]
            return phonemes + ("əd" if ending == "d" and last in "td" else clitic)
        if ending == "ed" and last not in "td":
            return phonemes + ("t" if last in "pkfθsʃʧ" else "d")
        if not self._british:
            phonemes = re.sub(f"(?<=[{VOWELS}ɹ])t$", "T", phonemes)  # the flap of "waited"
        elif ending == "ing" and phonemes.endswith(("ə", "ɑː", "ɔː", "ɛː", "ɜː")):
            phonemes += "ɹ"  # the linking r of "offering"
        return phonemes + (f"{vowel}d" if ending == "ed" else "ɪŋ")


load_dictionary = cache(Dictionary)


def _load(british: bool, grade: str) -> dict[str, str | Entry]:
    path = MISAKI.file(f"misaki/data/{'gb' if british else 'us'}_{grade}.json", "Kokoro's English lexicon")
    # Kokoro v1.0 learnt the flap as T, and the glottal stop as t.
    return json.loads(path.read_text(encoding="utf-8").replace("ɾ", "T").replace("ʔ", "t"))


def _stems(word: str) -> Iterator[tuple[str, str]]:
    """Yield each way to split an English word into a stem and -s, -ed or -ing, the most likely first."""
    rules = (
        (r"(..+)ies", "y", "s"),
        (r"(..+)ied", "y", "ed"),
        (r"(.+[^s])s", "", "s"),
        (r"(.+(?:[sxzo]|[cs]h))es", "", "s"),
        (r"(..+e)d", "", "ed"),
        (r"(..+[^e])ed", "", "ed"),
        (r"(.+([^aeiou]))\2ed", "", "ed"),
        (r"(.*[^aeiou][aeiou][^aeiouwxy])ing", "e", "ing"),
        (r"(...+)ing", "", "ing"),
        (r"(..+)ing", "e", "ing"),
        (r"(.+([^aeiou]))\2ing", "", "ing"),
    )
    for pattern, restored, ending in rules:
        if found := re.fullmatch(pattern, word):
            yield found[1] + restored, ending
