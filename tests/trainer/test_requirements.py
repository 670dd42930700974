"""Test that a model or tool which a run needs only later is reported as missing at the start."""

import pytest
from transformers import WavLMConfig

from dstts import run
from dstts.api.registry import family_named
from tests.support import llm, xtts


def without_the_bases_download(arguments):
    def download(self, base):
        raise AssertionError("the base was downloaded")

    type(family_named("llm").bases).download = download
    run.main(arguments)


@pytest.mark.parametrize("key", ["model.codec", "evaluate.recogniser"])
def test_a_missing_codec_or_recogniser_shows_before_the_base_is_downloaded(tmp_path, dataset, key):
    path = llm.write_config(tmp_path, dataset, llm.write_base(tmp_path / "base"), llm.write_mimi(tmp_path / "mimi"))
    incomplete = llm.write_mimi(tmp_path / "incomplete")
    (incomplete / "model.safetensors").unlink()
    outcome = xtts.train(
        path, "evaluate.speak=true", f"{key}={incomplete}", main=without_the_bases_download, check=False
    )
    assert outcome.statuses == [2]
    assert key in outcome.errors()[0]


def test_an_slm_without_weights_shows_before_the_first_phase(tmp_path, dataset):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    WavLMConfig(conv_dim=[8] * 7, **sizes).save_pretrained(tmp_path / "slm")
    outcome = xtts.train(xtts.write_config(tmp_path, dataset), f"model.slm.name={tmp_path / 'slm'}", check=False)
    assert "model.slm.name: cannot load" in outcome.errors()[0]
    assert not list(tmp_path.glob("run/step-*"))


def without_a_compiler(arguments):
    pytest.MonkeyPatch().setenv("CXX", "no-such-compiler")
    run.main(arguments)


def test_compile_without_a_compiler_shows_before_the_first_phase(tmp_path, dataset):
    outcome = xtts.train(xtts.write_config(tmp_path, dataset), "compile=true", main=without_a_compiler, check=False)
    assert "compile: true needs no-such-compiler" in outcome.errors()[0]
    assert not list(tmp_path.glob("run/step-*"))
