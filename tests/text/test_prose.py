"""Test how the abbreviations, addresses and typography of books are read. The expected words are model-written."""

import pytest

from dstts.families.tacotron.text import clean
from dstts.families.xtts.normalisation import normalise
from dstts.text import spoken
from dstts.text.sentences import split_sentences

READINGS = {
    "St. John St.": "saint John street.",
    "It is on St. John St. Then turn.": "It is on saint John street. Then turn.",
    "Dr. Lee of Elm Dr. saw Mount St. Helens.": "doctor Lee of Elm drive saw Mount saint Helens.",
    "Watch Dr. Who at 5th St. Station or Baker St": "Watch doctor Who at fifth street Station or Baker street",
    "Mt. Hood and Bear Mt., near Ft. Worth": "mount Hood and Bear mountain, near fort Worth",
    "He is 6 ft. tall, in 500 sq. ft. of room.": "He is six feet tall, in five hundred square feet of room.",
    "No. 5 is room no. 6. No. I said no. 7 came.": "number five is room number six. No. I said no. seven came.",
    "Gen. Lee read Gen. 1:3. Thanks, hon.": "general Lee read Genesis one three. Thanks, hon.",
    "Ms. Lee took 50 ms. The MS. was lost.": "miz Lee took fifty milliseconds. The MS. was lost.",
    "See pp. 10-12, of Jan. 5, &c.": "See pages ten to twelve, of January fifth, et cetera.",
    "A good chap. I like him.": "A good chap. I like him.",
    "It is Al Lee Jr. He sells figs, etc. We buy.": "It is Al Lee junior. He sells figs, et cetera. We buy.",
    "2s. 6d. a day, or £1 10s.": "two shillings six pence a day, or one pound ten shillings.",
    "(801) 555-0142": "eight zero one, five five five, zero one four two",
    "Wait--no - Mr. B---- is well-off.": "Wait—no — mister B— is well-off.",
    "~5 km on the 24TH": "about five kilometers on the twenty-fourth",
    "It was Henry VIII. Mr. Lee agreed.": "It was Henry the eighth. mister Lee agreed.",
    'In [pause:1.5s] and out<break time="2s"/>.': "In and out.",
    "1914--1918, 10 - 12, 5 - 3": "nineteen fourteen to nineteen eighteen, ten to twelve, five — three",
    "King St. West": "King street West",
    "Well . . . yes. . . . No.": "Well... yes... No.",
    "GIVE IT TO US, I AM HERE": "GIVE it TO us, I am HERE",
    "THE US ARMY IS HERE, said US IT staff": "THE US ARMY IS HERE, said US IT staff",
    "See https://example.com/my_docs/a-b?id=7.": "See example dot com slash my underscore docs slash a dash b.",
    "Mail <jo.lee@example.co.uk>, or **example.org**!": "Mail jo dot lee at example dot co dot uk, or example dot org!",
    '"_No_," said [Niamh](/niv/) to [Siobhan](Shiv-awn).[1]': '"No," said Niamh to Siobhan.',
}


@pytest.mark.parametrize("text", READINGS)
def test_prose_is_read_as_a_person_would(text):
    assert spoken(text, "en") == READINGS[text]


def test_an_address_has_its_languages_words():
    assert spoken("info@example.de", "de") == "info at example Punkt de"


def test_models_of_letters_keep_the_hyphens_that_they_learnt():
    assert normalise("Wait--no - yes", "en") == "wait--no - yes"
    assert clean("Wait--no - yes", "basic") == "wait--no - yes"


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["It is on St. John St.", "We met Dr. Lee on Jan. 5 at no. 6.", "So did Al Lee Jr.", "He left."]),
        ("en", ["Charles II. was not Henry VIII.", "James I. Smith wrote of Charles I.", "He was wrong."]),
        ("de", ["Ludwig XIV. starb im XVIII. Jahrhundert.", "Dann kam Ludwig XV.", "Er war ein Kind."]),
    ],
)
def test_the_stop_of_an_abbreviation_or_a_numeral_may_end_a_sentence(language, sentences):
    assert split_sentences(" ".join(sentences), 200, language) == sentences
