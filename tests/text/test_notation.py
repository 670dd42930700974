"""Test how the shorthand of messages and the notation of old books are read. The expected words are model-written."""

import pytest

from dstts.text import spoken
from dstts.text.markup import without_markdown
from dstts.text.pronunciations import for_model, spoken_spans
from dstts.text.readability import Readability
from dstts.text.sentences import sentences_of

ENGLISH = {
    "Rated 4.5/5.": "Rated four point five out of five.",
    "8.5/10, 4/5 stars, 3/4 cup": "eight point five out of ten, four out of five stars, three quarters cup",
    "1/2 tsp, 1 1/2 lbs": "one half teaspoon, one and one half pounds",
    "10 - 4 = 6, 4-10=-6": "ten minus four equals six, four minus ten equals minus six",
    "10 / 2 = 5, but 1-5 = low": "ten divided by two equals five, but one to five equals low",
    "x < 5, x > 5, 2^10": "x less than five, x greater than five, two to the power of ten",
    r"$E = mc^2$, $2 \times \pi$": "E equals mc squared, two times pi",
    "$5 and $6, <laugh> 5 m²": "five dollars and six dollars, <laugh> five square meters",
    "Settings > Privacy → Location": "Settings, Privacy, Location",
    "Mon–Fri, 9am–5pm": "Monday to Friday, nine AM to five PM",
    "Tue, Mar 14, on Sun Tzu": "Tuesday, March fourteenth, on Sun Tzu",
    "$9.99/month": "nine dollars and ninety-nine cents per month",
    "$20/user/mo, 5 km/h, and/or": "twenty dollars per user per month, five kilometers per hour, and/or",
    "Order #48213 is #1 in C#": "Order number four eight two one three is number one in C sharp",
    "The code is 482913.": "The code is four eight two nine one three.",
    "The code is 250 lines.": "The code is two hundred fifty lines.",
    "ending in 4242, a year ending in 2025": "ending in four two four two, a year ending in twenty twenty-five",
    "DC 20500. Call 911.": "DC two zero five zero zero. Call nine one one.",
    "X7K249 on an A380": "X seven K two four nine on an A three hundred eighty",
    "+44 20 7946 0958": "plus four four, two zero, seven nine four six, zero nine five eight",
    "1-800-FLOWERS, or dial *67": "one, eight zero zero, FLOWERS, or dial star sixty-seven",
    "$5–10k, $5-$10": "five to ten thousand dollars, five dollars to ten dollars",
    "10%-20%, 10k views, a 10k run": "ten percent to twenty percent, ten thousand views, a ten k run",
    "ext. 204, Apt. 4B": "extension two zero four, apartment four B",
    "a 40cm gap, 40cm wide": "a forty centimeter gap, forty centimeters wide",
    "a $5 fee for the 10-min walk": "a five dollar fee for the ten minute walk",
    "5'11\", 50¢, 4x6, a 401(k)": "five foot eleven, fifty cents, four by six, a four oh one K",
    "BP 120/80, due 3/15": "BP one hundred twenty over eighty, due March fifteenth",
    "3 May. On the 1st August": "the third of May. On the first of August",
    "3–5 May, June 3–5": "the third to the fifth of May, June third to fifth",
    "£1 10s. 6d.": "one pound ten shillings six pence.",
}
FRENCH = {
    "MM. Baring, n° 7": "messieurs Baring, numéro sept",
    "80e, 200e, 3e": "quatre-vingtième, deux centième, troisième",
    "11 h 29, 14h": "onze heures vingt-neuf, quatorze heures",
    "6 jours 1/2, les 3/4": "six jours et demi, les trois quarts",
    "Mrs. Aouda a 5 mm.": "missis Aouda a cinq millimètres.",
}
READINGS = {"en": ENGLISH, "fr": FRENCH, "cmn": {"有3个": "有三个"}, "de": {"9 - 4 = 5": "neun minus vier gleich fünf"}}


@pytest.mark.parametrize(("language", "text"), [(code, text) for code, texts in READINGS.items() for text in texts])
def test_notation_is_read_as_a_person_would(language, text):
    assert spoken(text, language) == READINGS[language][text]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Try ext. 204 in Apt. 4B on Sat. 10:00.", "He sat.", "Then he saw the Sun.", "5 left on Mon.", "Go."]),
        ("en", ["Come Mon.-Fri. 9 a.m. - 5 p.m. EST.", "Wait 5 min. or max. 9.", "Ask Max.", "3 did."]),
        ("en", ["It cost £1 10s. 6d. in all.", "He had 2s. 6d.", "Holmes paid."]),
        ("fr", ["MM. Baring et Mrs. Aouda partent à 8 h. 45.", "Il a 5 mm.", "Elle a 3 m.", "Fin."]),
    ],
)
def test_a_short_forms_stop_ends_only_its_own_sentence(language, sentences):
    assert sentences_of(" ".join(sentences), language) == sentences


def test_a_respelt_name_keeps_its_numeral():
    assert for_model("[Louis](Loo-ee) XIV had 2.", False, "en") == "Loo-ee the fourteenth had 2."
    assert for_model("[Anne](An) I think so.", False, "en") == "An I think so."
    assert [span.text for span in spoken_spans("[Louis](Loo-ee) XIV", "en")] == ["Loo-ee the fourteenth"]


@pytest.mark.parametrize("face", [r"¯\_(ツ)_/¯", "(╯°□°)╯︵ ┻━┻", "( ͡° ͜ʖ ͡°)", "ಠ_ಠ", "ʕ•ᴥ•ʔ", "(づ｡◕‿‿◕｡)づ", ":)"])
def test_kaomoji_are_decoration(face):
    for text in (f"Oh {face} well", without_markdown(f"Oh {face} well")):
        assert Readability().problem(text, "en") is None
        assert [span.text for span in spoken_spans(text, "en")] == [spoken(text, "en")] == ["Oh well"]


def test_other_brackets_are_no_faces():
    assert spoken("(30°) (x^2)", "en") == "(thirty degrees) (x squared)"
    assert spoken("（日・英・中）", "ja") == "（日・英・中）"


@pytest.mark.parametrize("piece", ["$a", "$1", "1-", "1 - ", "+1", "(^", "Mon-", "A1", "code 111 ", "<", "1/", "1,"])
def test_a_long_run_of_notation_keeps_the_words_around_it(piece):
    said = spoken(f"red {piece * 5000} gold", "en")
    assert said.startswith("red")
    assert said.endswith("gold")
