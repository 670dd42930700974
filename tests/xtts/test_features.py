"""Test what XTTS stores in the feature cache, and which changes invalidate it."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dstts.api.plain_loop import plain_loop, uncached_feature
from dstts.api.testing import assert_matches_plain_loop, recipe_of
from dstts.data import cache
from dstts.data.cache import text_key
from dstts.data.clips import ClipIndex
from dstts.families.xtts.data import text_check
from dstts.families.xtts.text import TextTokenizer, learn_tokenizer
from dstts.run import data
from dstts.run.config import resolve_config
from dstts.trainer.sampler import draw
from tests.support import xtts

VOCABULARY = learn_tokenizer([("red green red green", "en")], ["en"], 30)


def test_a_speaker_encoder_that_is_frozen_in_one_phase_is_cached_again_and_matches_the_plain_loop(tmp_path, dataset):
    phases = [xtts.steady("pretrain", steps=1, freeze=freeze) for freeze in (["speaker_encoder"], [])] * 2
    path = xtts.write_config(tmp_path, dataset, **xtts.COMPARABLE | {"phases": phases})
    xtts.train(path, ranks=2)
    expected = plain_loop(*recipe_of(path))
    assert_matches_plain_loop(tmp_path / "run", expected, loss_tolerance=1e-4, update_tolerance=5e-3)
    kinds = sorted(path.parent.name.split("-")[0] for path in (tmp_path / "run/cache").glob("*/*.safetensors"))
    assert [kinds.count(kind) for kind in ("tokens", "codes", "speakers")] == [1, 1, 2]


@pytest.mark.parametrize(
    ("base", "keys", "cached", "built"),
    [
        (False, {}, False, True),
        (False, {"freeze": ["speaker_encoder"]}, True, False),
        (False, {"freeze": ["speaker_encoder.fc"]}, False, True),
        (False, {"freeze": ["vocoder"]}, False, False),
        (True, {"freeze": []}, True, False),
        (True, {"freeze": [], "unfreeze": ["speaker_encoder"]}, False, True),
    ],
)
def test_speaker_vectors_are_cached_in_place_of_a_frozen_encoder(
    tmp_path, dataset, exported, base, keys, cached, built
):
    model = {"preset": None, "base": str(exported)} if base else {}
    phases = [{"name": "pretrain", "steps": 1} | keys]
    (phase,) = recipe_of(xtts.write_config(tmp_path, dataset, model=model, phases=phases))[1].phases
    assert ("speakers" in phase.features) == cached
    assert any("speaker_encoder" in update.trains + update.reads for update in phase.updates) == built


@torch.no_grad()
def test_a_clip_in_a_padded_batch_gets_the_codes_that_it_gets_alone(tmp_path, dataset):
    recipe = recipe_of(xtts.write_config(tmp_path, dataset, phases=[xtts.steady("pretrain")]))[1]
    feature = recipe.phases[0].features["codes"]
    codec = recipe.components["codec"].build()
    latents = []  # These are more sensitive than the codes of a random codec.
    codec.encoder.register_forward_hook(lambda layer, inputs, output: latents.extend(output))
    mels = [feature.load(clip) for clip in range(4)]
    lengths = [mel.shape[1] for mel in mels]
    alone = [feature.compute(codec, mel).tolist() for mel in mels]
    batch = torch.stack([torch.nn.functional.pad(mel, (0, max(lengths) + 8 - mel.shape[1])) for mel in mels])
    assert [codes.tolist() for codes in feature.compute_padded(codec, batch, lengths)] == alone
    for expected, padded in zip(latents[:4], latents[4:], strict=True):
        torch.testing.assert_close(padded[:, : expected.shape[1]], expected)


def test_a_clip_gets_the_embedding_of_another_clip_of_its_speaker(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset, phases=[xtts.steady("pretrain", freeze=["speaker_encoder"])])
    config, recipe, _ = recipe_of(path)
    (phase,) = recipe.phases
    clips = data.read_data(config, None)[1].clips
    modules = {"codec": recipe.components["codec"].build()}
    features = {name: uncached_feature(feature, modules) for name, feature in phase.features.items()}
    draws, shared = draw(range(len(clips)), seed=0, step=1)
    batch = phase.plan(draws, shared, features | {"speakers": torch.tensor}).load(draws)
    for clip, reference in enumerate(batch.crops.speakers.tolist()):
        assert clips[reference].speaker == clips[clip].speaker
        assert (reference == clip) == (clips[clip].speaker == "solo")


def test_siblings_are_the_training_clips_of_one_speaker_in_one_dataset(tmp_path, dataset):
    clip = data.read_data(resolve_config(xtts.write_config(tmp_path, dataset), []), None)[1].clips[0]
    rows = [("a", "ann"), ("b", "ann"), ("a", "bo"), ("a", "ann"), ("a", "ann"), ("a", "new")]
    index = ClipIndex([replace(clip, source=Path(source), speaker=name) for source, name in rows], training_clips=4)
    assert [index.siblings(clip).tolist() for clip in range(6)] == [[0, 3], [1], [2], [0, 3], [0, 3], []]


def test_a_corrected_text_gets_new_tokens_and_keeps_its_codes(tmp_path, dataset):
    copy = shutil.copytree(dataset, tmp_path / "data")

    def train(run):
        keys = {"phases": [{"name": "pretrain", "steps": 1}], "data": {"cache": str(tmp_path / "cache")}}
        # Without merges, the vocabulary does not depend on how often a word comes.
        return xtts.train(xtts.write_config(tmp_path / run, copy, model={"gpt": {"text_tokens": 15}}, **keys)).output

    assert "caching codes 10/10" in train("first")
    lines = (copy / "metadata.csv").read_text().splitlines()
    lines[1] = lines[1].replace("|", "|red red red ", 1)
    (copy / "metadata.csv").write_text("\n".join(lines))
    assert [line.split(",")[0] for line in train("second").splitlines() if "caching" in line] == ["caching tokens 1/1"]


def test_tokens_are_keyed_by_text_language_vocabulary_and_the_versions_of_code_and_libraries(monkeypatch):
    assert len({text_key("red", "en"), text_key("red", "de"), text_key("Red", "en")}) == 3
    other = learn_tokenizer([("blue", "en")], ["en"], 30)
    versions = {TextTokenizer(each).version for each in (VOCABULARY, VOCABULARY, other)}
    assert len(versions) == 2
    for name, value in (
        ("dstts.families.xtts.text.TOKENS_VERSION", 0),
        ("dstts.families.xtts.text._installed_version", lambda library: "0.1"),
        ("dstts.api.text.version", lambda: "another"),
    ):
        monkeypatch.setattr(name, value)
        versions.add(TextTokenizer(VOCABULARY).version)
    assert len(versions) == 5


def test_codes_and_speaker_vectors_are_keyed_by_their_version_and_settings(tmp_path, dataset, monkeypatch):
    path = xtts.write_config(tmp_path, dataset, phases=[{"name": "pretrain", "freeze": ["speaker_encoder"]}])

    def keys(*overrides):
        (phase,) = recipe_of(path, *overrides)[1].phases
        return {phase.features[name].settings for name in ("codes", "speakers")}

    first = keys()
    assert keys("model.dropout=0") == first
    assert len(keys("model.mel.f_max=7000") - first) == 1
    assert keys("model.training.lowest_peak=0").isdisjoint(first)
    monkeypatch.setattr("dstts.families.xtts.recipe.FEATURES_VERSION", 0)
    assert keys().isdisjoint(first)


TEXTS = {
    ("red green", "en"): "",
    ("green green green", "en"): "",  # It has more characters than the model has room for, but fewer tokens.
    ("r r r r", "en"): "its text has 7 tokens, and the model takes 1 to 6.",
    ("grgrgrg", "en"): "its text has 7 tokens, and the model takes 1 to 6.",
    ('""', "en"): "its text has 0 tokens, and the model takes 1 to 6.",
    ("rød", "en"): "the model has no token for 'ø'.",
    ("red", "de"): "the model has no tag for its language, de.",
    ("red", "en"): "",
}


def check_of(tmp_path, dataset, max_tokens=7, **keys):
    config = resolve_config(xtts.write_config(tmp_path, dataset, **keys), [])
    return text_check(config, TextTokenizer(VOCABULARY), max_tokens)


def test_a_restart_gives_the_same_rejections_without_normalising_again(tmp_path, dataset, monkeypatch):
    normalised = []
    lacks = TextTokenizer.lacks
    monkeypatch.setattr(cache, "TEXTS_PER_FILE", 4)
    monkeypatch.setattr(TextTokenizer, "lacks", lambda self, text: normalised.append(text) or lacks(self, text))
    for expected in (7, 0):
        check = check_of(tmp_path, dataset)
        assert {text: check(*text) for text in TEXTS} == TEXTS
        assert len(normalised) == expected
        normalised.clear()
    assert check_of(tmp_path, dataset, max_tokens=8)("r r r r", "en") == ""
    monkeypatch.setattr("dstts.families.xtts.data.TEXT_CHECK_VERSION", 0)
    normalised.clear()
    assert (check_of(tmp_path, dataset)("red green", "en"), normalised) == ("", ["red green"])


def test_texts_are_checked_also_where_the_cache_cannot_be_written(tmp_path, dataset, monkeypatch):
    monkeypatch.setattr(cache, "TEXTS_PER_FILE", 2)
    check = check_of(tmp_path, dataset, data={"cache": str(tmp_path / "run.yaml/cache")})
    with pytest.warns(UserWarning, match="cannot write to") as caught:
        assert {text: check(*text) for text in TEXTS} == TEXTS
    assert len(caught) == 1
