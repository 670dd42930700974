"""Test generation with a codec language model, against a plain forward pass without a cache."""

import pytest
import torch

from dstts.api import Request
from dstts.api.generation import DecodingBatch, HalfLinear, Sampler, cached_attention, has_half_linear
from dstts.api.lm import causal_lm
from dstts.api.testing import recipe_of
from dstts.families.llm.config import Decoding, SequenceLayout
from dstts.families.llm.decoder import CodeDecoder, can_batch
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import stored_metadata
from dstts.lm.causal_lm import PACKABLE
from dstts.run.data import read_data
from tests.llm.test_loss import ARCHITECTURES, architecture
from tests.support import decoding, llm

STOP_ID = 6
FIRST_CODE_ID = 10
CODEBOOKS = 3
SIZE = 16
PROMPTS = [torch.tensor([2, 3, 4, 7][: 1 + n % 4] * (1 + n // 4)) for n in range(16)]


def make_decoder(kind, **options):
    torch.manual_seed(1)
    return CodeDecoder(causal_lm(architecture(kind), **options).eval(), FIRST_CODE_ID, STOP_ID, CODEBOOKS, SIZE)


def sampler(seeds, **settings):
    requests = [Request("", "en", None, None, seed) for seed in seeds]
    return Sampler.for_requests(Decoding(**settings), requests, torch.device("cpu"))


def generate(kind, prompts, seeds, **settings):
    """Generate up to six frames for each prompt, in the way that the speaker chooses for this architecture."""
    if can_batch(architecture(kind), 64):
        decoder = make_decoder(kind, attn_implementation=cached_attention())
        embeddings = list(map(decoder.embed_ids, prompts))
        results = decoding.generate(decoder, Decoding(**settings), embeddings, [19] * len(prompts), seeds)
        return [result.tokens for result in results]
    decoder = make_decoder(kind)
    pairs = zip(prompts, seeds, strict=True)
    return [decoder.generate_alone(prompt, 19, sampler([seed], **settings)) for prompt, seed in pairs]


@torch.no_grad()
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_greedy_decoding_takes_the_likeliest_code_of_each_codebook(kind):
    prompts = PROMPTS[2:5]
    results = generate(kind, prompts, range(3), temperature=0)
    model = make_decoder(kind).lm
    assert max(map(len, results)) > 4
    for prompt, codes in zip(prompts, results, strict=True):
        frames = torch.tensor(codes[:-1]).view(-1, CODEBOOKS)
        tokens = (frames + FIRST_CODE_ID + SIZE * torch.arange(CODEBOOKS)).flatten()
        logits = model(torch.cat([prompt, tokens])[None]).logits[0, len(prompt) - 1 : -1]
        logits = logits[:, FIRST_CODE_ID:][:, : CODEBOOKS * SIZE].view(-1, CODEBOOKS, CODEBOOKS, SIZE)
        assert torch.equal(logits.diagonal(dim1=1, dim2=2).argmax(1), frames)


@torch.no_grad()
def test_a_batch_of_16_samples_the_same_codes_as_each_prompt_alone_and_as_transformers_loop():
    settings = {"temperature": 1, "top_p": 0.9, "repetition_penalty": 1.5}
    batch = generate("llama", PROMPTS, range(16), **settings)
    assert len(set(map(len, batch))) > 2, "sequences must leave the batch at different steps"
    assert all(len(codes) % CODEBOOKS == 1 and len(codes) > 1 and SIZE not in codes[:-1] for codes in batch)
    plain = make_decoder("llama")
    for seed, prompt in enumerate(PROMPTS):
        assert generate("llama", [prompt], [seed], **settings) == [batch[seed]]
        assert plain.generate_alone(prompt, 19, sampler([seed], **settings)) == batch[seed]


@torch.no_grad()
@pytest.mark.parametrize("kind", PACKABLE)
def test_every_batched_architecture_can_be_replayed_as_a_graph(monkeypatch, kind):
    expected = generate(kind, PROMPTS[:3], range(3))
    recordings = decoding.decode_as_on_a_gpu(monkeypatch)
    monkeypatch.setattr("dstts.families.llm.decoder.has_half_linear", lambda device: False)
    decoder = make_decoder(kind, attn_implementation=cached_attention())
    decoder.use_fastest_layers()
    results = decoding.generate(decoder, Decoding(), list(map(decoder.embed_ids, PROMPTS[:3])), [19] * 3, range(3))
    assert [result.tokens for result in results] == expected
    assert 1 <= len(recordings) <= 2


@torch.no_grad()
def test_a_sequence_that_joins_in_the_middle_of_a_frame_gets_the_codes_that_it_gets_alone():
    decoder = make_decoder("llama", attn_implementation=cached_attention())
    batch = DecodingBatch(decoder, Decoding(), torch.device("cpu"))
    alone = generate("llama", PROMPTS, range(16))
    numbers = sorted(range(16), key=lambda n: -len(alone[n]))[:2]
    first, second = (batch.generate(decoder.embed_ids(PROMPTS[n]), 19, decoding.request(n)) for n in numbers)
    while len(next(first).tokens) < CODEBOOKS + 1:
        pass
    assert [each.tokens for each in decoding.finish([first, second])] == [alone[n] for n in numbers]


@torch.no_grad()
@pytest.mark.skipif(not has_half_linear(torch.device("cpu")), reason="needs an x86 CPU")
@pytest.mark.parametrize("kind", PACKABLE)
def test_the_fastest_layers_give_the_results_of_transformers_layers_in_fp32(kind):
    exact, fast = (make_decoder(kind, attn_implementation=cached_attention()) for _ in range(2))
    for decoder in (exact, fast):
        for weight in decoder.lm.parameters():  # Biases start at zero, which would hide their loss.
            weight.data = (weight + 0.01 * torch.arange(weight.shape[-1]).sin()).bfloat16()
    for weight in exact.lm.parameters():
        weight.data = weight.float()
    fast.use_fastest_layers()
    prompts = list(map(fast.embed_ids, PROMPTS[:3]))
    found, expected = (decoding.generate(each, Decoding(), prompts, [19] * 3, range(3)) for each in (fast, exact))
    assert any(isinstance(module, HalfLinear) for module in fast.transformer.modules())
    assert [each.tokens for each in found] == [each.tokens for each in expected]
    torch.testing.assert_close(found[0].hidden_states, expected[0].hidden_states, atol=1e-5, rtol=1e-5)


def test_only_models_whose_sequences_cannot_affect_each_other_are_batched():
    assert [kind for kind in ARCHITECTURES if can_batch(architecture(kind), 64)] == list(PACKABLE)
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    assert not can_batch(architecture("llama", rope_parameters=rope), 64)


def test_orpheus_drops_a_frame_that_repeats_the_coarsest_code(tmp_path, dataset, base, mimi):
    config, _, _ = recipe_of(llm.write_config(tmp_path, dataset, base, mimi))
    assets = read_data(config, None)[0]
    builder = SequenceBuilder(SequenceLayout(), stored_metadata(assets), assets["tokenizer.json"])
    codes = torch.tensor([[0, 1, 1], [0, 2, 2], [0, 3, 3], [5, 3, 3], [0, 4, 4]])
    assert torch.equal(builder.drop_repeats(codes), codes)
    builder.layout = SequenceLayout(drops_repeats=True)
    assert torch.equal(builder.drop_repeats(codes), codes[[0, 3, 4]])
