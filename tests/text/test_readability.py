"""Test that a text which espeak-ng would garble is rejected, and that any other text is phonemized completely."""

import re

import pytest

from dstts.errors import UserError
from dstts.text.phonemes import ipa
from dstts.text.readability import Readability

KOKORO = Readability(reads_cjk=True)


@pytest.mark.parametrize(
    ("language", "text", "cause"),
    [
        ("vi", "Tôi muốn mua cá.", "tones of Vietnamese"),
        ("vi-vn-x-south", "Tôi muốn mua cá.", "tones of Vietnamese"),
        ("yue", "我想買。", "tones of Cantonese"),
        ("zh-hk", "我想買。", "tones of Cantonese"),
        ("pa", "ਘੋੜਾ", "tones of Punjabi"),
        ("th", "สวัสดีครับ", "tones of Thai"),
        ("my", "မြန်မာ", "tones of Burmese"),
        ("he", "הילד הלך", "vowels of Hebrew"),
        ("ar", "ذهبت إلى المدرسة", "vowels of Arabic.*Add the marks"),
        ("xx", "Hello.", "no voice for the language 'xx'"),
        ("en", "I live in 東京.", r"'en' cannot read '東', '京'.*the text's own \(perhaps zh or ja\)"),
        ("en", "私は", r"Set the language to the text's own \(perhaps ja\)"),
        ("de", "Er wohnt in Москва.", "cannot read 'М', 'о'"),
        ("en-gb", "The word λόγος.", "cannot read 'λ'"),
        ("ko", "漢字 한글", "cannot read '漢', '字'\\."),
        ("zh", "我的すし", "cannot read 'す', 'し'"),
        ("ja", "彼は한국", "cannot read '한', '국'"),
    ],
)
def test_a_text_that_would_be_garbled_is_refused(language, text, cause):
    assert re.search(cause, KOKORO.problem(text, language))
    with pytest.raises(UserError, match=cause):
        KOKORO.require(text, language)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "Take π, Δθ and 5 µm from the café in Việt Nam."),
        ("en", "I live in [東京](/tˈOkiO/), not in [Москва](Moscow)."),
        ("ru", "Это мой iPhone."),
        ("sr", "Београд, Beograd"),
        ("uz", "Тошкент"),
        ("el", "λόγος"),
        ("ar", "كَتَبَ الوَلَدُ الدَّرْسَ"),
        ("vi", "tˈoj mˈuən mˈuə"),
        ("ja-jp", "時々コーヒーを飲む"),
        ("zh_cn", "我想买"),
        ("cmn", "我想買"),
    ],
)
def test_a_text_that_can_be_read_passes(language, text):
    assert KOKORO.problem(text, language) is None
    KOKORO.require(text, language)


def test_only_a_model_with_its_own_front_ends_reads_japanese_and_mandarin():
    assert "kanji" in Readability().problem("東京", "ja")
    assert "Use Kokoro" in Readability(keeps_tones=True).problem("我想买", "cmn")


def test_a_model_with_tokens_for_tones_reads_vietnamese():
    assert Readability(keeps_tones=True).problem("má mà", "vi") is None
    assert len({ipa(word, "vi") for word in ("ma", "má", "mà", "mả", "mã", "mạ")}) == 6


def test_a_model_that_was_trained_in_a_garbled_language_keeps_it_with_a_warning():
    trained = Readability(trained=["vi", "en"])
    with pytest.warns(UserWarning, match="tones of Vietnamese"):
        trained.require("Tôi muốn mua cá.", "vi")
    assert "Thai" in trained.problem("สวัสดี", "th")
    assert "'東'" in trained.problem("In 東京.", "en")


@pytest.mark.parametrize(
    ("language", "unit", "sound"),
    [
        ("ja", "さくら", "k"),
        ("en", "banana", "b"),
        ("ru", "молоко", "k"),
        ("hi", "नमस्ते", "s"),
        ("ko", "안녕하세요 ", "s"),
        ("en", "777777 ", "θ"),
    ],
)
def test_nothing_is_dropped_from_a_long_word_or_clause(language, unit, sound):
    assert ipa(unit * 80, language).count(sound) == 80


@pytest.mark.parametrize(("written", "plain"), [("Việt", "Viet"), ("𝐇𝐞𝐥𝐥𝐨", "Hello"), ("Ｈｅｌｌｏ", "Hello")])
def test_a_rare_latin_letter_is_not_read_by_its_code(written, plain):
    assert ipa(written, "en") == ipa(plain, "en")
