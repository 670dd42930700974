"""Test a peft adapter as the base model of a run."""

import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from dstts.api import UserError
from dstts.api.lm import causal_lm
from dstts.api.registry import family_of
from dstts.families.llm.bases import BASES
from tests.llm.test_bases import edited, first_weights
from tests.support import llm

TOKENS = torch.tensor([[3, 100, 257, 40]])


def write_adapter(folder, base, added=(), **options):
    """Return the logits of the base with the adapter, before any merge."""
    model = AutoModelForCausalLM.from_pretrained(base)
    tokenizer = AutoTokenizer.from_pretrained(base)
    if added:
        tokenizer.add_tokens(list(added), special_tokens=True)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        tokenizer.save_pretrained(folder)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj", "up_proj"], **options))
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
        adapted.save_pretrained(folder)
        return adapted.eval()(TOKENS).logits


@pytest.mark.filterwarnings("ignore:.*(tie_word_embeddings|save_embedding_layers)")
@pytest.mark.parametrize(
    ("tied", "options"),
    [
        (False, {}),
        (True, {"added": ["<whoop>"], "use_dora": True}),
        (True, {"added": ["<whoop>"], "use_rslora": True, "modules_to_save": ["embed_tokens", "lm_head"]}),
    ],
)
def test_an_adapter_is_merged_into_its_base(tmp_path, dataset, mimi, tied, options):
    base = llm.write_base(tmp_path / "base", tie_word_embeddings=tied)
    adapter = tmp_path / "adapter"
    before = (base / "model.safetensors").read_bytes()
    expected = write_adapter(adapter, base, **options)

    assert family_of(str(adapter)) == "llm"
    model = BASES.open(str(adapter))
    network = causal_lm(model.config["architecture"])
    assert network.load_state_dict(model.weights, strict=False).unexpected_keys == []
    torch.testing.assert_close(network.eval()(TOKENS).logits, expected, atol=1e-4, rtol=0)
    assert (base / "model.safetensors").read_bytes() == before
    first = first_weights(llm.write_config(tmp_path, dataset, adapter, mimi))
    for name, tensor in model.weights.items():
        assert torch.equal(first[name][: len(tensor)], tensor)
    assert len(first["model.embed_tokens.weight"]) == expected.shape[-1] + 50


def test_an_adapter_that_cannot_be_merged_says_why(tmp_path, base):
    adapter = tmp_path / "adapter"
    write_adapter(adapter, base)
    config = json.loads((adapter / "adapter_config.json").read_text())

    def refused(message, **keys):
        (adapter / "adapter_config.json").write_text(json.dumps(config | keys))
        with pytest.raises(UserError, match=message):
            BASES.open(str(adapter))

    quantised = edited(base, tmp_path / "4bit", quantization_config={"bits": 4})
    refused("adapter for .* is quantised.* set base_model_name_or_path", base_model_name_or_path=str(quantised))
    refused("adapter for /content/model: there is nothing at", base_model_name_or_path="/content/model")
    refused("names no base", base_model_name_or_path=None)
    refused("is an adapter itself", base_model_name_or_path=str(adapter))
    refused("cannot merge the peft adapter .* size mismatch", r=4)
    weights = load_file(adapter / "adapter_model.safetensors")
    save_file({f"other.{name}": tensor for name, tensor in weights.items()}, adapter / "adapter_model.safetensors")
    refused("cannot merge the peft adapter .* tensors do not match")
    shutil.move(adapter / "adapter_model.safetensors", tmp_path)
    refused("lacks its weights")
