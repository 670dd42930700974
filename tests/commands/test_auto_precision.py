"""Test which precision `precision: auto` selects for each family on GPUs that support bf16."""

import pytest

from dstts import run
from dstts.api.registry import family_named
from dstts.config.schema import Config
from dstts.tools.plan import Hardware
from dstts.tools.plan.estimator import estimating
from dstts.trainer.engine.precision import precision_for
from tests.support import styletts2, xtts

A100 = (8, 0)


@pytest.mark.parametrize(
    ("family", "given", "expected"),
    [("styletts2", "auto", "fp32"), ("kokoro", "auto", "fp32"), ("kokoro", "bf16", "bf16"), ("llm", "auto", "bf16")],
)
def test_a_family_says_what_auto_means(family, given, expected):
    config = Config.model_validate({"family": family, "data": {"train": "data"}, "precision": given})
    assert precision_for(family_named(family).precision(config), [A100]) == expected


def print_precision_on_an_a100(arguments):
    def choose(wanted, ranks):
        raise run.SharedError(precision_for(wanted, [A100]))

    run.choose_precision = choose
    run.main(arguments)


def test_the_run_and_its_plan_follow_the_family(tmp_path, dataset):
    path = styletts2.write_config(tmp_path, dataset)
    assert xtts.train(path, main=print_precision_on_an_a100, check=False).errors() == ["error: fp32"]
    with estimating(path, [], Hardware(1, 80)) as estimator:
        assert estimator.precision == "fp32"
