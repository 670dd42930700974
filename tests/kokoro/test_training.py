"""Test that Kokoro trains like a plain PyTorch loop on any hardware, and which weights each phase changes."""

import shutil

import pytest
import torch

import dstts
from dstts.api.plain_loop import initial_module, uncached_feature
from dstts.api.spec import Loss, derive_seed
from dstts.api.testing import assert_matches_plain_loop, recipe_of, releasing_zero3
from dstts.families.kokoro import alignment, data, text
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.networks import BUILDERS
from dstts.nn.styletts import symbols
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.tensors import submodule_tensors
from dstts.tools.export import export_run
from dstts.tools.plan import Hardware, make_plan
from dstts.trainer.sampler import draw
from tests.support import kokoro
from tests.support.fake_gpu import terms_on_fake_gpu
from tests.support.rounding import plain_loop_without_kinks, train_without_kinks
from tests.support.styletts2 import steady
from tests.support.xtts import train

AT_ONCE = {"start": 0, "warmup": 0}
GAN = {"adversarial": AT_ONCE, "features": AT_ONCE}


@pytest.fixture(scope="module")
def comparable(base):
    """Return a config in which every network trains, and the last phase has fewer clips in a step than three ranks."""
    rates = {"lr": {"*": 1e-4, "decoder": 1e-5}, "freeze": []}
    return {
        "model": {"base": str(base), "dropout": 0.2},
        # Adam turns a gradient that is only rounding into a full step, unless its epsilon is well above that.
        "optimizers": {name: {"eps": 1e-2} for name in kokoro.COMPONENTS},
        "phases": [
            steady("voice", steps=1, lr=1e-2),
            steady("tune", **rates),
            steady("waveform", steps=1, losses=GAN, batch={"clips": 3}, **rates),
            steady("slm_adversarial", losses={"slm_adversarial": AT_ONCE}, batch={"clips": 2}, **rates),
        ],
    }


@pytest.fixture(scope="module")
def expected(tmp_path_factory, dataset, comparable):
    return plain_loop_without_kinks(kokoro.write_config(tmp_path_factory.mktemp("plain"), dataset, **comparable))


@pytest.mark.parametrize(
    ("ranks", "stage", "micro_seconds"),
    [(3, 3, 0.01), pytest.param(1, 2, 60, marks=pytest.mark.slow)],
)
def test_every_phase_matches_the_plain_loop(tmp_path, dataset, comparable, expected, ranks, stage, micro_seconds):
    deepspeed = releasing_zero3(tmp_path) if stage == 3 else "zero2"
    path = kokoro.write_config(tmp_path, dataset, **comparable, deepspeed=deepspeed)
    train_without_kinks(path, f"batch.micro_seconds={micro_seconds}", ranks=ranks)
    assert_matches_plain_loop(tmp_path / "run", expected, loss_tolerance=1e-4, update_tolerance=5e-3)


@pytest.mark.slow
def test_a_run_goes_on_on_other_ranks_without_its_base_and_its_cache(tmp_path, dataset, base, comparable, expected):
    keys = comparable | {"model": comparable["model"] | {"base": str(shutil.copytree(base, tmp_path / "base"))}}
    train_without_kinks(
        kokoro.write_config(tmp_path, dataset, **keys | {"phases": keys["phases"][:2]}), "phases.1.steps=1"
    )
    shutil.rmtree(tmp_path / "base")
    shutil.rmtree(tmp_path / "run/cache")
    path = kokoro.write_config(tmp_path, dataset, **keys)
    assert "resuming" in train_without_kinks(path, "activation_checkpointing=true", ranks=2).output
    assert_matches_plain_loop(tmp_path / "run", expected, loss_tolerance=1e-4, update_tolerance=5e-3)


def test_voice_trains_only_styles_and_a_new_discriminator_reaches_no_weights_at_first(tmp_path, dataset, base):
    def run(name, **losses):
        phases = [{"name": "voice", "steps": 2}, {"name": "slm_adversarial", "steps": 2, "losses": losses}]
        train(kokoro.write_config(tmp_path / name, dataset, model={"base": str(base)}, phases=phases))
        return [Checkpoint.open(tmp_path / name / f"run/step-{step}") for step in (2, 4)]

    (voiced, warming) = run("default")
    (_, without) = run("off", adversarial=0, features=0, slm_adversarial=0)
    published = BASES.open(str(base))
    for name in BUILDERS:
        torch.testing.assert_close(voiced.weights(name), submodule_tensors(name, published.weights), rtol=0, atol=0)
        torch.testing.assert_close(warming.weights(name), without.weights(name), rtol=0, atol=0)
    changed = {name for name in BUILDERS if warming.manifest.components[name].optimizer}
    assert changed == {"predictor", "decoder"}
    assert set(warming.manifest.components["discriminators"].optimizer_steps.values()) == {2}
    assert len(voiced.weights("styles")["weight"].unique(dim=0)) == 3


def test_no_phase_leaves_a_tensor_on_the_cpu_or_has_a_loss_that_a_config_cannot_set(tmp_path, dataset, base):
    config, recipe, _ = recipe_of(kokoro.write_config(tmp_path, dataset, model={"base": str(base)}))
    aligner = initial_module(recipe.components["aligner"]).eval()
    for settings, phase in zip(config.phases, recipe.phases, strict=True):
        features = {name: uncached_feature(feature, {"aligner": aligner}) for name, feature in phase.features.items()}
        draws, shared = draw([0, 1], 0, 1)
        terms = terms_on_fake_gpu(recipe, phase, phase.plan(draws, shared, features).load(draws))
        assert {term.total.device.type for term in terms.values()} == {"cuda"}
        assert {name for name, term in terms.items() if isinstance(term, Loss)} == set(settings.losses)


def test_the_cache_key_follows_the_versions_and_the_settings(tmp_path, dataset, monkeypatch):
    def key(*overrides):
        features = recipe_of(kokoro.write_config(tmp_path, dataset), *overrides)[1].phases[0].features
        (shared,) = {feature.settings for feature in features.values()}
        return shared

    keys = [key(), key("model.mel.window=600")]
    assert key("model.dropout=0.1") == keys[0]
    for module, name in ((data, "TARGETS_VERSION"), (alignment, "VERSION"), (text, "VERSION"), (symbols, "VERSION")):
        monkeypatch.setattr(module, name, getattr(module, name) + 1)
        keys.append(key())
    assert len(set(keys)) == len(keys)


def test_the_tiny_preset_is_planned_trained_in_16_bits_and_exported(tmp_path, dataset):
    header, *rows = (dataset / "metadata.csv").read_text().replace("wavs/", f"{dataset}/wavs/").splitlines()
    rows = [f"{row}|{'de' if row.endswith('|bo') else 'en'}" for row in rows]
    (tmp_path / "list.csv").write_text("\n".join([f"{header}|language", *rows]))
    path = kokoro.write_config(tmp_path, tmp_path / "list.csv", precision="bf16", phases=[{"name": "tune", "steps": 1}])
    assert make_plan(path, [], Hardware(2, 24, tflops=100, bandwidth=12, on_gpu=True)).phases[0].compute_seconds > 0
    config, recipe, _ = recipe_of(path)
    assert "skipped" not in train(path).output
    for name in ("styles", *BUILDERS):
        torch.manual_seed(derive_seed(config.seed, "init", name))
        initial = initial_module(recipe.components[name]).named_parameters()
        trained = Checkpoint.open(tmp_path / "run/step-1").weights(name)
        largest_change = max((trained[key] - tensor).abs().max() for key, tensor in initial)
        assert 0 < largest_change < 0.02, name  # One step of Adam moves a weight by at most the learning rate.
    export_run(tmp_path / "run", tmp_path / "voice")
    model = dstts.load(tmp_path / "voice")
    assert [(voice, model.language_of(voice)) for voice in model.voices] == [
        ("ann", "en"),
        ("bo", "de"),
        ("solo", "en"),
    ]


def test_a_renamed_speaker_keeps_their_style_and_the_old_name_is_gone(tmp_path, dataset, base):
    def styles_after(steps, renames):
        rows = (dataset / "metadata.csv").read_text().replace("wavs/", f"{dataset}/wavs/")
        for old, new in renames.items():
            rows = rows.replace(f"|{old}\n", f"|{new}\n")
        (tmp_path / "list.csv").write_text(rows)
        phases = [{"name": "voice", "steps": 3}, {"name": "voice", "steps": 1, "lr": 1e-6}][:steps]
        train(kokoro.write_config(tmp_path, tmp_path / "list.csv", model={"base": str(base)}, phases=phases))
        export_run(tmp_path / "run", tmp_path / "voice")
        return {
            name: voice[-1].clone()
            for name, voice in KokoroModel.of(BASES.open(str(tmp_path / "voice"))).voices.items()
        }

    before = styles_after(1, {})
    after = styles_after(2, {"ann": "Anna", "bo": "Bob", "solo": "Bob"})
    assert list(before) == ["ann", "bo", "solo"]
    assert list(after) == ["Anna", "Bob"]
    torch.testing.assert_close([after["Anna"], after["Bob"]], [before["ann"], before["bo"]], rtol=0, atol=1e-4)
