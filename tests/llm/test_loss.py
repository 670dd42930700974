"""The loss and its gradients against transformers' own, on each row by itself."""

import pytest
import torch
import transformers

from dstts.api.lm import Lora, SequenceBatch, can_pack, causal_lm, merge_lora, trainable_lm
from dstts.api.nn import named_tensors
from dstts.lm import loss
from dstts.lm.causal_lm import PACKABLE
from dstts.tools.plan.hollow import Hollow
from tests.support.llm import SIZES

VOCABULARY = 61
COMMON = SIZES | {"vocab_size": VOCABULARY, "initializer_range": 0.2, "pad_token_id": 0}
COMMON |= {"bos_token_id": 1, "eos_token_id": 1}
GROUPED = {"num_key_value_heads": 2}
ARCHITECTURES = {
    **dict.fromkeys(PACKABLE, GROUPED),
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},  # and dropout
    "gemma": GROUPED | {"head_dim": 8},
    "qwen3": GROUPED | {"head_dim": 8, "tie_word_embeddings": True},
    "gemma2": GROUPED | {"head_dim": 8, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 1.0},
    "gemma3_text": GROUPED | {"head_dim": 8, "sliding_window": 4},
    "granite": GROUPED | {"logits_scaling": 3.0},
    "cohere": GROUPED,  # It scales its logits too.
    "phi": {},  # Its head has a bias.
    "bloom": {},  # It has no positions.
    "mamba": {"state_size": 4},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 2},
    "mixtral": GROUPED | {"num_local_experts": 3, "intermediate_size": 32},
}


def architecture(kind, **keys):
    return transformers.AutoConfig.for_model(kind, **COMMON | ARCHITECTURES[kind] | keys).to_dict()


def some_rows():
    """Each with the number of its targets."""
    generator = torch.Generator().manual_seed(0)
    lengths = [(9, 8), (2, 1), (17, 5), (12, 11)]
    return [(torch.randint(2, VOCABULARY, (length,), generator=generator), targets) for length, targets in lengths]


def ours(model, packed):
    inputs, targets = zip(*((row[:-1], row[-count:]) for row, count in some_rows()), strict=True)
    return model.train()(SequenceBatch.of(inputs, targets, packed))


def theirs(model):
    total = 0
    for row, count in some_rows():
        labels = row.where(torch.arange(len(row)) >= len(row) - count, -100)
        total = total + count * model.eval()(input_ids=row[None], labels=labels[None], use_cache=False).loss
    return total


def assert_close(found, expected, name):
    assert (found - expected).norm() <= 1e-5 * max(expected.norm(), 1), name


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_loss_and_the_gradients_are_transformers_own(kind, monkeypatch):
    monkeypatch.setattr(loss, "LOGITS_PER_CHUNK", 7 * VOCABULARY)
    torch.manual_seed(0)
    reference = causal_lm(architecture(kind), attn_implementation="eager")
    packed = can_pack(architecture(kind), 32)
    assert packed == (kind in PACKABLE)
    model = trainable_lm(architecture(kind), packed, None)
    model.load_state_dict(reference.state_dict())

    found = ours(model, packed)
    expected = theirs(reference)
    (found / 3).backward()
    (expected / 3).backward()

    assert_close(found, expected, "the loss")
    for name, parameter in reference.named_parameters():
        assert_close(model.get_parameter(name).grad, parameter.grad, name)
    with torch.no_grad():
        assert ours(model, packed) == found


def test_rows_that_outlast_a_sliding_window_are_not_packed():
    assert can_pack(architecture("mistral", sliding_window=32), 32)
    assert not can_pack(architecture("mistral", sliding_window=31), 32)


@pytest.mark.parametrize("kind", ["qwen2", "gpt2", "gemma"])
def test_adapters_and_new_rows_compute_and_learn_as_the_merged_model_and_nothing_else_trains(kind):
    lora = Lora(rank=2, alpha=6)
    model = trainable_lm(architecture(kind), True, lora, new_tokens=20)
    plain = causal_lm(architecture(kind))
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad == (".lora_" in name)
        torch.nn.init.normal_(parameter, std=0.2)
    weights = {name: tensor.detach() for name, tensor in named_tensors(model).items()}
    assert merge_lora(weights, lora).keys() == named_tensors(plain).keys()
    plain.load_state_dict(dict(merge_lora(weights, lora)), strict=False)
    found = ours(model, True)
    expected = theirs(plain)
    assert_close(found, expected, "the loss")
    (found + expected).backward()
    for name, parameter in model.named_parameters():
        layer, _, adapter = name.rpartition(".")
        whole = plain.get_parameter(f"{layer}.weight").grad
        if adapter == "lora_rows":
            assert_close(parameter.grad, whole[-20:], name)
        elif adapter == "lora_B":
            assert_close(parameter.grad, lora.scale * whole @ weights[f"{layer}.lora_A"].T, name)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_in_16_bits_the_gradients_are_near_those_in_fp32(monkeypatch, dtype):
    monkeypatch.setattr(loss, "LOGITS_PER_CHUNK", VOCABULARY)
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(dtype) for shape in ((600, 8), (VOCABULARY, 8), (VOCABULARY,))]
    wide = [each.float().requires_grad_() for each in inputs]
    targets = torch.arange(600) % 3
    states, weight, bias = (each.requires_grad_() for each in inputs)
    loss.chunked_cross_entropy(states, targets, weight, bias=bias).backward()
    torch.nn.functional.cross_entropy(torch.nn.functional.linear(*wide), targets, reduction="sum").backward()
    for found, expected in zip(inputs, wide, strict=True):
        assert (found.grad - expected.grad).norm() < 0.005 * expected.grad.norm()


def test_the_logits_are_never_there_all_at_once():
    with Hollow() as mode:
        states, weight = (torch.empty(rows, 64, requires_grad=True) for rows in (20_000, 157_000))
        mode.measure([weight])
        loss.chunked_cross_entropy(states, torch.zeros(20_000, dtype=torch.long), weight).backward()
    assert mode.peak.total < 4 * 20_000 * 157_000 / 30
