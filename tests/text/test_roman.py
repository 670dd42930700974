"""Test how Roman numerals are read. The expected words are model-written."""

import pytest

from dstts.text import roman, spoken


@pytest.mark.parametrize(
    ("text", "number"), [("I", 1), ("xiv", 14), ("XLII", 42), ("Ⅳ", 4), ("ⅹⅱ", 12), ("MMMDCCCLXXXVIII", 3888)]
)
def test_a_numeral_has_a_value(text, number):
    assert roman.value(text) == number


@pytest.mark.parametrize("text", ["", "IIII", "VX", "Xi", "XIV.", "CIVIL", "14", "ıı"])
def test_other_text_has_none(text):
    assert roman.value(text) is None


READINGS = {
    "en": {
        "World War II, WWII and World War I ended.": "World War two, World War two and World War one ended.",
        "After World War I I went home.": "After World War one I went home.",
        "Henry VIII and I went.": "Henry the eighth and I went.",
        "Elizabeth II's reign": "Elizabeth the second's reign",
        "Pope John Paul II met Pius X.": "Pope John Paul the second met Pius the tenth.",
        "Sultan Abdulhamid II": "Sultan Abdulhamid the second",
        "Louis XIV and XV": "Louis the fourteenth and the fifteenth",
        "Henry the VIII, in the XXth century": "Henry the eighth, in the twentieth century",
        "Charles I was beheaded.": "Charles the first was beheaded.",
        "So was Charles I., but Charles II. was not.": "So was Charles the first, but Charles the second was not.",
        "He served Henry V. Then he died.": "He served Henry the fifth. Then he died.",
        "John Smith III and Thurston Howell IV": "John Smith the third and Thurston Howell the fourth",
        "Charles I hangs in Volume XL": "Charles the first hangs in Volume forty",
        "Chapter IV": "Chapter four",
        "CHAPTER XLII.": "CHAPTER forty-two.",
        "chapter iv": "chapter four",
        "In Part I we saw": "In Part one we saw",
        "Act I, Scene ii": "Act one, Scene two",
        "Chapters I-III, vol. ii. p. 34": "Chapters one to three, volume two page thirty-four",
        "type I diabetes, a Phase I trial": "type one diabetes, a Phase one trial",
        "Rocky III, Star Trek IV, Grand Theft Auto V": "Rocky three, Star Trek four, Grand Theft Auto five",
        "Super Bowl LVIII and Super Bowl XL": "Super Bowl fifty-eight and Super Bowl forty",
        "Ⅳ, or Henry Ⅷ": "four, or Henry the eighth",
        "XIV.": "fourteen.",
        "IV.": "four.",
        "(i) this, (ii) that": "(one) this, (two) that",
        "II Kings, MCMXCIV": "second Kings, nineteen ninety-four",
    },
    "de": {
        "Ludwig XIV. war König.": "Ludwig der vierzehnte war König.",
        "Es war unter Ludwig XIV.": "Es war unter Ludwig dem vierzehnten.",
        "Elisabeth II., Kapitel IV": "Elisabeth die zweite, Kapitel vier",
        "im XIX. Jahrhundert": "im neunzehnten Jahrhundert",
    },
    "fr": {
        "Louis XIV et François Ier": "Louis quatorze et François premier",
        "Le XIXe siècle, la Ve République": "Le dix-neuvième siècle, la cinquième République",
        "Ce chapitre IV": "Ce chapitre quatre",
    },
    "es": {
        "Lo vi en el siglo XX": "Lo vi en el siglo veinte",
        "Felipe II, Isabel II y Alfonso XIII": "Felipe segundo, Isabel segunda y Alfonso trece",
    },
    "it": {"I re del XX secolo, Elisabetta II": "I re del ventesimo secolo, Elisabetta seconda"},
    "pt": {"Pedro II, no século XIX": "Pedro segundo, no século dezanove"},
    "nl": {"Willem III, hoofdstuk IV": "Willem de derde, hoofdstuk vier"},
    "pl": {
        "I Jan III, w XX wieku": "I Jan trzeci, w dwudziestym wieku",
        "II wojna, Jana Pawła II": "druga wojna, Jana Pawła drugiego",
    },
    "ru": {
        "Пётр I и Екатерина II": "Пётр первый и Екатерина вторая",
        "при Петре I, в XVIII веке": "при Петре первом, в восемнадцатом веке",
    },
    "zh": {"第Ⅳ章": "第四章"},
}
NO_NUMERALS = """
the part I played | Mary I always liked
For my part I agree. | In this Chapter I shall show | The Book I Read | At that stage I was tired
Charles I think is right | I told Charles I was ill. | Mary I love you | Mark I said no | I. | So am I, John.
Malcolm X | vitamin C | Part C | Model X | the X-ray | Roe v. Wade | Xi Jinping | use vi to edit
an IV drip | Start IV fluids | He needs an IV. | MIX | CD | Washington DC | size XL | XX chromosomes | John Smith MD
J. C. Smith | James I. Smith | George V. Higgins | J. P. V. Smith
"""


@pytest.mark.parametrize(("language", "text"), [(code, text) for code, texts in READINGS.items() for text in texts])
def test_a_numeral_is_read_by_its_context(language, text):
    assert spoken(text, language) == READINGS[language][text]


@pytest.mark.parametrize("text", NO_NUMERALS.strip().replace("\n", " | ").split(" | "))
def test_pronouns_letters_and_abbreviations_are_no_numerals(text):
    assert spoken(text, "en") == text
