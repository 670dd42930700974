import pytest
import torch

from dstts.errors import UserError
from dstts.families.xtts.text import TextTokenizer, extend_tokenizer, grow_embeddings, learn_tokenizer

ENGLISH = [("One two three.", "en")] * 2
BASE = learn_tokenizer(ENGLISH, ["en", "de"], size=100)
NEW = [("Héro héro, мир мир. Tree tree wen wen", "xx")]


def test_a_learnt_tokenizer_has_whole_words_a_language_tag_and_spaces():
    tokenizer = TextTokenizer(BASE)
    assert tokenizer.encode("One 2", "en") == [tokenizer.ids[token] for token in ("[en]", "one", "[SPACE]", "two")]
    assert tokenizer.languages == ["en", "de"]


def test_unknown_characters_are_named_and_can_be_left_out():
    tokenizer = TextTokenizer(BASE)
    assert tokenizer.unknown("one жtwo!", "en") == ["ж"]
    assert tokenizer.encode("¡one (two)!", "en") == tokenizer.encode("one two.", "en")
    assert tokenizer.encode_known("one жtwo", "en") == tokenizer.encode("one two", "en")
    assert tokenizer.encode_known("ж !", "en") == []


def test_an_alphabet_larger_than_the_vocabulary_is_refused():
    with pytest.raises(UserError, match=r"Raise model\.gpt\.text_tokens"):
        learn_tokenizer([("abcdefghijklmnop", "en")], ["en"], size=10)


def test_a_new_language_gets_tokens_after_the_old_embeddings_and_old_ids_stay():
    old = TextTokenizer(BASE)
    new = TextTokenizer(extend_tokenizer(BASE, 60, NEW, max_merges=50))
    added = {token: index for token, index in new.ids.items() if token not in old.ids}
    assert old.ids.items() <= new.ids.items()
    assert sorted(added.values()) == list(range(60, new.size))
    assert new.encode("мир héro", "xx") == [new.ids[token] for token in ("[xx]", "мир", "[SPACE]", "héro")]
    assert extend_tokenizer(BASE, 60, ENGLISH, max_merges=50) == BASE


def test_texts_of_old_languages_in_the_run_keep_their_tokens():
    old = TextTokenizer(BASE)
    kept = [("went tree", "en")]
    alone, mixed = (TextTokenizer(extend_tokenizer(BASE, 60, texts, 50)) for texts in (NEW, NEW + kept))
    assert mixed.encode(*kept[0]) == old.encode(*kept[0]) != alone.encode(*kept[0])


def test_a_real_vocabulary_with_skipped_ids_grows(test_data):
    serialised = (test_data / "xtts/vocab.json").read_bytes()
    old = TextTokenizer(serialised)
    new = TextTokenizer(extend_tokenizer(serialised, old.size, [("γειά σου γειά σου", "el")], 20))
    assert old.ids.items() <= new.ids.items()
    assert new.encode("Hello there.", "en") == old.encode("Hello there.", "en")
    assert new.encode("γειά", "el") == [old.size, new.ids["γειά"]]


def test_embedding_head_and_bias_grow_together_from_related_rows():
    old = TextTokenizer(BASE)
    new = TextTokenizer(extend_tokenizer(BASE, old.size, NEW, 50))
    shapes = {"text_embedding.weight": (4,), "text_head.weight": (4,), "text_head.bias": ()}
    tables = {name: torch.randn(old.size, *shape) for name, shape in shapes.items()}
    for name, grown in grow_embeddings(tables, old, new).items():
        table = tables[name]
        assert len(grown) == new.size
        assert torch.equal(grown[: old.size], table)
        assert torch.equal(grown[new.ids["é"]], table[old.ids["e"]])
        torch.testing.assert_close(grown[new.ids["[xx]"]], (table[old.ids["[en]"]] + table[old.ids["[de]"]]) / 2)
        torch.testing.assert_close(grown[new.ids["wen"]], table[old.pieces("wen")].mean(0))
        assert not torch.equal(grown[new.ids["м"]], grown[new.ids["и"]])
