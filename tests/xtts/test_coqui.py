"""Test reading and writing Coqui's formats. The comparisons with Coqui itself are in tests/peers."""

import json
import os
import shutil
import sys
import types

import pytest
import torch
from huggingface_hub import constants as hub

from dstts.api.family import InitOptions
from dstts.api.registry import family_of
from dstts.errors import UserError
from dstts.families.xtts.bases import BASES
from dstts.families.xtts.text import TextTokenizer
from dstts.files import checksum
from dstts.run.config import resolve_config
from dstts.tools.export import export_run
from dstts.tools.init import write_first_config
from tests.support import coqui, xtts


@pytest.fixture(scope="module")
def weights():
    return coqui.random_weights()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, weights):
    return coqui.write_folder(tmp_path_factory.mktemp("coqui"), weights)


@pytest.fixture
def variant(tmp_path, folder):
    """Copy a model's folder with one file replaced, or removed if the new content is None."""

    def variant(name, content):
        copy = shutil.copytree(folder, tmp_path / "base", copy_function=os.link)
        (copy / name).unlink(missing_ok=True)
        if isinstance(content, bytes):
            (copy / name).write_bytes(content)
        elif content is not None:
            torch.save(content, copy / name)
        return copy

    return variant


def assert_same(ours, theirs):
    torch.testing.assert_close(dict(ours), theirs, rtol=0, atol=0)


def test_sizes_come_from_the_tensors_and_decoding_from_the_config(folder, weights):
    base = BASES.open(str(folder))
    assert_same(base.weights, weights)
    settings = BASES.settings_of(base)
    assert (settings.gpt.width, settings.gpt.heads, settings.decoding.temperature) == (16, 2, 0.6)


def test_old_names_and_aliases_are_understood(variant, weights):
    old = {
        name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): t
        for name, t in coqui.without_codec(weights).items()
    }
    aliases = ("gpt.gpt_inference.final_norm.bias", "gpt.gpt.wte.weight", "gpt.gpt.h.0.attn.bias")
    assert_same(
        BASES.open(str(variant("model.pth", {"model": old | dict.fromkeys(aliases, torch.ones(1))}))).weights, weights
    )


def test_a_trainers_checkpoint_with_pickled_objects_loads_without_their_classes(tmp_path, weights, monkeypatch):
    module = types.ModuleType("TTS_like")
    module.Config = type("Config", (), {"__module__": "TTS_like"})
    config = module.Config()
    arguments = module.Config()
    vars(arguments).update(coqui.CONFIG["model_args"], tokenizer_file=str(tmp_path / "elsewhere.json"))
    config.model_args = arguments
    (tmp_path / "elsewhere.json").write_bytes(coqui.VOCABULARY)
    stored = {name if name.startswith("dvae.") else f"xtts.{name}": tensor for name, tensor in weights.items()}
    stored |= dict.fromkeys(
        ("torch_mel_spectrogram_dvae.mel_stft.mel_scale.fb", "dvae.discrete_loss.accumulator"), torch.ones(1)
    )
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "TTS_like", module)
        torch.save({"model": stored, "config": config, "optimizer": {"state": {}}}, tmp_path / "best_model.pth")

    for location in (tmp_path, tmp_path / "best_model.pth"):
        assert_same(BASES.open(str(location)).weights, weights)


@pytest.mark.parametrize("config", [b'{"model" : "XTTS"}', None])
def test_the_family_is_told_by_the_config_or_else_by_the_tensors(variant, config):
    copy = variant("config.json", config)
    assert family_of(str(copy / "config.json" if config else copy)) == "xtts"


def test_a_file_cannot_run_code(tmp_path, variant, weights):
    class Trap:
        def __reduce__(self):
            return shutil.copyfile, (__file__, str(tmp_path / "sprung"))

    BASES.open(str(variant("model.pth", {"model": coqui.without_codec(weights), "extra": Trap()})))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpt.gpt.h.0.ln_1.bias": None}, r"it lacks gpt\.gpt\.h\.0\.ln_1\.bias"),
        ({"gpt.text_embedding.weight": None}, r"lacks the matrix gpt\.text_embedding\.weight"),
        ({"gpt.mel_head.bias": torch.ones(3)}, r"wrong shape for gpt\.mel_head\.bias \(\[3\], not \[1026\]\)"),
        ({"diffusion.weight": torch.ones(3)}, r"the unexpected diffusion\.weight"),
        ({"mel_stats": None}, "needs the tensor mel_stats"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(variant, weights, change, message):
    changed = {name: tensor for name, tensor in (coqui.without_codec(weights) | change).items() if tensor is not None}
    with pytest.raises(UserError, match=message):
        BASES.open(str(variant("model.pth", {"model": changed})))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("dvae.pth", None, r"has no dvae\.pth.*https://huggingface\.co/coqui/XTTS-v2/resolve/main/dvae\.pth"),
        ("config.json", None, r"needs the config\.json"),
        ("vocab.json", b"{}", "vocabulary is damaged"),
        ("model.pth", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.pth", [1, 2], "does not hold a model's tensors"),
    ],
)
def test_a_missing_or_broken_file_is_named(variant, name, content, message):
    with pytest.raises(UserError, match=message):
        BASES.open(str(variant(name, content)))


def test_a_hub_id_is_taken_from_the_hubs_cache(tmp_path, folder, weights, monkeypatch):
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    shutil.copytree(folder, tmp_path / "models--some--voice/snapshots" / ("0" * 40), copy_function=os.link)
    (tmp_path / "models--some--voice/refs").mkdir()
    (tmp_path / "models--some--voice/refs/main").write_text("0" * 40)

    assert_same(BASES.open("some/voice").weights, weights)
    with pytest.raises(UserError, match="'some/other' is neither a path here nor a model that the Hub serves"):
        BASES.open("some/other")


def fine_tune(tmp_path, dataset, base, **keys):
    phases = [{"name": "pretrain", "steps": 1, "lr": 0}]
    path = xtts.write_config(tmp_path, dataset, phases=phases, batch={"clips": 1}, **keys)
    return xtts.train(path, f"model={{base: {base}, training: {{reference_seconds: [1, 1]}}}}")


@pytest.mark.parametrize("v1", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_import_then_export_returns_every_tensor_and_leaves_the_base_alone(tmp_path, dataset, v1):
    weights = coqui.random_weights(v1)
    base = coqui.write_folder(tmp_path / "base", weights)
    before = {path.name: checksum(path) for path in base.iterdir()}
    fine_tune(tmp_path, dataset, base)
    export_run(tmp_path / "run", tmp_path / "out", format="coqui")

    assert_same(coqui.read_folder(tmp_path / "out"), weights)
    assert_same(BASES.open(str(tmp_path / "out")).weights, weights)
    assert torch.load(tmp_path / "out/speakers_xtts.pth").keys() == {"ann", "bo", "solo"}
    with pytest.raises(UserError, match="never writes to"):
        export_run(tmp_path / "run", base / "inside", format="coqui")
    assert {path.name: checksum(path) for path in base.iterdir()} == before


def test_a_new_language_can_be_exported_under_a_tag_that_coqui_knows(tmp_path, dataset, folder):
    assert "does not know the language sw" in fine_tune(tmp_path, dataset, folder, data={"language": "sw"}).output
    with pytest.warns(UserWarning, match="--language-as sw=cs"):
        export_run(tmp_path / "run", tmp_path / "out", format="coqui")
    plain = TextTokenizer((tmp_path / "out/vocab.json").read_bytes())
    export_run(tmp_path / "run", tmp_path / "out", format="coqui", language_as={"sw": "de"})
    renamed = TextTokenizer((tmp_path / "out/vocab.json").read_bytes())

    assert renamed.encode("red", "de") == plain.encode("red", "sw")
    assert json.loads((tmp_path / "out/config.json").read_text())["languages"] == ["en", "de", "cs"]


def test_a_size_that_coqui_cannot_load_is_refused(tmp_path, trained_run):
    with pytest.raises(UserError, match=r"its model\.mel\.sample_rate is 16000, and Coqui's is always 22050"):
        export_run(trained_run, tmp_path / "out", format="coqui")


@pytest.mark.parametrize("everything", [False, True])
def test_init_writes_a_short_config_that_resolves(tmp_path, dataset, folder, everything):
    options = InitOptions(str(folder), [dataset], "no", tmp_path / "run")
    write_first_config("xtts", options, tmp_path / "run.yaml", all_phases=everything, lora=everything)
    text = (tmp_path / "run.yaml").read_text()
    config = resolve_config(tmp_path / "run.yaml")

    assert len(text.splitlines()) < 25
    assert "non-commercial" in text
    assert (len(config.phases), bool(config.model["lora"])) == (3 if everything else 1, everything)
    assert (config.phases[0].freeze, config.data.language) == (("vocoder", "aligner"), "no")
    assert all(phase.epochs for phase in config.phases)
    with pytest.raises(UserError, match="already exists"):
        write_first_config("xtts", options, tmp_path / "run.yaml")


@pytest.mark.parametrize("phases", ["[{name: joint}]", "[{name: slm_adversarial}]"])
def test_new_discriminators_learn_alone_before_they_reach_pretrained_weights(tmp_path, dataset, folder, phases):
    config = resolve_config(xtts.write_config(tmp_path, dataset), [f"model={{base: {folder}}}", f"phases={phases}"])
    losses = config.phases[0].losses
    assert all(losses[name].start > 0 for name in ("adversarial", "features", "slm_adversarial") if name in losses)
    assert losses["discriminator"].start == 0


def test_a_trainers_folder_gives_its_newest_checkpoint(tmp_path, folder):
    copy = shutil.copytree(folder, tmp_path / "run", copy_function=os.link)
    (copy / "model.pth").rename(copy / "checkpoint_1000.pth")
    (copy / "checkpoint_900.pth").touch()
    assert BASES.open(str(copy)).source.name == "checkpoint_1000.pth"
