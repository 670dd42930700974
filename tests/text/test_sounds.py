"""Test the phonemes of interjections, stutters and letters that resemble numerals, in each phoneme-based family."""

import re

import pytest

from dstts.families.kokoro import text as kokoro
from dstts.families.styletts2 import text as styletts2
from dstts.families.tacotron import text as tacotron
from dstts.text.phonemes import ipa, punctuated_ipa

READERS = {
    "kokoro": lambda text: kokoro.phonemize(text, "en"),
    "styletts2": lambda text: styletts2.phonemize(text, "en"),
    "tacotron": lambda text: tacotron.phonemize(tacotron.clean(text, "basic"), "en", "espeak"),
    "neutts": lambda text: punctuated_ipa(text, "en"),
}


def unstressed(phonemes):
    return re.sub("[ˈˌː]", "", phonemes)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("text", "sounds"),
    [
        ("Shh!", "ʃʃ"),
        ("Shhhh!", "ʃʃ"),
        ("Hmmmm.", "hə?mm?"),
        ("Psssst!", "pss?t"),
        ("Mm-hmm.", "mhʌm"),
        ("Tsk!", "t[əɪ]?sk"),
        ("Brrr!", "bɜɹ"),
        ("W-what?", "wə w[ʌɑ]t"),
        ("Th-th-that.", "ðə ðə ðæt"),
    ],
)
def test_an_interjection_is_its_sound_and_not_its_letters(reader, text, sounds):
    assert re.fullmatch(rf"{sounds} ?[.!?]", unstressed(READERS[reader](text)))


@pytest.mark.parametrize("reader", READERS)
def test_letters_that_look_like_a_numeral_are_read_as_letters(reader):
    assert re.search("(aɪ|I) ?vi dɹɪp", unstressed(READERS[reader]("an IV drip")))


@pytest.mark.parametrize("language", ["en", "de", "fr"])
def test_espeak_never_announces_a_numeral(language):
    assert not re.search("ɹoʊmən|røm|ʁom", unstressed(ipa("IV IVs XL XX XLVIII ii vi xi xiv", language)))


@pytest.mark.parametrize(
    ("stretched", "plain"),
    [("Nooo", "No"), ("pleeease", "please"), ("goood", "good"), ("sweeeet", "sweet"), ("Yesss", "Yes"), ("Awww", "aw")],
)
def test_a_stretched_word_is_that_word(stretched, plain):
    assert ipa(stretched, "en") == ipa(plain, "en")


@pytest.mark.parametrize(
    ("text", "phonemes"), [("D-Day", "dideɪ"), ("T-shirt", "tiʃɜt"), ("ssh", "ɛsɛseɪtʃ"), ("HM", "eɪtʃɛm")]
)
def test_letters_that_are_meant_stay_letters(text, phonemes):
    assert unstressed(ipa(text, "en")) == phonemes
