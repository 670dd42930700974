import pytest

from dstts.errors import UserError
from dstts.families.xtts.text import TextTokenizer, learn_tokenizer, normalise


@pytest.fixture(scope="module")
def tokenizer():
    return TextTokenizer(learn_tokenizer([("One two three.", "en")] * 2, ["en"], size=100))


def test_text_is_normalised():
    assert normalise(' "Room"  21,\tCAFE\u0301 ', "en") == "room twenty-one, café"


def test_digits_stay_in_a_language_without_number_words():
    assert normalise("21", "zzz") == "21"


def test_a_learnt_tokenizer_has_whole_words_a_language_tag_and_spaces(tokenizer):
    tag, one, space, two = tokenizer.encode("one 2", "en")
    assert len({tag, one, space, two, tokenizer.start, tokenizer.stop}) == 6
    assert tokenizer.languages == ["en"]


def test_unknown_characters_are_named_and_left_out(tokenizer):
    assert tokenizer.unknown("one ж two!", "en") == ["!", "ж"]
    assert tokenizer.encode("one ж two!", "en") == tokenizer.encode("one two", "en")


def test_an_alphabet_larger_than_the_vocabulary_is_refused():
    with pytest.raises(UserError, match=r"Raise model\.gpt\.text_tokens"):
        learn_tokenizer([("abcdefghijklmnop", "en")], ["en"], size=10)
