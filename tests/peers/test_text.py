"""The same strings and token ids as Coqui's tokenizer. A vocabulary may lack a script, so the ids alone say little."""

import json
import random
from pathlib import Path

import pytest
import yaml

from dstts.families.xtts.normalisation import normalise
from dstts.families.xtts.text import TextTokenizer

pytestmark = pytest.mark.peers

SENTENCES = yaml.safe_load((Path(__file__).parent / "sentences.yaml").read_text(encoding="utf-8"))
AFTER_NUMBERS = [*" .,$£€%°º", ", ", ". ", "th ", "e ", "o ", "-й ", "번째"]
AFTER_CHINESE_NUMBERS = [*"年月日元块毛个人的 ./%-", "多万", "千克", "微米"]


def jumbles(language):
    """Runs of numbers and signs, which show the order of the passes."""
    chance = random.Random(language)
    tails = AFTER_CHINESE_NUMBERS if language.startswith("zh") else AFTER_NUMBERS

    def piece():
        return "".join(chance.choices("00012223456789", k=chance.choice([1, 1, 2, 3, 3, 4, 8]))) + chance.choice(tails)

    return ["".join(piece() for _ in range(chance.randint(1, 3))) for _ in range(100)]


@pytest.fixture(scope="module")
def answers(coqui, test_data, tmp_path_factory):
    cases = [(text, language) for language, texts in SENTENCES.items() for text in texts + jumbles(language)]
    folder = tmp_path_factory.mktemp("text")
    (folder / "cases.json").write_text(json.dumps(cases))
    coqui("tokenize_text.py", test_data / "xtts/vocab.json", folder / "cases.json", folder / "answers.json")
    return dict(zip(cases, json.loads((folder / "answers.json").read_text()), strict=True))


@pytest.fixture(scope="module")
def tokenizer(test_data):
    return TextTokenizer((test_data / "xtts/vocab.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("language", SENTENCES)
def test_sentences_give_the_same_strings(answers, language):
    for text in SENTENCES[language]:
        assert normalise(text, language) == answers[text, language]["string"], text


@pytest.mark.parametrize("language", SENTENCES)
def test_sentences_give_the_same_ids(answers, tokenizer, language):
    for text in SENTENCES[language]:
        assert tokenizer.encode(text, language) == answers[text, language]["ids"], text


@pytest.mark.parametrize("language", [language for language in SENTENCES if language != "hi"])
def test_jumbled_numbers_give_the_same_strings(answers, language):
    ours = {text: normalise(text, language) for text in jumbles(language)}
    theirs = {text: answers[text, language]["string"] for text in ours if "error" not in answers[text, language]}
    assert len(theirs) > len(ours) / 2
    assert {text: ours[text] for text in theirs} == theirs


def test_coqui_fails_on_hindi_digits(answers):
    """Once it reads them, our Hindi numbers have something to match."""
    assert all(answers[text, "hi"] == {"error": "NotImplementedError"} for text in jumbles("hi"))
