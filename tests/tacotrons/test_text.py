import shutil

import pytest

from dstts.api.family import InitOptions
from dstts.errors import UserError
from dstts.families.tacotron.bases import ModelMetadata
from dstts.families.tacotron.text import Inventory, Text, clean
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.tools.init import write_first_config
from tests.support.tacotrons import write_config


@pytest.mark.parametrize(
    ("phonemizer", "language", "text", "symbols"),
    [
        ("none", "ru", "Привет, мир!", "Привет, мир!"),
        ("espeak", "ru", "Привет, мир!", "prʲivʲˈet, mʲˈir!"),
        ("gruut", "ru", "Привет, мир!", "prʲivʲeːt, mʲiːr!"),
        ("espeak", "en", "Good... water?", "ɡˈʊd... wˈɔːɾɚ?"),
        ("gruut", "en", "Good... water?", "ɡʊd... wɔtɚ?"),
    ],
)
def test_spelling(phonemizer, language, text, symbols):
    assert "".join(Text(cleaner="none", phonemizer=phonemizer).spell(text, language)) == symbols


def test_a_dialect_holds_only_for_its_own_language():
    text = Text(cleaner="none", phonemizer="espeak", dialect="en-gb")
    assert ["".join(text.spell(*each)) for each in (("water", "en"), ("мир", "ru"))] == ["wˈɔːtə", "mʲˈir"]


def test_a_language_without_phonemes_says_so():
    assert "no voice for 'xx'" in Text(phonemizer="espeak").language_problem("xx")
    with pytest.raises(UserError, match="pip install gruut_lang_sw"):
        Text(phonemizer="gruut").language_problem("sw")


def test_the_caches_key_follows_the_declared_versions_and_the_settings(monkeypatch):
    keys = [Text().version(), Text(cleaner="basic").version(), Text(phonemizer="gruut").version()]
    assert Text().version() == keys[0]
    monkeypatch.setattr("dstts.families.tacotron.text.VERSION", 0)
    keys.append(Text().version())
    monkeypatch.setattr("dstts.text.version", lambda: "another")
    keys.append(Text().version())
    assert len(set(keys)) == 5


def test_a_long_run_of_digits_is_read_one_by_one():
    assert clean("$" + "9" * 5000, "english") == "nine " * 5000 + "dollars"


def test_blanks_and_ends_surround_the_known_symbols():
    inventory = Inventory(symbols=(*Inventory().symbols, "a", "b"))
    assert inventory.tokens("a?b", Text(blanks=True, ends=True)) == [2, 3, 4, 3, 5, 3, 1]


@pytest.mark.parametrize(("phonemizer", "symbol"), [("none", "ж"), ("espeak", "ʒ"), ("gruut", "ʐ")])
def test_a_russian_dataset_gives_its_own_symbols(tmp_path, dataset, phonemizer, symbol):
    listing = shutil.copytree(dataset, tmp_path / "data") / "metadata.csv"
    rows = ["audio_file|text", *(f"wavs/{n}.wav|Жёлтый ёж {'да ' * n}" for n in range(9)), "wavs/9.wav|?!"]
    listing.write_text("\n".join(rows), encoding="utf-8")
    keys = {"model": {"text": {"phonemizer": phonemizer}}, "data": {"language": "ru", "max_rejected": 0.5}}
    assets, clips, _ = read_data(resolve_config(write_config(tmp_path, listing, "tacotron2", **keys)), None)
    assert symbol in ModelMetadata.of(assets).inventory.symbols
    assert [row.line for row in clips.rejected] == [11]


def test_a_new_model_with_one_voice_refuses_several_speakers(tmp_path, dataset):
    path = write_config(tmp_path, dataset, "tacotron")
    assert ModelMetadata.of(read_data(resolve_config(path), None)[0]).voices == ("default",)
    with pytest.raises(UserError, match=r"has the speakers .*ann.*, and the model has one voice"):
        read_data(resolve_config(path, [f"data.train={dataset}"]), None)


def test_a_row_in_another_language_is_never_cleaned_as_english(tmp_path, dataset):
    assert clean("Tom & Jerry", "english", "sw") == clean("Tom & Jerry", "multilingual", "sw") == "tom & jerry"
    rows = [f"{dataset}/wavs/{n}.wav|{text}" for n, text in enumerate(["red gold|en", "grün blau|de"] * 3)]
    listing = tmp_path / "list.csv"
    listing.write_text("\n".join(["audio_file|text|language", *rows]), encoding="utf-8")
    with pytest.raises(UserError, match="would spell the clips in de with English letters"):
        read_data(resolve_config(write_config(tmp_path, listing, "tacotron")), None)

    with pytest.warns(UserWarning, match="hours of speech"):
        write_first_config("tacotron", InitOptions(None, [listing], "", tmp_path / "run"), tmp_path / "first.yaml")
    assert "ü" in ModelMetadata.of(read_data(resolve_config(tmp_path / "first.yaml"), None)[0]).inventory.symbols
