"""Test text normalisation and sentence splitting in every language. The expected words are model-written."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dstts.families.kokoro import text as kokoro
from dstts.families.styletts2 import text as styletts2
from dstts.families.tacotron.text import clean
from dstts.families.xtts.normalisation import normalise
from dstts.text import spoken
from dstts.text.languages import SPOKEN_LANGUAGES
from dstts.text.sentences import split_sentences

READINGS = {
    "en": {
        "-7": "minus seven",
        "10:00": "ten o'clock",
        "at 9:05 a.m. today, or 5pm": "at nine oh five AM today, or five PM",
        "mp3": "mp three",
        "COVID-19": "COVID nineteen",
        "10-12": "ten to twelve",
        "3.05": "three point zero five",
        "$5 million": "five million dollars",
        "$2.5 million": "two point five million dollars",
        "$1,200.50, £20, $0.50": "one thousand two hundred dollars and fifty cents, twenty pounds, fifty cents",
        "in 1455": "in fourteen fifty-five",
        "1455 people": "one thousand four hundred fifty-five people",
        "the 1960s": "the nineteen sixties",
        "2021-06-05": "June fifth, twenty twenty-one",
        "555-0142 or 007": "five five five, zero one four two or zero zero seven",
        "2½ km, 3/4, 1,2,3": "two and one half kilometers, three quarters, one, two, three",
        "1 kg at 30°C": "one kilogram at thirty degrees Celsius",
        "Mr. Lee of Baker St. came": "mister Lee of Baker street came",
        "Good job, team 👍🏽.": "Good job, team.",
        "It is **very** _good_, see [this](https://example.org).": "It is very good, see this.",
        "<b>Salt</b>&nbsp;&amp; <laugh>": "Salt and <laugh>",
        "Plain words; nothing else — at all?": "Plain words; nothing else — at all?",
    },
    "en-gb": {"05/06/2021": "the fifth of June twenty twenty-one"},
    "de": {
        "18,40 €": "achtzehn Euro und vierzig Cent",
        "am 05.06.2021": "am fünften Juni zweitausendeinundzwanzig",
        "der 5. Mai": "der fünfte Mai",
        "Es waren 19.": "Es waren neunzehn.",
        "z. B. um 1:05 Uhr": "zum Beispiel um ein Uhr fünf",
    },
    "fr": {
        "12 500": "douze mille cinq cents",
        "12\u202f500 à 10h45": "douze mille cinq cents à dix heures quarante-cinq",
    },
    "ru": {
        "12 500": "двенадцать тысяч пятьсот",
        "2,125": "две целых сто двадцать пять тысячных",
        "21%": "двадцать один процент",
    },
    "it": {"30°C": "trenta gradi", "il 3° piano": "il terzo piano"},
    "pt": {"R$25": "vinte e cinco reais", "21€": "vinte e um euros"},
    "ar": {"$5": "خمسة دولار", "١٢": "اثنا عشر"},
    "hu": {"$5": "öt dollár", "£5": "öt font", "Ez 5.": "Ez öt.", "az 5. emelet": "az ötödik emelet"},
    "cs": {"£5": "pět britských liber"},
    "ko": {"£5": "오파운드", "$1.75": "일달러 칠십오센트", "1.000.000": "백만"},
    "es": {"los 10os": "los décimos", "las 2as": "las segundas", "1,250.5": "mil doscientos cincuenta punto cinco"},
    "pl": {"£5": "pięć funtów szterlingów"},
    "tr": {"12.5": "oniki virgül beş", "£5": "beş sterlin", "Bu 5.": "Bu beş.", "25%": "yüzde yirmibeş"},
    "zh": {"第12号有2个": "第十二号有二个", "１０": "十", "$5": "五美元"},
    "ja": {"$21と18€の3%": "21ドルと18ユーロの3パーセント"},
    "sv": {"3,5 %": "tre komma fem procent"},
    "sw": {"12 *sana*": "12 sana"},
}


@pytest.mark.parametrize(("language", "text"), [(code, text) for code, texts in READINGS.items() for text in texts])
def test_text_is_read_as_a_person_would(language, text):
    assert spoken(text, language) == READINGS[language][text]


@pytest.mark.parametrize(
    "read",
    [
        lambda text: normalise(text, "en"),
        lambda text: clean(text, "english"),
        lambda text: clean(text, "english_ascii"),
        lambda text: clean(text, "multilingual"),
        lambda text: styletts2.phonemize(text, "en"),
        lambda text: kokoro.phonemize(text, "en"),
    ],
)
def test_every_family_gets_the_same_words(read):
    written = "Mr. Lee paid $5 for **10-12** mp3 files in 1455 👍."
    assert read(written) == read(
        "mister Lee paid five dollars for ten to twelve mp three files in fourteen fifty-five."
    )


def test_each_published_model_keeps_its_own_right_wording():
    text = "Mrs. Lee has £1,105.50 at 9:05 a.m."
    assert (
        normalise(text, "en")
        == "misess lee has one thousand, one hundred and five pounds sterling, fifty pence at nine oh five a m."
    )
    assert (
        clean(text, "english_ascii")
        == "misess lee has one thousand, one hundred five pounds, fifty pence at nine oh five a m."
    )


@pytest.mark.parametrize(
    ("language", "pieces"),
    [
        ("de", ["Wir kommen am 5. Mai heim.", "Das ist z. B. gut.", "Es sind 5.", "Brot, Milch usw.", "Ende."]),
        ("en", ["Capt. Lee met Gen. Ray.", "At 9 a.m. we go.", "No. 5 is **it.**", "No.", "Go."]),
    ],
)
def test_only_a_sentences_own_stop_ends_it(language, pieces):
    assert split_sentences(" ".join(pieces), 200, language) == pieces


def test_a_long_sentence_is_not_cut_inside_a_number():
    assert split_sentences("il y a 12 500 euros ici", 12, "fr") == ["il y", "a 12 500", "euros ici"]


@settings(max_examples=500, deadline=None)
@given(
    st.lists(st.sampled_from([*"0123456789.,:/- $€%°½²'", "000", "19", "th", "e", "Dr.", "am ", "km", "pm"])).map(
        "".join
    ),
    st.sampled_from(sorted({*SPOKEN_LANGUAGES, "sv", "am", "vi"})),
)
def test_no_jumble_of_digits_and_signs_fails_or_keeps_a_digit(text, language):
    assume(not (language == "zh" and re.search("[a-z]2[a-z]", text, re.IGNORECASE)))  # B2B stays, as in Coqui.
    assert not set(spoken(text, language)) & set("0123456789")


def test_a_large_amharic_decimal_is_read_digit_by_digit():
    assert spoken("1234567.5", "am").startswith(spoken("1 2 3 4 5 6 7", "am"))
