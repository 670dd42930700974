import pytest

from dstts.text.sentences import spoken_words
from dstts.tools.demo.digits import digit_strings, word_error_rate


def test_the_test_strings_are_unseen_and_have_3_to_5_digits():
    training, unseen = digit_strings(seed=1, clips=2000, unseen=50)
    assert len(set(unseen) - set(training)) == 50
    assert {len(text.split()) for text in unseen} == {3, 4, 5}


def test_transcripts_are_scored_digit_by_digit():
    assert spoken_words(" Four, 2-71.", "en", digit_by_digit=True) == ["four", "two", "seven", "one"]
    assert word_error_rate(["one two three", "four"], ["one three", ""]) == pytest.approx(0.5)
