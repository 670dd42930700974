# ruff: noqa: RUF001
"""Convert Japanese text to Kokoro's phonemes: split it into words with MeCab, and turn their kana into IPA."""

import re
import shlex
import string
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import regex

from dstts.api.text import normalise_unicode, spoken
from dstts.families.kokoro import cjk, counters

_KANA_BY_ONSET = {
    "": "あいうえお", "k": "かきくけこ", "ɡ": "がぎぐげご", "s": "さしすせそ", "ʣ": "ざじずぜぞ", "t": "たちつてと",
    "d": "だぢづでど", "n": "なにぬねの", "h": "はひふへほ", "b": "ばびぶべぼ", "p": "ぱぴぷぺぽ", "m": "まみむめも",
    "ɾ": "らりるれろ",
}  # fmt: skip
_SMALL = dict(zip("ぁぃぅぇぉゃゅょ", ("a", "i", "ɯ", "e", "o", "ja", "jɯ", "jo"), strict=True))
_KANA = {kana: onset + vowel for onset, row in _KANA_BY_ONSET.items() for kana, vowel in zip(row, "aiɯeo", strict=True)}
_KANA |= {kana: _KANA[kana][0] + "ʲi" for kana in "きぎびぴみり"}
_KANA |= {
    "し": "ɕi", "じ": "ʥi", "ち": "ʨi", "ぢ": "ʥi", "に": "ɲi", "ひ": "çi", "ふ": "ɸɯ", "ゔ": "vɯ",
    "す": "sɨ", "ず": "zɨ", "つ": "ʦɨ", "づ": "zɨ", "や": "ja", "ゆ": "jɯ", "よ": "jo", "わ": "βa", "ゎ": "βa",
    "ゐ": "i", "ゑ": "e", "を": "o", "ゕ": "ka", "ゖ": "ke", "ん": "ɴ", "っ": "ʔ", "ー": "ː", **_SMALL,
}  # fmt: skip
_ONSETS_BEFORE_SMALL_VOWEL = {"い": "j", "う": "β", "く": "kᵝ", "ぐ": "ɡᵝ"}
_MORA = re.compile(f"([^んっー{''.join(_SMALL)}][{''.join(_SMALL)}]|.)")
_NASALS = {"m": "[mpb]", "ŋ": "[kɡ]", "ɲ": "[ɲʨʥ]", "n": "[ntdɾz]"}  # ん becomes each key before these sounds.
_HIRAGANA = {code: chr(code - 0x60) for code in (*range(ord("ァ"), ord("ヶ") + 1), ord("ヽ"), ord("ヾ"))}
_HIRAGANA |= str.maketrans({"ヷ": "ゔぁ", "ヸ": "ゔぃ", "ヹ": "ゔぇ", "ヺ": "ゔぉ"})
_FULL_WIDTH = {ord(letter): ord(letter) + 0xFEE0 for letter in string.ascii_letters}
_LETTER_NAMES = (
    "えー びー しー でぃー いー えふ じー えいち あい じぇー けー える えむ えぬ おー ぴー きゅー あーる えす てぃー "
    "ゆー ぶい だぶりゅー えっくす わい ぜっと"
)
_LETTERS = dict(zip(string.ascii_uppercase, _LETTER_NAMES.split(), strict=True))
_SYMBOLS = str.maketrans({"&": "アンド", "+": "プラス", "=": "イコール", "×": "かける", "÷": "わる", "@": "アット"})
_UNITS = {"m": "めーとる", "g": "ぐらむ", "l": "りっとる", "L": "りっとる", "GB": "ぎがばいと", "MB": "めがばいと"}
# unidic-lite prefers a rare or stiff reading of these common words. A pattern for what follows may restrict each.
_COMMON_READINGS = {
    "私": ("わたし", ""),
    "日本": ("にほん", ""),
    "何": ("なに", "[をがかもよ]|し[てた]"),
    "母": ("かー", "さ[んま]|ちゃん|様"),
    "父": ("とー", "さ[んま]|ちゃん|様"),
    "兄": ("にー", "さ[んま]|ちゃん|様"),
    "姉": ("ねー", "さ[んま]|ちゃん|様"),
}
_VERB_ENDINGS = ("ます", "ませ", "ない", "た", "だ", "て", "で", "ば", "ず", "れ", "れる", "られ", "られる", "せる")
_FOREIGN = regex.compile(f"{cjk.LATIN_WORDS}|{cjk.PLACEHOLDER}")
_STAND_IN = "Qzq"  # MeCab takes this placeholder for a noun.
_TAGGER_LOCK = threading.Lock()  # MeCab reuses one lattice for every call.


@dataclass
class _Word:
    """Hold one Japanese word from MeCab, with its reading and its part of speech."""

    written: str
    kana: str  # Latin letters, punctuation and unknown kanji stay as they are written.
    tags: tuple[str, ...]  # These are UniDic's part-of-speech tags, from coarse to fine.
    sino_japanese: bool = False
    after_space: bool = False


def phonemize(text: str, english: Callable[[str], str]) -> str:
    """Convert Japanese text to phonemes, keeping its punctuation. `english` phonemizes unknown words in Latin letters.

    A kanji without a known reading stays as it is, so that the caller reports it as having no token.
    """
    text = text.encode(errors="ignore").decode()  # MeCab raises on the lone surrogates that JSON can hold.
    written = counters.plain_numbers(spoken(normalise_unicode("NFKC", text), "ja")).translate(_SYMBOLS)
    words = _with_numbers(_with_common_readings(_words_of(written.replace("...", "…"))))
    kana = "".join(word.kana for word in words[:1])
    kana += "".join(" " * (not _attaches(before, word)) + word.kana for before, word in pairwise(words))
    # Latin words are cut out first, since the phonemes of kana are Latin letters too.
    pieces = regex.split(f"({cjk.LATIN_WORDS})", kana)
    pieces[::2] = map(_ipa, pieces[::2])
    pieces[1::2] = map(english, pieces[1::2])
    return cjk.plain_marks("".join(pieces))


@cache
def _tagger() -> Any:
    # The dictionary is given explicitly, since another installed one would take precedence and change the readings.
    dictionary = Path(cjk.import_extra("unidic_lite", "ja").DICDIR)
    return cjk.import_extra("fugashi", "ja").Tagger(
        shlex.join(["-d", str(dictionary), "-r", str(dictionary / "mecabrc")])
    )


def _words_of(text: str) -> list[_Word]:
    """Split Japanese text into words. A phrase in Latin letters stays whole, though MeCab would split it at accents."""
    phrases = iter(_FOREIGN.findall(text))
    words = _tagged(_FOREIGN.sub(_STAND_IN, text))
    for word in words:
        if word.written == _STAND_IN:
            word.written = next(phrases)
            word.kana = _latin_reading(word.written)
    return words


def _tagged(text: str) -> list[_Word]:
    with _TAGGER_LOCK:
        return [_word(node) for node in _tagger()(text.replace("\0", " "))]


def _word(node: Any) -> _Word:
    entry = node.feature
    kana = (entry.pron or node.surface).translate(_HIRAGANA)
    return _Word(node.surface, kana, (entry.pos1, entry.pos2, entry.pos3), entry.goshu == "漢", bool(node.white_space))


def _with_common_readings(words: list[_Word]) -> list[_Word]:
    for index, word in enumerate(words):
        following = "".join(each.written for each in words[index + 1 : index + 3])
        reading, context = _COMMON_READINGS.get(word.written, ("", "(?!)"))
        if re.match(context, following) and "数詞" not in word.tags:
            word.kana = reading
        elif word.written == "人" and index and "地名" in words[index - 1].tags:
            word.kana = "じん"
        elif regex.search(r"\p{Han}", word.kana):  # The dictionary may still know each kanji of an unknown word.
            word.kana = "".join(_tagged(letter)[0].kana for letter in word.written)
    return words


def _latin_reading(word: str) -> str:
    """Return the kana for a word in Latin letters if it is known or an acronym, and otherwise the word itself."""
    entries = _tagged(word.translate(_FULL_WIDTH))  # UniDic lists them in full width.
    if not re.fullmatch("[A-Za-z]", word) and len(entries) == 1 and re.fullmatch("[ぁ-ゖー]+", entries[0].kana):
        return entries[0].kana
    if re.fullmatch("[a-z]|[A-Z][A-Z -]{0,4}", word):
        return "".join(_LETTERS.get(letter, " ") for letter in word.upper())
    return word


def _with_numbers(words: list[_Word]) -> list[_Word]:
    """Merge each number and its counter word into a single word, with their combined reading."""
    joined: list[_Word] = []
    index = 0
    while index < len(words):
        end = _end_of_number(words, index)
        if end == index:
            joined.append(words[index])
            index += 1
            continue
        number = "".join(word.written for word in words[index:end])
        after_month = bool(joined) and joined[-1].written.endswith("月")
        joined.append(_number_word(number, words[end : end + 3], after_month))
        index = end + (joined[-1].written != number)
    return joined


def _end_of_number(words: list[_Word], start: int) -> int:
    """Return the index of the first word after the number that begins at `start`, or `start` if none begins there."""
    if words[start].written == "何":
        is_counted = any(word.written in counters.COUNTERS for word in words[start + 1 : start + 2])
        return start + (is_counted or "数詞" in words[start].tags)
    if words[start].written in ("万", "億", "兆"):  # Without a number before it, as in 何百万, no "one" is said.
        return start
    end = start
    while end < len(words) and (end == start or not words[end].after_space):
        word = words[end]
        around = "".join(each.written for each in words[end - 1 : end + 2])
        is_point = end > start and word.written == "." and re.fullmatch(r"[0-9]+\.[0-9]+", around)
        has_digits = words[start].written.isascii()  # Kanji alone may be a word, such as 万一.
        is_numeral = counters.NUMERAL.fullmatch(word.written) and (has_digits or "数詞" in word.tags)
        if not (is_point or is_numeral):
            break
        end += 1
    return end


def _number_word(number: str, following: list[_Word], after_month: bool) -> _Word:
    tags = ("名詞", "数詞")
    if not following or not _is_counter(following[0]):
        return _Word(number, counters.number_reading(number), tags)
    counter = following[0]
    written = number + counter.written
    if after_month and written in ("1日", "一日"):
        return _Word(written, "ついたち", tags)
    if re.fullmatch("分の[0-9一二三四五六七八九十]+", "".join(word.written for word in following)):  # a fraction
        return _Word(written, counters.number_reading(number) + "ぶん", tags)
    sound = counters.COUNTERS.get(counter.written) or _UNITS.get(counter.written, counter.kana)
    sino_japanese = counter.sino_japanese or counter.written in counters.COUNTERS or counter.written.startswith("ヶ")
    return _Word(written, counters.counted(number, counter.written, sound, sino_japanese), tags)


def _is_counter(word: _Word) -> bool:
    listed = word.written in counters.COUNTERS or word.written in _UNITS
    return listed or any("助数詞" in tag or tag == "接尾辞" for tag in word.tags)


def _attaches(before: _Word, word: _Word) -> bool:
    """Tell whether two of MeCab's words are joined without a space, as they were in Kokoro's training data.

    MeCab's dictionary, UniDic, splits words more finely than an ordinary dictionary does.
    """
    if before.kana.endswith("っ") or word.kana[0] in "っーゝゞ" or word.kana[0] in _SMALL:
        return True
    if "記号" in before.tags[0] + word.tags[0] or word.kana.isascii() or before.kana.isascii():
        return False
    if before.tags[0] == "動詞":
        return word.written in _VERB_ENDINGS or word.tags[0] == "接尾辞"
    if before.tags[0] == "助動詞":
        return word.written in ("た", "て", "ん", "ば", "けど")
    is_compound = "固有名詞" in before.tags and word.tags[0] == "名詞" and len(word.written) == 1
    return before.tags[0] == "接頭辞" or word.tags[0] == "接尾辞" or is_compound


def _ipa(kana: str) -> str:
    kana = normalise_unicode("NFC", re.sub("(.)ゞ", "\\1\\1\u3099", re.sub("(.)ゝ", r"\1\1", kana)))
    phonemes = "".join(map(_mora, _MORA.findall(kana)))
    for nasal, following in _NASALS.items():
        phonemes = re.sub(f"ɴ(?={following})", nasal, phonemes)
    return phonemes


def _mora(kana: str) -> str:
    """Return the IPA for one kana, or for one with a small kana that replaces its vowel."""
    if len(kana) == 1 or kana[0] not in _KANA:
        return "".join(_KANA.get(each, each) for each in kana)
    first = _KANA[kana[0]]
    vowel = _SMALL[kana[1]]
    if vowel == first[-1]:  # as in ねぇ
        return first + "ː"
    onset = first[:-1]
    if vowel.startswith("j"):
        palatal = onset if first.endswith("i") else onset + "ʲ"
        return (palatal or "j") + vowel[1:].replace("ɯ", "ɨ")
    onset = _ONSETS_BEFORE_SMALL_VOWEL.get(kana[0], onset)
    if vowel == "i" and kana[0] in "つてでふゔ":
        onset += "ʲ"
    return onset + vowel
