"""Test text normalisation on repetitive inputs, so long that a quadratic-time search would take many minutes."""

import pytest

from dstts.text import spoken
from dstts.text.phonemes import punctuated_ipa
from dstts.text.sentences import split_sentences, spoken_words

COUNT = 200_000


def test_a_run_of_initials_is_one_sentence_only_if_a_word_continues_it():
    run = "a." * COUNT
    assert split_sentences(f"{run} Then", 3 * COUNT) == [run, "Then"]
    assert split_sentences(f"{run} then", 3 * COUNT) == [f"{run} then"]


@pytest.mark.parametrize(("language", "mark", "ending"), [("en", ",", "percent"), ("de", ".", "Prozent")])
def test_a_long_number_is_read_whole_with_and_without_a_unit(language, mark, ending):
    one = spoken("1", language)
    assert spoken(mark.join(["111"] * 100) + "%", language) == " ".join([*[one] * 300, ending])
    assert spoken(mark.join(["111"] * 10_000), language) == " ".join([one] * 30_000)


def test_a_run_of_decorations_leaves_one_space():
    assert spoken("a" + "_\N{GRINNING FACE}" * COUNT + "b", "en") == "a b"


def test_a_run_of_spaces_is_phonemized_as_one():
    assert punctuated_ipa("red" + " " * COUNT + "gold, blue", "en") == punctuated_ipa("red gold, blue", "en")


def test_a_run_of_combining_marks_is_put_in_canonical_order():
    above = "\N{COMBINING ACUTE ACCENT}"
    below = "\N{COMBINING GRAVE ACCENT BELOW}"
    assert spoken_words("e" + (above + below) * COUNT, "en") == ["é" + below * COUNT + above * (COUNT - 1)]


@pytest.mark.parametrize(
    "piece", ["[", "[a](", "[a](b(", "`a", "_a", "*", "a.", "a@", "a-", "-", ". ", "I", "A ", "www."]
)
def test_a_run_of_what_starts_markup_or_an_address_keeps_the_words_around_it(piece):
    said = spoken(f"red {piece * (COUNT // 4)} gold", "en")
    assert said.startswith("red")
    assert said.endswith("gold")
