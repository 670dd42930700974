"""Roman numerals. The expected words are model-written."""

import pytest

from dstts.text import roman


@pytest.mark.parametrize(
    ("text", "number"), [("I", 1), ("xiv", 14), ("XLII", 42), ("Ⅳ", 4), ("ⅹⅱ", 12), ("MMMDCCCLXXXVIII", 3888)]
)
def test_a_numeral_has_a_value(text, number):
    assert roman.value(text) == number


@pytest.mark.parametrize("text", ["", "IIII", "VX", "Xi", "XIV.", "CIVIL", "14", "ıı"])
def test_other_text_has_none(text):
    assert roman.value(text) is None
