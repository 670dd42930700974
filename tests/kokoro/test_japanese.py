"""Test Kokoro's Japanese phonemes. Those expected for whole sentences come from misaki 0.9.4."""

import sys

import pytest

from dstts.errors import UserError
from dstts.families.kokoro import cjk, japanese, text
from dstts.text.pronunciations import spoken_spans


def read(written):
    return japanese.phonemize(written, english=lambda words: "ˈ" + words.lower().replace("'", ""))


@pytest.mark.parametrize(
    ("written", "phonemes"),
    [
        ("東京に住んでいます。", "toːkʲoː ɲi sɨnde imasɨ."),
        ("今日は公園へ行く。", "kʲoː βa koːeɴ e ikɯ."),
        ("毎朝コーヒーを飲みます！", "maiasa koːçiː o nomʲimasɨ!"),
        ("「もう帰ろう」と兄は言った。", "“moː kaeɾoː” to aɲi βa iʔta."),
        ("すみません、駅はどこですか？", "sɨmʲimaseɴ, ekʲi βa doko desɨ ka?"),
        ("散歩、天気、こんにちは", "sampo, teŋkʲi, koɲɲiʨiβa"),
        ("ﾊﾟｰﾃｨｰ、ファイル、ウィスキー、ニュース", "paːtʲiː, ɸaiɾɯ, βisɨkʲiː, ɲɨːsɨ"),
    ],
)
def test_kanji_particles_and_long_vowels_are_read(written, phonemes):
    assert read(written) == phonemes


@pytest.mark.parametrize(
    ("written", "kana"),
    [
        ("1本、3本、4本、何本", "いっぽん、さんぼん、よんほん、なんぼん"),
        ("10分、4分、5分、8冊、100個", "じゅっぷん、よんぷん、ごふん、はっさつ、ひゃっこ"),
        ("一匹の猫、2人、4人、3つ、20歳", "いっぴき の ねこ、ふたり、よにん、みっつ、はたち"),
        ("2024年4月1日", "にせんにじゅーよねん しがつ ついたち"),
        ("1日3回、3日間、二十日、6か月", "いちにち さんかい、みっかかん、はつか、ろっかげつ"),
        ("2021/09/07、9:05、4:00", "にせんにじゅーいちねん くがつ なのか、くじ ごふん、よじ"),
        ("１２，３００円、3万5000円", "いちまんにせんさんびゃくえん、さんまんごせんえん"),
        ("3.14、1.5兆、10%、-5℃", "さんてんいちよん、いってんごちょー、じゅっぱーせんと、まいなす ごど"),
        ("1/3、3〜5人、$20", "さんぶん の いち、さん から ごにん、にじゅーどる"),
        ("何百万、一万、100万", "なんびゃく まん、いちまん、ひゃくまん"),
        ("03-1234-5678", "ぜろ さん、いち に さん よん、ご ろく なな はち"),
        ("私のお母さんは日本人", "わたし の おかーさん わ にほんじん"),
        ("GoogleのAPI、5km", "ぐーぐる の えーぴーあい、ご きろめーとる"),
    ],
)
def test_numbers_counters_and_common_words_have_their_own_readings(written, kana):
    assert read(written) == japanese._ipa(kana).replace("、", ", ")


def test_latin_words_outside_the_dictionary_are_read_as_english():
    assert read("彼はI don't knowと言った") == "kaɾe βa ˈi dont know to iʔta"


def test_240_kana_without_spaces_are_all_read():
    assert read("さくらがさいた" * 35).replace(" ", "") == "sakɯɾaɡasaita" * 35


def test_a_kanji_without_a_reading_is_reported_and_not_dropped():
    assert text.unknown_in(read("彁を見た"), text.VOCABULARY) == ["彁"]


def test_every_kana_has_tokens():
    kana = "、".join(map(chr, [*range(ord("ぁ"), ord("ゖ") + 1), *range(ord("ァ"), ord("ヺ") + 1)]))
    assert set(read(kana)) <= set(text.VOCABULARY)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "unidic_lite", None)
    japanese._tagger.cache_clear()
    cjk.import_extra.cache_clear()
    with pytest.raises(UserError, match=r"Japanese .* Install dstts\[ja\]"):
        read("東京")


def test_a_particle_keeps_its_reading_after_given_phonemes():
    spans = spoken_spans("[東京](/toːkʲoː/)はいい。[京都](/kʲoːto/)[駅](/ekʲi/)へ、AIは？", "ja")
    assert cjk.read_spans(spans, read) == "toːkʲoː βa iː. kʲoːto ekʲi e, eːai βa?"


@pytest.mark.parametrize("language", ["ja", "ja-jp", "ja_JP"])
def test_kokoro_reads_every_code_of_japanese(language):
    assert text.phonemize("東京は3本", language) == "toːkʲoː βa samboɴ"
