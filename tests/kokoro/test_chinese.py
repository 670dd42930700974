"""Test Kokoro's Mandarin phonemes. Those expected for whole sentences come from misaki 0.9.4."""

import sys

import pytest

from dstts.errors import UserError
from dstts.families.kokoro import chinese, cjk, text
from dstts.text.pronunciations import spoken_spans


def read(written):
    return chinese.phonemize(written, english=lambda words: f"ˈ{words.lower()}")


@pytest.mark.parametrize(
    ("written", "phonemes"),
    [
        ("妈，麻，马，骂，吗", "ma→, ma↗, ma↓, ma↘, ma"),
        ("你好，世界！", "ni↓xau↓, ʂɨ↘ʨje↘!"),
        ("一个不是一样的", "i↗kɤ↘ pu↗ʂɨ↘ i→ja↘ŋ tɤ"),
        ("银行行长，重新种花。", "i↗nxa↗ŋxa↗ŋꭧa↓ŋ, ꭧʰʊ↗ŋɕi→n ꭧʊ↘ŋxwa→."),
        ("嗯、哦、儿子、绿色、略、翁、用、钱", "n↗, ɔ↗, ɚ↗ʦɨ, ly↘sɤ↘, lɥe↘, wə→ŋ, jʊ↘ŋ, ʨʰjɛ↗n"),
        ("他说：「好」（对）", "tʰa→ ʂwo→: “xau↓” (twei↘)"),
    ],
)
def test_words_are_read_with_their_tones(written, phonemes):
    assert read(written) == phonemes


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("銀行的行長睡著了，很顯著", "银行的行长睡着了，很显著"),
        ("2个，第2个，12个，2年级", "两个，第二个，十二个，二年级"),
        ("12000人，1501個，3000", "一万两千人，一千五百零一个，三千"),
        ("2024-05-01，2020-2024年", "二零二四年五月一日，二零二零到二零二四年"),
        ("600-1100公斤", "六百到一千一百公斤"),
        ("①80m²", "一八十平方米"),
        ("10:30:15，3:2，007", "十点三十分十五秒，三比二，零零七"),
        ("1,234.56元，1234.5", "一千两百三十四点五六元，一千两百三十四点五"),
        ("３．５％，5km，-5℃", "百分之三点五，五公里，负五度"),
    ],
)
def test_traditional_characters_and_numbers_are_read_as_their_plain_form(written, plain):
    assert read(written) == read(plain)


def test_two_is_read_by_its_use():
    assert read("2个，第2") == "lja↓ŋkɤ↘, ti↘ɚ↘"


def test_latin_words_are_read_as_english():
    assert read("我的iPhone很好") == "wo↓ tɤ ˈiphone xə↓n xau↓"
    assert read("B2B的π") == "ˈb2b tɤ ˈπ"


def test_a_character_without_a_reading_is_reported_and_not_dropped():
    assert text.unknown_in(read("好\U0002a6d0"), text.VOCABULARY) == ["\U0002a6d0"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    cjk.import_extra.cache_clear()
    with pytest.raises(UserError, match=r"Mandarin .* Install dstts\[zh\]"):
        read("你好")


def test_given_phonemes_keep_their_place():
    spans = spoken_spans("妈妈[重](/ꭧʰʊ↗ŋ/)来，[行](/xa↗ŋ/)。", "zh")
    assert cjk.read_spans(spans, read) == "ma→ma→ ꭧʰʊ↗ŋ lai↗, xa↗ŋ."


@pytest.mark.parametrize("language", ["zh", "zh-cn", "zh_TW", "cmn"])
def test_kokoro_reads_every_code_of_mandarin(language):
    assert text.phonemize("买，卖，12", language) == "mai↓, mai↘, ʂɨ↗ɚ↘"
