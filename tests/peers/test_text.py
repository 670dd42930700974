"""Test that XTTS's text processing gives the same strings and token ids as Coqui's tokenizer.

A vocabulary may lack a script, so equal ids alone would prove little.
"""

import json
import random
from pathlib import Path

import pytest
import yaml

from dstts.families.xtts.normalisation import normalise
from dstts.families.xtts.text import TextTokenizer

pytestmark = pytest.mark.peers

SENTENCES = yaml.safe_load((Path(__file__).parent / "sentences.yaml").read_text(encoding="utf-8"))
UNKNOWN = 1
SPACE = 2
MISREAD = yaml.safe_load((Path(__file__).parent / "misread.yaml").read_text(encoding="utf-8"))


def whole_numbers(language):
    """Return whole numbers of every length, except those that could be read as a year."""
    randomness = random.Random(language)
    return [str(randomness.randrange(10 ** (size - 1), 10**size)) for size in (1, 2, 3, 5, 6, 7, 8) for _ in range(12)]


@pytest.fixture(scope="module")
def answers(coqui, test_data, tmp_path_factory):
    cases = [(text, language) for language, texts in SENTENCES.items() for text in texts + whole_numbers(language)]
    folder = tmp_path_factory.mktemp("text")
    (folder / "cases.json").write_text(json.dumps(cases))
    coqui("tokenize_text.py", test_data / "xtts/vocab.json", folder / "cases.json", folder / "answers.json")
    return dict(zip(cases, json.loads((folder / "answers.json").read_text()), strict=True))


@pytest.fixture(scope="module")
def tokenizer(test_data):
    return TextTokenizer((test_data / "xtts/vocab.json").read_bytes())


@pytest.mark.parametrize("language", SENTENCES)
def test_sentences_give_the_same_strings_but_for_the_words_that_coqui_misreads(answers, language):
    for text in SENTENCES[language]:
        expected = answers[text, language]["string"]
        for wrong, right in MISREAD.get(language, {}).get(text, {}).items():
            assert wrong in expected
            expected = expected.replace(wrong, right)
        assert normalise(text, language) == expected, text


@pytest.mark.parametrize("language", SENTENCES)
def test_the_same_strings_give_the_same_ids(answers, tokenizer, language):
    for text in SENTENCES[language]:
        if text not in MISREAD.get(language, {}):
            ours = tokenizer.encode(text, language)
            theirs = answers[text, language]["ids"]
            if UNKNOWN in theirs:  # A mark without a token is a space to dstts.
                ours, theirs = ([each for each in ids if each not in (UNKNOWN, SPACE)] for ids in (ours, theirs))
            assert ours == theirs, text


@pytest.mark.parametrize("language", [language for language in SENTENCES if language != "hi"])
def test_whole_numbers_give_the_same_words(answers, language):
    theirs = {text: answers[text, language]["string"].lower() for text in whole_numbers(language)}
    assert {text: normalise(text, language) for text in theirs} == theirs


def test_coqui_fails_on_hindi_digits(answers):
    """Notice when Coqui learns to read Hindi digits, so that dstts's Hindi numbers can then be compared."""
    assert all(answers[text, "hi"] == {"error": "NotImplementedError"} for text in whole_numbers("hi"))
