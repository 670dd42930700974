"""Convert English text to Kokoro's phonemes with misaki's lexicon and rules, and with espeak-ng for unknown words."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise

from dstts.api.text import Span
from dstts.families.kokoro.english import heteronyms, tagger
from dstts.families.kokoro.english.dictionary import BEFORE_PAUSE, MISAKI, Dictionary
from dstts.families.kokoro.english.tokens import MARKS, PAUSES, Token, tokenize
from dstts.families.kokoro.english.words import CONTRACTION, PRIMARY, Pronouncer, stressed
from dstts.families.kokoro.spelling import VOWELS

# In capitals, these are emphasised words. Any other two capitals in ordinary text are read as letters.
_SHORT_WORDS = re.compile("A[HNST]|B[EY]|[DGNST]O|[HMW]E|HI|I[FNS]|MY|O[FHNR]|UP")
_CONTEXT = 12  # This many tokens on each side are used to disambiguate a heteronym.


def version() -> str:
    """Return the versions of the lexicon and the part-of-speech tagger, for use in cache keys."""
    return f"{MISAKI.version} {tagger.GRUUT.version}"


def phonemize(spans: Sequence[Span], language: str) -> str:
    """Convert normalised English text to phonemes. A span whose phonemes are given keeps them."""
    pronouncer = Pronouncer(language)
    tokens = tokenize(spans, pronouncer.dictionary)
    written = [token.text for token in tokens]
    words = _in_ordinary_case(written, pronouncer.dictionary)
    tags = cache(lambda: tagger.tag(_for_tagger(words, pronouncer.dictionary)))  # Tagging is often unneeded.

    def context_at(index: int) -> heteronyms.Context:
        window = slice(max(0, index - _CONTEXT), index + _CONTEXT + 1)
        return heteronyms.Context([word.lower() for word in words[window]], tags()[window], index - window.start)

    is_emphasis = not _is_heading(written)  # Outside a heading, a word in capitals is emphasised.
    # Weak forms, such as that of "the", depend on the next sound, so the sentence is phonemized backwards.
    next_sound = ""  # It is empty before a pause.
    for index, token in reversed(list(enumerate(tokens))):
        if token.phonemes is None and token.text in MARKS:
            token.phonemes = token.text
        elif token.phonemes is None:
            token.phonemes = _pronounce(words[index], partial(context_at, index), next_sound, pronouncer)
            if token.text != words[index] and is_emphasis:
                token.phonemes = stressed(token.phonemes, PRIMARY)
        if token.text in PAUSES:
            next_sound = ""
        elif token.text not in MARKS:
            next_sound = token.phonemes.lstrip("ˈˌ")[:1] or next_sound
    return _joined(tokens)


def _pronounce(word: str, context: Callable[[], heteronyms.Context], next_sound: str, pronouncer: Pronouncer) -> str:
    if weak := _function_word(word, context, next_sound):
        return weak
    if word.isupper():
        return pronouncer.word(word, "NOUN")  # The lexicon lists the initialisms IT and WHO as nouns.
    if len(pronouncer.dictionary.entry(word)) == 1 and word != "Polish":
        return pronouncer.word(word)
    if not next_sound and BEFORE_PAUSE in pronouncer.dictionary.entry(word):
        return pronouncer.word(word, BEFORE_PAUSE)
    key = heteronyms.choose(context())
    if word == "Polish" and key == "VERB":
        word = "polish"
    return pronouncer.word(word, key)


def _function_word(word: str, context: Callable[[], heteronyms.Context], next_sound: str) -> str | None:
    """Return the phonemes of a function word such as "the" or "to" in its context, or None for any other word."""
    before_vowel = bool(next_sound) and next_sound in VOWELS
    match word:
        case "I":
            return "ˌI"
        case "a" if next_sound:
            return "ɐ"
        case "A" if next_sound and context().is_article():
            return "ɐ"
        case "an" | "An":
            return "ɐn"
        case "am" if next_sound:
            return "ɐm"
        case "the" | "The":
            return "ði" if before_vowel else "ðə"
        case "to" | "To" if next_sound:
            return "tʊ" if before_vowel else "tə"
        case "in" | "In":
            return "ɪn" if next_sound and context().tag() == "IN" else stressed("ɪn", PRIMARY)
    return None


def _is_heading(words: Sequence[str]) -> bool:
    """Tell whether most of a text's words are in capitals, as in a heading.

    Not all need be, since text normalisation lower-cases IT, US and AM.
    """
    capitals = sum(map(str.isupper, words))
    return capitals > max(2, 2 * sum(map(str.islower, words)))


def _in_ordinary_case(words: Sequence[str], dictionary: Dictionary) -> list[str]:
    """Lower-case the words that are in capitals for emphasis or in a heading, and leave initialisms in capitals."""
    result = list(words)
    all_capitals = _is_heading(words)
    for index, word in enumerate(words):
        if word.isupper():
            neighbours = filter(str.isupper, [*words[max(0, index - 1) : index], *words[index + 1 : index + 2]])
            in_heading = all_capitals or any(_is_word(each, dictionary, in_heading=False) for each in neighbours)
            if _is_word(word, dictionary, in_heading):
                result[index] = word.capitalize() if word.startswith("I'") else word.lower()
    return result


def _is_word(capitals: str, dictionary: Dictionary, in_heading: bool) -> bool:
    """Tell whether a token in capitals is an ordinary word, and not an initialism or an acronym."""
    stem = CONTRACTION.sub(r"\1", capitals)
    if len(stem) <= 2:
        is_contraction = stem != capitals and bool(dictionary.entry(capitals.lower()))
        return is_contraction or bool(_SHORT_WORDS.fullmatch(stem)) or (stem == "A" and in_heading)
    if dictionary.is_common(stem):  # An acronym such as NASA, or one that is also a word, such as WHO.
        return in_heading and "NOUN" in dictionary.entry(stem)
    if len(stem) == 3:
        return dictionary.is_common(stem.lower()) or (in_heading and bool(dictionary.entry(stem.lower())))
    if "-" in stem:
        return all(_is_word(part, dictionary, in_heading) for part in stem.split("-"))
    return bool(dictionary.entry(stem.lower()) or dictionary.inflected(stem.lower()))


def _for_tagger(words: Sequence[str], dictionary: Dictionary) -> list[str]:
    """Prepare words for the part-of-speech tagger, with straight quotes and with opening heteronyms in lower case.

    The tagger would take a capitalised heteronym at the start of a sentence for a name.
    """
    result = []
    for previous, word in pairwise([".", *words]):
        if previous in MARKS and word.istitle() and {"VERB", "NOUN", "ADJ"} & dictionary.entry(word).keys():
            word = word.lower()
        result.append('"' if word in ("“", "”") else word)
    return result


def _joined(tokens: Sequence[Token]) -> str:
    pieces = []
    for index, token in enumerate(tokens):
        between_words = index > 0 and not {token.text, tokens[index - 1].text} & MARKS
        pieces.append(" " * (token.space_before or between_words) + (token.phonemes or ""))
    return "".join(pieces)
