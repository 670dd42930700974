"""Compare what dstts works out about a plain Llama or Qwen by itself with what transformers makes of the same files."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, MimiConfig

from dstts.api import UserError
from dstts.api.lm import codec_geometry
from dstts.families.llm.bases import BASES
from dstts.families.llm.llama import EMBEDDINGS, HEAD, PlainLlama
from dstts.families.llm.vocabulary import _read_tokenizer
from tests.support import llm


def sizes_of(folder):
    return PlainLlama.of(json.loads((folder / "config.json").read_text()))


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("kind", "keys"), [("llama", {}), ("llama", {"head_dim": 6}), ("qwen2", {}), ("qwen3", {})])
def test_the_weights_are_those_that_transformers_reads(tmp_path, kind, keys, tied):
    folder = llm.write_base(tmp_path / "whole", dtype=torch.bfloat16, kind=kind, tie_word_embeddings=tied, **keys)
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.save_pretrained(tmp_path / "shards", max_shard_size="4KB")
    expected = dict(model.named_parameters())
    for each in (folder, tmp_path / "shards"):
        weights = sizes_of(each).read_weights(each)
        assert list(weights) == list(expected)
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)


def test_a_stored_copy_of_tied_embeddings_stays_tied(tmp_path):
    folder = llm.write_base(tmp_path, tie_word_embeddings=True)
    stored = load_file(folder / "model.safetensors")
    save_file(stored | {HEAD: stored[EMBEDDINGS].clone()}, folder / "model.safetensors")
    model = BASES.read(str(folder))
    assert model.weights.keys() == stored.keys()
    assert model.config["architecture"]["tie_word_embeddings"]


def test_files_that_do_not_fit_the_config_are_left_to_transformers(tmp_path):
    folder = llm.write_base(tmp_path)
    stored = load_file(folder / "model.safetensors")
    norm = stored.pop("model.norm.weight")
    for odd in (norm[1:], norm.half()):
        save_file(stored | {"model.norm.weight": odd}, folder / "model.safetensors")
        assert sizes_of(folder).read_weights(folder) is None
    save_file(stored, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"lack model\.norm\.weight"):
        BASES.read(str(folder))


@pytest.mark.parametrize(
    "keys",
    [{"mlp_bias": True}, {"num_attention_heads": 5}, {"hidden_size": "3072"}, {"model_type": "qwen3"}],
)
def test_an_unusual_config_is_left_to_transformers(keys):
    assert PlainLlama.of(llm.ORPHEUS_3B)
    assert PlainLlama.of(llm.ORPHEUS_3B | keys) is None


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("name", ["PreTrainedTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizer", None])
def test_the_tokenizer_is_the_one_that_transformers_chooses(tmp_path, kind, name):
    folder = llm.write_base(tmp_path, kind=kind)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tokenizer_class": name}))
    ours = _read_tokenizer(BASES.describe(str(folder)))
    assert ours.backend_tokenizer.to_str() == AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str()


@pytest.mark.parametrize("keys", [{}, {"upsampling_ratios": [3, 5], "num_quantizers": 4, "codebook_size": 8}])
def test_mimis_geometry_has_the_defaults_of_transformers(tmp_path, keys):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mimi", **keys}))
    mimi = MimiConfig(**keys)
    expected = mimi.sampling_rate, mimi.sampling_rate, mimi.frame_size, mimi.num_quantizers, mimi.codebook_size
    assert codec_geometry(str(tmp_path), 99) == expected
