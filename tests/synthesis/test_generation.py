"""Test the shared sampler and the decoding loop."""

import copy
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest
import torch
from scipy.stats import chisquare
from transformers import (
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from dstts.api import Request
from dstts.api.generation import DecodingBatch, Sampler, has_half_linear
from dstts.api.nn import choose_code
from dstts.families.llm.config import Decoding
from dstts.families.xtts import decoder as xtts_decoder
from dstts.families.xtts.config import PRESETS, Settings
from dstts.families.xtts.decoder import GptDecoder, round_large_gpt
from dstts.families.xtts.networks.gpt import Gpt
from dstts.nn import kv_cache
from tests.support.decoding import Recording, decode_as_on_a_gpu, finish, generate, request

LOGITS = torch.tensor([[1.0, 2.5, -0.5, 2.0, 0.3, -torch.inf, 1.7, -2.0, 1.2]])


def sampler(seeds, temperatures=None, **settings):
    pairs = zip(seeds, temperatures or [None] * len(seeds), strict=True)
    requests = [Request("", "en", None, temperature, seed) for seed, temperature in pairs]
    return Sampler.for_requests(Decoding(**settings), requests, torch.device("cpu"))


@pytest.mark.parametrize(("seeds", "steps"), [(20_000, 1), (10, 2000)])
def test_samples_follow_the_distribution_of_transformers_processors(seeds, steps):
    earlier = torch.tensor([[1, 2]])
    expected = LOGITS
    processors = RepetitionPenaltyLogitsProcessor(2.0), TemperatureLogitsWarper(1.3), TopKLogitsWarper(6)
    for processor in (*processors, TopPLogitsWarper(0.9)):
        expected = processor(earlier, expected)
    expected = expected[0].double().softmax(0)

    subject = sampler(range(seeds), temperature=1.3, top_k=6, top_p=0.9, repetition_penalty=2)
    penalised = torch.isin(torch.arange(9), earlier).expand(seeds, -1)
    samples = torch.stack([subject.sample(LOGITS.expand(seeds, -1), penalised, step) for step in range(steps)])
    counts = samples.flatten().bincount(minlength=9)
    assert torch.equal(counts > 0, expected > 0)
    assert chisquare(counts[expected > 0].numpy(), 20_000 * expected[expected > 0].numpy()).pvalue > 0.01
    in_order = samples.T.flatten()
    repeats = (in_order[1:] == in_order[:-1]).double().mean().item()
    assert repeats == pytest.approx(float(expected.square().sum()), abs=0.01), "draws must be independent"


def test_rounding_that_swaps_two_nearly_equal_logits_changes_no_sample():
    subject = sampler(range(200))
    unpenalised = torch.zeros(200, 3, dtype=torch.bool)
    first = subject.sample(torch.tensor([1, 1 + 1e-6, 0.5]).expand(200, -1), unpenalised, 0)
    second = subject.sample(torch.tensor([1 + 1e-6, 1, 0.5]).expand(200, -1), unpenalised, 0)
    assert torch.equal(first, second)
    assert set(first.tolist()) == {0, 1, 2}


def test_each_sequence_has_its_own_temperature():
    samples = sampler(range(200), [0, 50] * 100).sample(LOGITS.expand(200, -1), torch.zeros(200, 9).bool(), 0)
    assert set(samples[::2].tolist()) == {1}
    assert set(samples[1::2].tolist()) == {0, 1, 2, 3, 4, 6, 7, 8}


@pytest.mark.parametrize("settings", [{"temperature": 1e-39}, {"temperature": 1e-320}, {"top_p": 1e-50}])
def test_a_setting_that_rounds_to_zero_takes_the_likeliest_token(settings):
    assert sampler([0], **settings).sample(LOGITS, torch.zeros(1, 9).bool(), 0) == 1
    generators = [torch.Generator().manual_seed(seed) for seed in range(9)]
    assert {choose_code(LOGITS[0], [], Decoding(**settings), generator) for generator in generators} == {1}


SETTINGS = Decoding(repetition_penalty=5)


@pytest.fixture
def decoder(monkeypatch):
    """Return a tiny XTTS that often stops, whose cache has to grow several times."""
    monkeypatch.setattr(kv_cache, "PAGE", 16)
    torch.manual_seed(0)
    gpt = Gpt(Settings.model_validate(PRESETS["tiny"])).eval().requires_grad_(False)
    gpt.mel_head.bias[gpt.stop_code] += 1
    decoder = GptDecoder(gpt)
    voices = gpt.voice(torch.randn(20, 64, 30))
    decoder.prompts = [decoder.prompt(voice, [1, *range(3, 4 + n), 0]) for n, voice in enumerate(voices)]
    decoder.limits = [20 + n % 3 * 9 for n in range(20)]
    decoder.alone = [generate(decoder, SETTINGS, [decoder.prompts[n]], [decoder.limits[n]], [n])[0] for n in range(20)]
    return decoder


def start(decoder, numbers, batch=None):
    batch = batch or DecodingBatch(decoder, SETTINGS, torch.device("cpu"))
    return [batch.generate(decoder.prompts[n], decoder.limits[n], request(n)) for n in numbers]


def longest(decoder, count):
    return sorted(range(20), key=lambda n: -len(decoder.alone[n].tokens))[:count]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.tokens == other.tokens
        torch.testing.assert_close(one.hidden_states, other.hidden_states)


def watch(decoder, after=lambda: None):
    """Return a list that receives the number of sequences in each decoding step."""
    sizes = []
    hidden_states = decoder.hidden_states

    def watched(embeddings, attention):
        if isinstance(attention, kv_cache.StepAttention):
            sizes.append(len(embeddings))
            after()
        return hidden_states(embeddings, attention)

    decoder.hidden_states = watched
    return sizes


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_more_sequences_than_a_batch_holds_get_the_codes_that_each_gets_alone(decoder, monkeypatch, as_on_a_gpu):
    if as_on_a_gpu:
        decode_as_on_a_gpu(monkeypatch)
    results = finish(start(decoder, range(20)))
    assert_same(results, decoder.alone)
    stopped = [result.tokens[-1] == decoder.stop_token for result in results]
    assert 4 < sum(stopped) < 20, "some sequences must stop by themselves, and some at their limit"
    assert all(stopped[n] or len(results[n].tokens) == decoder.limits[n] for n in range(20))


def test_sequences_join_a_running_batch_and_leave_it_when_they_finish_or_are_closed(decoder):
    sizes = watch(decoder)
    numbers = longest(decoder, 3)
    first, second, third = start(decoder, numbers)
    for sequences in ([first],) * 3 + ([first, second, third],) * 3:
        list(map(next, sequences))
    third.close()
    assert_same(finish([first, second]), [decoder.alone[n] for n in numbers[:2]])
    assert [size for size, _ in groupby(sizes)][:3] == [1, 3, 2]


def test_a_gpu_is_waited_for_once_in_16_steps_and_its_graphs_are_reused(decoder, monkeypatch):
    recordings = decode_as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(kv_cache, "PAGE", 256)
    decoder._gpt.mel_head.bias[decoder.stop_token] = -99
    batch = DecodingBatch(decoder, SETTINGS, torch.device("cpu"))
    finish([batch.generate(decoder.prompts[0], 20, request(0))])
    sequence = batch.generate(decoder.prompts[1], 49, request(1))
    next(sequence), next(sequence)
    reads = []
    monkeypatch.setattr(
        torch.Tensor, "tolist", lambda tensor, tolist=torch.Tensor.tolist: reads.append(1) or tolist(tensor)
    )
    with Recording():  # This refuses every other way of reading a tensor's values.
        lengths = [len(generated.tokens) for generated in sequence]
    assert lengths == [32, 48, 49]
    assert len(reads) == 3
    assert len(recordings) == 1


def test_graphs_are_captured_again_after_the_cache_has_grown(decoder, monkeypatch):
    decode_as_on_a_gpu(monkeypatch)
    batch = DecodingBatch(decoder, SETTINGS, torch.device("cpu"))
    for numbers in ([0], [1, 2, 3], [1]):
        assert_same(finish(start(decoder, numbers, batch)), [decoder.alone[n] for n in numbers])


def test_a_sequence_at_the_last_position_embedding_stays_there_until_its_round_ends(decoder, monkeypatch):
    decode_as_on_a_gpu(monkeypatch)
    gpt = decoder._gpt
    gpt.mel_head.bias[decoder.stop_token] = -99
    gpt.mel_pos_embedding.emb = torch.nn.Embedding.from_pretrained(gpt.mel_pos_embedding.emb.weight[:19])
    assert len(generate(decoder, SETTINGS, decoder.prompts[:1], [18], [0])[0].tokens) == 18


def test_a_batch_that_runs_out_of_memory_is_halved_and_loses_nothing(decoder):
    def run_out():
        if len(sizes) > 3 and sizes[-1] > 4:
            raise torch.OutOfMemoryError

    numbers = longest(decoder, 8)
    sizes = watch(decoder, run_out)
    assert_same(finish(start(decoder, numbers)), [decoder.alone[n] for n in numbers])
    assert sizes[:4] == [8] * 4 and max(sizes[4:]) == 4


def test_an_interrupt_neither_changes_other_sequences_nor_shrinks_the_batch(decoder):
    def interrupt():
        if len(sizes) == 3:
            raise KeyboardInterrupt

    numbers = longest(decoder, 4)
    sizes = watch(decoder, interrupt)
    sequences = start(decoder, numbers)
    with pytest.raises(KeyboardInterrupt):
        finish(sequences)
    assert_same(finish(sequences[1:]), [decoder.alone[n] for n in numbers[1:]])
    assert sizes[:4] == [4, 4, 4, 3]


def test_a_sequence_that_crashes_or_is_not_finite_harms_no_other(decoder):
    batch = DecodingBatch(decoder, SETTINGS, torch.device("cpu"))
    crashing = batch.generate(decoder.prompts[0][:, :5], 20, request(0))
    not_finite = batch.generate(decoder.prompts[19] * torch.nan, 2, request(0))
    running = start(decoder, range(4), batch)
    for sequence in (crashing, *running):
        next(sequence)
    assert_same(finish(running), decoder.alone[:4])
    with pytest.raises(RuntimeError):
        list(crashing)

    # The short prompt takes over the row of NaNs, while the long one makes the step attend beyond its end.
    long, short = start(decoder, (17, 0), batch)
    next(long)
    list(not_finite)
    assert_same(finish([short]), decoder.alone[:1])


@pytest.mark.parametrize("has_kernel", {False, has_half_linear(torch.device("cpu"))})
def test_a_large_gpt_computes_in_fp32_with_weights_rounded_to_fp16_on_every_device(decoder, monkeypatch, has_kernel):
    monkeypatch.setattr(xtts_decoder, "has_half_linear", lambda device: has_kernel)
    round_large_gpt(decoder._gpt)
    (small,) = finish(start(decoder, [0]))
    assert torch.equal(small.hidden_states, decoder.alone[0].hidden_states), "a small GPT keeps its weights"

    for bias in (tensor for tensor in decoder._gpt.gpt.parameters() if tensor.ndim == 1):
        bias += 0.1 * torch.randn_like(bias)
    reference = copy.deepcopy(decoder)
    for matrix in (tensor for tensor in reference._gpt.gpt.parameters() if tensor.ndim == 2):
        matrix.copy_(matrix.half())
    monkeypatch.setattr(xtts_decoder, "MIN_WEIGHTS_TO_ROUND", 0)
    round_large_gpt(decoder._gpt)
    assert_same(finish(start(decoder, range(3))), finish(start(reference, range(3))))


def test_threads_that_decode_at_once_get_their_own_codes(decoder):
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda sequence: list(sequence)[-1], start(decoder, range(6)))
    assert_same(results, decoder.alone[:6])
