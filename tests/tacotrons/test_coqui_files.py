"""Test reading and writing Coqui's Tacotron2 files without Coqui. tests/peers compares with the real package."""

import json
import pickle

import numpy as np
import pytest
import torch

import dstts
from dstts.api.family import InitOptions
from dstts.api.registry import family_of
from dstts.errors import UserError
from dstts.families.tacotron.batches import Batch, Example
from dstts.families.tacotron2.convert import BASES, read_statistics, statistics_file
from dstts.run.config import resolve_config
from dstts.tools.export import export_run
from dstts.tools.init import write_first_config
from tests.support import seeded

RECIPE = {
    "model": "tacotron2",
    "audio": {"trim_db": 60, "signal_norm": False, "mel_fmax": 8000, "spec_gain": 1, "log_func": "np.log"},
    "r": 6,
    "gradual_training": [[0, 6, 4], [10, 4, 2], [30, 2, 1]],
    "epochs": 11,
    "double_decoder_consistency": True,
    "text_cleaner": "phoneme_cleaners",
    "use_phonemes": True,
    "phonemizer": "gruut",
    "phoneme_language": "en-us",
    "max_audio_len": float("inf"),
    "test_sentences": ["Be brief: no.", ["With a speaker.", "ann"]],
}


def converted(folder, dataset, base, family=None):
    write_first_config(family, InitOptions(base and str(base), [dataset], "en", folder / "run"), folder / "run.yaml")
    return resolve_config(folder / "run.yaml")


def written(folder, tree):
    (folder / "config.json").write_text(json.dumps(tree, indent=1).replace('"r": 6,', '"r": 6, // a comment'))
    return folder / "config.json"


def test_init_converts_the_recipe(tmp_path, dataset):
    changes = {"lr": 1e-3, "ga_alpha": 0, "stopnet_pos_weight": 15, "loss_masking": False}
    config = converted(tmp_path, dataset, written(tmp_path, RECIPE | changes))
    assert [(each.reduction, each.steps, each.batch.clips) for each in config.phases] == [
        (6, 10, 4),
        (4, 20, 2),
        (2, 30, 1),
    ]
    last = config.phases[-1]
    assert (last.lr, last.schedule.kind, last.schedule.warmup) == ({"tacotron2": 1e-3}, "noam", 4000)
    assert (last.losses["guidance"].weight, last.losses["coarse"].weight) == (0, 0.25)
    model = config.model
    recipe = BASES.settings({"preset": "ljspeech"}).model_dump(mode="json")
    assert {key for key in model if model[key] != recipe[key]} == {"text", "stop_weight", "speaker_width"}
    assert (model["text"]["phonemizer"], model["stop_weight"]) == ("gruut", 15)
    assert [each.text for each in config.evaluate.sentences] == ["Be brief: no.", "With a speaker."]
    assert "# loss_masking is off" in (tmp_path / "run.yaml").read_text()
    with pytest.raises(UserError, match="dstts init --family tacotron2"):
        resolve_config(written(tmp_path, {"model": "tacotron2", "epochs": 1}))


@pytest.mark.parametrize(("model", "family"), [("Tacotron2", "tacotron2"), ("tacotron", "tacotron"), ("vits", None)])
def test_a_config_tells_its_family_by_its_model_alone(tmp_path, model, family):
    assert family_of(str(written(tmp_path, {"run_name": "tacotron2", "model": model}))) == family


def test_every_stage_is_kept_when_the_epochs_end_before_it(tmp_path, dataset):
    config = converted(tmp_path, dataset, written(tmp_path, RECIPE | {"epochs": 1}))
    assert [(each.reduction, each.steps) for each in config.phases] == [(6, 10), (4, 20), (2, 20)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "glow_tts"}, 'its `model` is "glow_tts"'),
        ({"use_gst": True}, "use_gst: dstts has only the Tacotron2 where this is false"),
        ({"text_cleaner": "french_cleaners"}, "does not have 'french_cleaners'"),
        ({"audio": {"fft_size": "large"}}, "audio.fft_size: input should be a valid integer"),
        ({"audio": {"stats_path": "C:\\runs\\scale_stats.npy"}}, "Put it beside the config"),
    ],
)
def test_what_cannot_be_converted_is_named(tmp_path, dataset, change, message):
    with pytest.raises(UserError, match=message):
        converted(tmp_path, dataset, written(tmp_path, RECIPE | change), "tacotron2")
    assert not (tmp_path / "run.yaml").exists()


def test_a_narrow_model_says_the_same_in_coquis_format_and_can_be_fine_tuned(tmp_path, trained, dataset):
    export_run(trained("tacotron2") / "run", tmp_path / "coqui", format="coqui")
    assert set(dstts.load(tmp_path / "coqui").voices) == {"ann", "bo", "solo"}
    made = []
    for folder in (trained("tacotron2") / "export", tmp_path / "coqui"):
        model = BASES.view(BASES.open(str(folder)))
        tokens = torch.tensor(model.facts.inventory.tokens("red gold", model.settings.text))
        batch = Batch.of([Example(tokens, seeded.noise("mel", 20, 80), 2)], model.settings, model.settings.reduction)
        made.append(model.network()(batch)[:-1])
    torch.testing.assert_close(*made)
    config = converted(tmp_path, dataset, tmp_path / "coqui")
    assert (config.model["decoder_width"], [each.reduction for each in config.phases]) == (1024, [3])


@pytest.mark.parametrize("family", ["tacotron2", "tacotron", "wavernn"])
@pytest.mark.parametrize("from_export", [False, True])
def test_init_starts_from_nothing_or_from_an_export(tmp_path, trained, dataset, family, from_export):
    base = trained(family) / "export" if from_export else None
    model = converted(tmp_path, dataset, base, family).model
    assert (model["base"], model["preset"]) == ((str(base), None) if from_export else (None, "ljspeech"))


def test_init_makes_a_vocoder_for_a_tacotron(tmp_path, trained, dataset):
    model = converted(tmp_path, dataset, trained("tacotron") / "export", "wavernn").model
    assert (model["mels_from"], model["mel"]["hop"]) == (str(trained("tacotron") / "export"), 200)


def test_statistics_are_read_without_running_their_pickle(tmp_path):
    (path := tmp_path / "scale_stats.npy").write_bytes(statistics_file((1.0, 2.0), (3.0, 4.0), 5))
    assert read_statistics(path) == {"mean": [1, 2], "deviation": [3, 4]}
    np.save(path, {"mel_mean": pickle.loads})
    with pytest.raises(UserError, match="not only arrays"):
        read_statistics(path)
