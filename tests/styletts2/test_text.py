"""Test StyleTTS2's phonemes, tokens and out-of-distribution texts."""

import pytest

from dstts.api.testing import recipe_of
from dstts.errors import UserError
from dstts.families.styletts2 import batches, text
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.data import PackedTexts, pack_texts
from dstts.nn.styletts import symbols
from dstts.run import data
from dstts.run.config import resolve_config
from tests.support import styletts2

SETTINGS = Settings(adversarial={"shortest_text": 6})


def test_the_tokens_are_those_of_the_published_weights():
    assert len(text.SYMBOLS) == 178
    assert text.tokens_of("ðɪs ˈA'ᵻ .") == [0, 81, 102, 61, 16, 156, 17, 176, 177, 16, 4, 0]


def test_plain_text_becomes_phonemes_as_in_the_originals_lists():
    assert text.phonemize("In being comparatively modern.", "en") == "ɪn bˌiːɪŋ kəmpˈæɹətˌɪvli mˈɑːdɚn ."
    assert text.phonemize("Well, (no) 3.5!", "en") == "wˈɛl , nˈoʊ θɹˈiː pˈɔɪnt fˈaɪv !"


def test_espeaks_language_tags_are_never_spoken():
    assert "(" not in text.phonemize("le weekend à Washington", "fr")
    assert text.tokens_of("lə (en)wˈiːk(fr) a") == text.tokens_of("lə wˈiːk a")


@pytest.mark.parametrize(
    ("mode", "given", "phonemized"),
    [("auto", "red", True), ("auto", "ɹˈɛd", False), ("plain", "red", True), ("phonemes", "red", False)],
)
def test_the_mode_says_what_a_transcript_is(mode, given, phonemized):
    assert text.Tokenizer(mode).phonemes(given, "en") == ("ɹˈɛd" if phonemized else given)


def test_the_cache_keys_follow_the_versions_and_the_settings(tmp_path, dataset, monkeypatch):
    def keys(*overrides):
        features = recipe_of(styletts2.write_config(tmp_path, dataset), *overrides)[1].phases[0].features
        return {name: feature.settings for name, feature in features.items()}

    def changed(*overrides):
        return {name for name, key in keys(*overrides).items() if key != before[name]}

    before = keys()
    assert changed("model.dropout=0") == set()
    assert changed("model.text=plain") == {"tokens"}
    assert changed("model.mel.silence=0") == changed("model.pitch=jdc") == {"pitch"}
    monkeypatch.setattr(symbols, "VERSION", symbols.VERSION + 1)
    assert changed() == {"tokens"}
    monkeypatch.setattr(batches, "PITCH_VERSION", batches.PITCH_VERSION + 1)
    assert changed() == {"tokens", "pitch"}


def test_clips_that_the_model_cannot_read_are_left_out_with_the_reason(tmp_path, dataset):
    texts = ["ɹˈɛd", "ɹˈɛd " * 20, "ɹˈɛd " * 110, "ɹˈɛд", "...", *["red"] * 5]
    (tmp_path / "list.txt").write_text("\n".join(f"{dataset}/wavs/{n}.wav|{each}|0" for n, each in enumerate(texts)))
    path = styletts2.write_config(tmp_path, tmp_path / "list.txt", data={"max_rejected": 0.5})
    reasons = [row.reason for row in data.read_data(resolve_config(path), None)[1].rejected]
    for reason, expected in zip(reasons, ["room for", "at most 510", "no token for 'д'", "nothing to"], strict=True):
        assert expected in reason


def test_outside_texts_come_in_both_of_the_originals_layouts(tmp_path):
    lines = ["ɹˈɛd blˈuː|anything", "a/b.wav|ɡɹˈiːn ɡɹˈeɪ|12", "nˈoʊ|0", "plain words here|0", "ɹˈɛd " * 110]
    (tmp_path / "ood.txt").write_text("\n".join(lines))
    packed, notes = pack_texts(tmp_path / "ood.txt", SETTINGS, "en")
    assert list(PackedTexts(packed)) == [text.tokens_of("ɹˈɛd blˈuː"), text.tokens_of("ɡɹˈiːn ɡɹˈeɪ")]
    assert "2 line(s)" in notes[0] and "first line 4" in notes[0]


def test_outside_texts_that_are_all_too_short_are_an_error_and_no_endless_loop(tmp_path):
    (tmp_path / "ood.txt").write_text("nˈoʊ|0\n")
    with pytest.raises(UserError, match=r"no usable .* data_params.min_length"):
        pack_texts(tmp_path / "ood.txt", SETTINGS, "en")
