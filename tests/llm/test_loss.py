"""Test the chunked loss, sequence packing and LoRA against transformers' plain loss on each sequence alone."""

import peft
import pytest
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from dstts.api import lm
from dstts.api.lm import Lora, SequenceBatch, can_pack, causal_lm, merge_lora, trainable_lm
from dstts.api.nn import named_tensors
from dstts.lm import loss
from dstts.lm.causal_lm import PACKABLE
from dstts.tools.plan.fake_tensors import FakeTensors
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


def some_sequences():
    """Return random token sequences, each with its number of targets."""
    generator = torch.Generator().manual_seed(0)
    lengths = [(9, 8), (2, 1), (17, 5), (12, 11)]
    return [(torch.randint(2, VOCABULARY, (length,), generator=generator), targets) for length, targets in lengths]


def chunked_loss(model, packed, **options):
    inputs, targets = zip(*((row[:-1], row[-count:]) for row, count in some_sequences()), strict=True)
    return model.train()(SequenceBatch.of(inputs, targets, packed), **options)


def plain_loss(model):
    total = 0
    for row, count in some_sequences():
        labels = row.where(torch.arange(len(row)) >= len(row) - count, -100)
        total = total + count * model.eval()(input_ids=row[None], labels=labels[None], use_cache=False).loss
    return total


def assert_close(found, expected, name):
    assert (found - expected).norm() <= 1e-5 * max(expected.norm(), 1), name


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_loss_and_the_gradients_are_transformers_own(kind, monkeypatch):
    monkeypatch.setattr(loss, "LOGITS_PER_CHUNK", 7 * VOCABULARY)
    monkeypatch.setattr(loss, "_CPU_VOCABULARY_SLICE", 25)
    torch.manual_seed(0)
    reference = causal_lm(architecture(kind), attn_implementation="eager")
    packed = can_pack(architecture(kind), 32)
    assert packed == (kind in PACKABLE)
    model = trainable_lm(architecture(kind), packed, None)
    model.load_state_dict(reference.state_dict())

    found = chunked_loss(model, packed)
    expected = plain_loss(reference)
    (found / 3).backward()
    (expected / 3).backward()

    assert_close(found, expected, "the loss")
    for name, parameter in reference.named_parameters():
        assert_close(model.get_parameter(name).grad, parameter.grad, name)
    with torch.no_grad():
        assert chunked_loss(model, packed) == found


@pytest.mark.parametrize("kind", ["qwen3", "gemma2", "phi"])  # These add tied embeddings, a soft cap and a bias.
def test_log_probs_and_the_gradients_of_a_preference_loss_are_those_of_log_softmax(kind, monkeypatch):
    def preference_loss(log_probs):
        return -torch.nn.functional.logsigmoid(0.1 * (log_probs[::2] - log_probs[1::2])).sum()

    monkeypatch.setattr(loss, "LOGITS_PER_CHUNK", 7 * VOCABULARY)
    torch.manual_seed(0)
    reference = causal_lm(architecture(kind), attn_implementation="eager").eval()
    packed = can_pack(architecture(kind), 32)
    model = trainable_lm(architecture(kind), packed, None)
    model.load_state_dict(reference.state_dict())
    by_token = [
        reference(tokens[None, :-1]).logits[0, -count:].log_softmax(1).gather(1, tokens[-count:, None]).flatten()
        for tokens, count in some_sequences()
    ]
    expected = torch.stack([each.sum() for each in by_token])

    found = chunked_loss(model, packed, log_probs="sequence")
    preference_loss(found).backward()
    preference_loss(expected).backward()

    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(chunked_loss(model, packed, log_probs="token"), torch.cat(by_token))
    for name, parameter in reference.named_parameters():
        assert_close(model.get_parameter(name).grad, parameter.grad, name)


@pytest.mark.parametrize("packed", [True, False])
def test_the_parts_serve_a_model_with_several_codebooks_at_each_position(packed):
    """Sum two codebooks' embeddings at each position and predict both, as Qwen3-TTS and CSM do."""

    def hidden_states(codes, **options):
        return backbone(inputs_embeds=backbone.embed_tokens(codes).sum(2), **options).last_hidden_state

    backbone = transformers.AutoModel.from_config(lm.transformers_config(architecture("qwen3")))
    heads = [torch.nn.Linear(SIZES["hidden_size"], VOCABULARY) for _ in range(2)]
    sequences = [(torch.stack([tokens, tokens.flip(0)], dim=1), count) for tokens, count in some_sequences()]
    states = torch.cat([hidden_states(codes[None, :-1])[0, -count:] for codes, count in sequences])
    targets = [codes[-count:] for codes, count in sequences]
    expected = [
        torch.nn.functional.cross_entropy(head(states), torch.cat(targets)[:, index], reduction="sum")
        for index, head in enumerate(heads)
    ]

    if packed:
        backbone.set_attn_implementation(lm.packed_attention())
    batch = SequenceBatch.of([codes[:-1] for codes, _ in sequences], targets, packed)
    states = batch.target_states(hidden_states(batch.tokens, **batch.attention_inputs))
    for index, head in enumerate(heads):
        lm.use_chunked_loss(head)
        assert_close(head(states, batch.targets[:, index]), expected[index], f"codebook {index}")


@pytest.mark.parametrize("transposed", [False, True])
def test_a_seed_gives_the_adapters_that_peft_draws(transposed):
    def network():
        torch.manual_seed(0)
        return torch.nn.Sequential(*(Conv1D(5, 3) if transposed else torch.nn.Linear(3, 5) for _ in range(2)))

    config = peft.LoraConfig(r=2, target_modules=["0", "1"], fan_in_fan_out=transposed)
    expected = peft.inject_adapter_in_model(config, network())
    found = network()
    lm.add_lora(found, Lora(rank=2), lm.linear_layers(found))
    for layer, wrapped in zip(found, expected, strict=True):
        down, up = (layer.lora_B.T, layer.lora_A.T) if transposed else (layer.lora_A, layer.lora_B)
        assert torch.equal(down, wrapped.lora_A.default.weight) and torch.equal(up, wrapped.lora_B.default.weight)


def test_sequences_that_outlast_a_sliding_window_are_not_packed():
    assert can_pack(architecture("mistral", sliding_window=32), 32)
    assert not can_pack(architecture("mistral", sliding_window=31), 32)


@pytest.mark.parametrize("kind", ["qwen2", "gpt2", "gemma"])
def test_adapters_and_new_embeddings_compute_and_learn_as_the_merged_model_and_nothing_else_trains(kind):
    lora = Lora(rank=2, alpha=6)
    model = trainable_lm(architecture(kind), True, lora, new_tokens=20)
    plain = causal_lm(architecture(kind))
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad == (".lora_" in name)
        torch.nn.init.normal_(parameter, std=0.2)
    weights = {name: tensor.detach() for name, tensor in named_tensors(model).items()}
    assert merge_lora(weights, lora).keys() == named_tensors(plain).keys()
    plain.load_state_dict(dict(merge_lora(weights, lora)), strict=False)
    found = chunked_loss(model, True)
    expected = plain_loss(plain)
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
@pytest.mark.parametrize(("compute", "sign"), [(lm.chunked_cross_entropy, 1), (lm.chunked_log_probs, -1)])
def test_in_16_bits_the_gradients_are_near_those_in_fp32(monkeypatch, dtype, compute, sign):
    monkeypatch.setattr(loss, "LOGITS_PER_CHUNK", VOCABULARY)
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(dtype) for shape in ((600, 8), (VOCABULARY, 8), (VOCABULARY,))]
    wide = [each.float().requires_grad_() for each in inputs]
    targets = torch.arange(600) % 3
    states, weight, bias = (each.requires_grad_() for each in inputs)
    (sign * compute(states, targets, weight, bias=bias).sum()).backward()
    torch.nn.functional.cross_entropy(torch.nn.functional.linear(*wide), targets, reduction="sum").backward()
    for found, expected in zip(inputs, wide, strict=True):
        assert (found.grad - expected.grad).norm() < 0.005 * expected.grad.norm()


@pytest.mark.parametrize("compute", [lm.chunked_cross_entropy, lm.chunked_log_probs])
def test_the_full_logits_are_never_in_memory(compute):
    with FakeTensors() as mode:
        states, weight = (torch.empty(rows, 64, requires_grad=True) for rows in (20_000, 157_000))
        mode.measure([weight])
        compute(states, torch.zeros(20_000, dtype=torch.long), weight).sum().backward()
    assert mode.peak.total < 4 * 20_000 * 157_000 / 30
