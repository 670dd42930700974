"""Test reading upstream StyleTTS2's checkpoints, and its ASR, JDC and PL-BERT files."""

import math

import pytest
import torch

from dstts.api.testing import recipe_of
from dstts.errors import UserError
from dstts.families.styletts2.bases import BASES, pretrained_weights
from dstts.families.styletts2.config import ARCHITECTURE
from dstts.families.styletts2.convert.names import to_dstts_names, to_upstream_names
from dstts.families.styletts2.networks import STORED
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import newest_checkpoint
from tests.support import styletts2, upstream
from tests.support.seeded_networks import NETWORKS, build, narrow, seeded, under_key
from tests.support.xtts import train

BERT = {"bert": {"layers": 2, "heads": 2}}  # These cannot be inferred from the tensors.


def assert_loads(settings, names):
    for name in names:
        module = build(name, settings)
        module.load_state_dict(pretrained_weights(settings, name, module))
        torch.testing.assert_close(module.state_dict(), seeded(name, upstream.SETTINGS).state_dict(), rtol=0, atol=0)


def config_of(folder, dataset, base, **keys):
    model = {"preset": None, "base": str(base), "discriminators": {"period_channels": [4], "fft_channels": 2}} | BERT
    return styletts2.write_config(folder, dataset, model=model, **{"phases": None} | keys)


@pytest.mark.parametrize("prefix", ["", "module.", "module._orig_mod."])
def test_a_checkpoint_gives_every_size_and_tensor(tmp_path, prefix):
    settings = BASES.settings({"base": str(upstream.write_checkpoint(tmp_path / "a.pth", prefix))} | BERT)
    assert settings.model_dump(include=set(ARCHITECTURE)) == upstream.SETTINGS.model_dump(include=set(ARCHITECTURE))
    assert (settings.noise.sigma_data, settings.training.fine_tune) == (upstream.SIGMA_DATA, True)
    assert_loads(settings, NETWORKS)


@pytest.mark.parametrize("period_channels", [[4], [4, 8, 8, 8]])
def test_every_tensor_gets_its_own_name_back_from_the_originals(period_channels):
    settings = narrow(discriminators={"period_channels": period_channels})
    with torch.device("meta"):
        modules = {name: build(name, settings) for name in STORED} | {"slm": build("slm", settings).head}
    ours = {name: tensor for key, module in modules.items() for name, tensor in under_key(key, module).items()}
    theirs = to_upstream_names(ours)
    assert f"mpd.discriminators.4.convs.{len(period_channels)}.weight_g" in theirs
    assert list(to_dstts_names(theirs)) == list(ours)


def test_the_three_helper_files_load(helpers):
    files = {"aligner": helpers["ASR_path"], "pitch": helpers["F0_path"], "bert": helpers["PLBERT_dir"]}
    settings = BASES.settings({"preset": "libritts", "pretrained": files})
    assert_loads(settings, ["text_aligner", "pitch_extractor", "bert"])
    with pytest.raises(UserError, match=r"pretrained.aligner: .*bst.t7 is not the file .* under `model`"):
        BASES.settings({"preset": "libritts", "pretrained": {"aligner": helpers["F0_path"]}})


def test_the_pitch_comes_from_yin_unless_there_are_jdc_weights(tmp_path, helpers):
    preset = {"preset": "libritts"}
    assert BASES.settings(preset).pitch == "yin"
    assert BASES.settings(preset | {"pretrained": {"pitch": helpers["F0_path"]}}).pitch == "jdc"
    assert BASES.settings({"base": str(upstream.write_checkpoint(tmp_path / "a.pth"))} | BERT).pitch == "jdc"
    earlier = BASES.settings(preset | {"pitch": "jdc"}).model_dump(mode="json")
    assert BASES.settings(preset, resumed=earlier).pitch == "jdc"


def test_a_folder_gives_its_last_checkpoint_and_a_nan_sigma_data_is_left_out(tmp_path):
    for name in ("first_stage.pth", "epoch_2nd_00009.pth"):
        (tmp_path / name).write_text("unread")
    upstream.write_checkpoint(tmp_path / "epoch_2nd_00010.pth", sigma_data=math.nan)
    assert BASES.settings({"base": str(tmp_path)} | BERT).noise.sigma_data == 0.2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda net: net["predictor"].pop("module.F0_proj.bias"), "'predictor' in .* lacks F0_proj.bias"),
        (lambda net: net["decoder"].update(extra=torch.ones(1)), "'decoder' in .* unexpected extra"),
        (lambda net: net["bert_encoder"].update({"module.bias": torch.ones(3)}), r"wrong shape for bias \(\[3\]"),
        (lambda net: net["bert_encoder"]["module.bias"].fill_(math.nan), "not finite"),
        (lambda net: net["diffusion"].update({"module.unet.to_out.1.bias": torch.ones(16)}), "two different denoisers"),
        (lambda net: net["wd"].update(extra=torch.ones(1)), "unexpected wd.extra"),
        (lambda net: net.update(vocoder={}), "networks that StyleTTS2 lacks: vocoder"),
        (lambda net: net.pop("decoder"), "not a StyleTTS2 checkpoint"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_before_training(tmp_path, dataset, damage, message):
    path = upstream.write_checkpoint(tmp_path / "base/a.pth")
    damage((content := torch.load(path))["net"])
    torch.save(content, path)
    with pytest.raises(UserError, match=message):
        recipe_of(config_of(tmp_path, dataset, path, phases=[{"name": "stage2", "losses": {"slm_features": 0}}]))


def test_a_first_stage_gives_only_its_own_networks(tmp_path, dataset):
    path = config_of(tmp_path, dataset, upstream.write_checkpoint(tmp_path / "base/first_stage.pth"))
    config, recipe, _ = recipe_of(path, "model.adversarial.shortest_text=5")
    loaded = {name for name, each in recipe.components.items() if each.pretrained} - {"slm"}
    assert loaded == {"text_encoder", "style_encoder", "decoder", "text_aligner", "pitch_extractor"}
    assert not config.model["training"]["fine_tune"]


def test_a_first_stage_is_taken_from_a_checkpoint_whose_second_has_diverged(tmp_path, dataset):
    path = upstream.write_checkpoint(tmp_path / "base/a.pth")
    content = torch.load(path)
    content["net"]["predictor"]["module.F0_proj.bias"].fill_(math.nan)
    torch.save(content, path)
    recipe = recipe_of(config_of(tmp_path, dataset, path), "model.base_stage=first", "model.adversarial.texts=null")[1]
    assert recipe.components["decoder"].pretrained and not recipe.components["predictor"].pretrained


def test_a_run_starts_from_the_bases_weights_and_goes_on_without_it(tmp_path, dataset):
    base = upstream.write_checkpoint(tmp_path / "base/a.pth")
    path = config_of(tmp_path, dataset, base, phases=[{"name": "stage2", "steps": 1, "lr": 0}])
    train(path)
    stored = newest_checkpoint(tmp_path / "run")
    before = resolve_config(path).model
    for name in NETWORKS:
        torch.testing.assert_close(stored.weights(name), seeded(name, upstream.SETTINGS).state_dict(), rtol=0, atol=0)
    base.unlink()
    assert resolve_config(path).model == before
    assert "resuming" in train(path, "phases.0.steps=2").output
