import sys

import pytest

from dstts.errors import UserError
from dstts.families.xtts import normalisation
from dstts.families.xtts.normalisation import language_tag, normalise
from dstts.text import chinese
from tests.support.ranks import run_ranks


@pytest.mark.parametrize(
    ("language", "tag"),
    [("en", "en"), ("zh", "zh-cn"), ("zh-CN", "zh-cn"), ("pt-br", "pt"), ("ja-JP", "ja"), ("sv-FI", "sv-fi")],
)
def test_language_tag(language, tag):
    assert language_tag(language) == tag


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", ' Mrs. Lee  said\n"Hi" ', "misess lee said hi"),
        ("en", "$1,200.50 or £3", "one thousand, two hundred dollars, fifty cents or three pounds sterling"),
        ("en", "the 22nd, 3.25% & 5°", "the twenty-second, three point two five percent and five degrees"),
        ("en", "Dr Who came first.", "dr who came first."),
        ("es", "Dra. Gil, 3er piso, 2€", "doctora gil, tercero piso, dos euros"),
        ("fr", "Mme. Roux, 4ème, 1.000,5", "madame roux, quatrième, mille virgule cinq"),
        ("de", "Fr. Weiß am 3. Mai", "frau weiß am dritten mai"),
        ("it", "Sig. Conti, 3° piano", "signore conti, terzo piano"),
        ("pt-br", "Sr. Paz, 2ª, 16%", "senhor paz, segunda, dezasseis por cento"),
        ("pl", "P. Lis ma 5€", "pani lis ma pięć euro"),
        ("tr", "İpek 3. katta, %5", "ipek üçüncü katta, yüzde beş"),
        ("ru", "Г-н Ершов, 3-й, 1,000", "господин ершов, третий, одна тысяча"),
        ("nl", "Dhr. Kok werd 8ste", "de heer kok werd achtste"),
        ("cs", "Ing. Malý má 2€", "inženýr malý má dva euro"),
        ("ar", "3 & 5", "ثلاثة و خمسة"),
        ("hu", "Dr. Tóth az 5ödik", "doktor tóth az ötödik"),
        ("hi", "तीन %", "तीन प्रतिशत"),
        ("ko", "한국어 3번째", "hangug-eo se beon-jjae"),
        ("ja", "東京へ行きます。", "tokyo e ikimasu."),
        ("zh-cn", "2024年3月，25%", "er4ling2er4si4nian2san1yue4,bai3fen1zhi1er4shi2wu3"),
        ("zh", "我的5°", "wo3de5wu3 du4"),
    ],
)
def test_each_language(language, text, expected):
    assert normalise(text, language) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("98年12月5日", "九八年十二月五日"),
        ("22000个", "两万两千个"),
        ("120000个", "十二万个"),
        ("100001010个", "一亿零一千零一十个"),
        ("101000元", "十万一千元"),
        ("5块2毛", "五块二毛"),
        ("2/3和0.25", "三分之二和零点二五"),
        ("编号40082。", "编号四零零八二。"),
        ("打010-12345678", "打零一零一二三四五六七八"),
        ("打+86 13800000000", "打八六一三八零零零零零零零零"),
        ("b2b", "b2b"),
    ],
)
def test_chinese_numbers(text, expected):
    assert chinese.spell(text) == expected


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("de", "20,15€", "zwanzig euro und fünfzehn cent"),
        ("pt", "21€", "vinte e um euros"),
        ("ru", "£5 $5", "пять британских фунтов стерлингов пять долларов"),
        ("tr", "12.5", "oniki virgül beş"),
        ("zh", "第12号有2个", "di4shi2er4hao4you3er4ge4"),
    ],
)
def test_coquis_misreadings_are_not_shared(language, text, expected):
    assert normalise(text, language) == expected


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("hi", "1,25,000 और 3.05", "एक लाख पच्चीस हज़ार और तीन दशमलव शून्य पाँच"),
        ("hi", "2nd 5th 99 0", "दूसरा पाँचवाँ निन्यानवे शून्य"),
        ("hi", "1" * 14, " ".join(["एक"] * 14)),
        ("cs", "Bylo jich 5.", "bylo jich pět."),
        ("hu", "3,141592", "három egész egy négy egy öt kilenc kettő"),
        ("es", "1" * 30, " ".join(["uno"] * 30)),
        ("en", "1" * 5000, " ".join(["one"] * 5000)),
    ],
    ids=lambda value: value[:12],
)
def test_numbers_that_coqui_fails_on(language, text, expected):
    assert normalise(text, language) == expected


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("sv", ' Har 21  "År" & Dr. ', "har tjugoett år & dr."),
        ("sv-FI", "2", "två"),
        ("sv", "2" * 16, " ".join(["två"] * 16)),
        ("am", "1111111", " ".join(["አንድ"] * 7)),
        ("sw", "Watu 12", "watu 12"),
        ("fil", "12", "12"),
    ],
)
def test_other_languages(language, text, expected):
    assert normalise(text, language) == expected


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [("fr", "E\u0301te\u0301", "\xe9t\xe9"), ("ko", "\u1112\u1161\u11ab", "han"), ("sw", "e\u0301", "\xe9")],
)
def test_combining_characters_are_composed(language, text, expected):
    assert normalise(text, language) == expected


@pytest.mark.parametrize("language", ["en", "zh", "ja", "ko", "sw"])
def test_empty_text(language):
    assert normalise("", language) == ""


@pytest.mark.parametrize(
    ("language", "module", "packages"),
    [
        ("zh", "pypinyin", "pypinyin"),
        ("ja", "cutlet", "cutlet unidic-lite"),
        ("ja", "unidic_lite", "cutlet unidic-lite"),
        ("ko", "ko_speech_tools", "ko-speech-tools"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, language, module, packages):
    monkeypatch.setitem(sys.modules, module, None)
    normalisation._cutlet.cache_clear()
    with pytest.raises(UserError, match=rf"dstts\[{language}\].*pip install {packages}$"):
        normalise("a", language)


def normalise_english_without_extras():
    assert normalise("1", "en") == "one"
    assert not {"pypinyin", "cutlet", "unidic_lite", "ko_speech_tools"} & set(sys.modules)


def test_other_languages_import_no_extra():
    run_ranks(1, normalise_english_without_extras)  # in a process that no other test has used
