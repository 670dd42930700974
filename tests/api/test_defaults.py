import pytest

from dstts import api
from dstts.config.defaults import complete
from dstts.config.schema import Config
from dstts.config.values import Section


@pytest.mark.parametrize(
    ("given", "lr", "clip_norm"),
    [
        ({}, {"encoder": 0.1, "decoder": 0.1}, {"encoder": 2, "decoder": 2}),
        ({"lr": {"decoder": 0.5}, "clip_norm": 3}, {"encoder": 0.1, "decoder": 0.5}, {"encoder": 3, "decoder": 3}),
    ],
)
def test_one_number_in_a_family_s_default_phase_applies_to_every_component(tmp_path, given, lr, clip_norm):
    phase = api.PhaseConfig(name="train", steps=1, lr=0.1, clip_norm=2, losses={"nll": 1})
    optimizers = dict.fromkeys(("encoder", "decoder"), api.OptimizerConfig())
    defaults = api.Defaults(Section(), api.BatchSize(clips=1), optimizers, {"train": phase}, best="nll")
    config = Config.model_validate({"data": {"train": str(tmp_path)}, "phases": [{"name": "train", **given}]})
    (completed,) = complete(config, defaults).phases
    assert completed.lr == lr
    assert completed.clip_norm == clip_norm
