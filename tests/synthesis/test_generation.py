"""Test the shared sampler and the decoding loop."""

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
from dstts.api.generation import Sampler, generate
from dstts.api.nn import choose_code
from dstts.families.llm.config import Decoding
from dstts.families.xtts.config import PRESETS, Settings
from dstts.families.xtts.decoder import GptDecoder
from dstts.families.xtts.networks.gpt import Gpt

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


@torch.no_grad()
@pytest.mark.parametrize("steps_between_checks", [1, 16])  # A GPU checks for finished sequences every 16 steps.
def test_xtts_generates_the_same_codes_for_a_batch_of_16_as_for_each_prompt_alone(steps_between_checks):
    torch.manual_seed(0)
    gpt = Gpt(Settings.model_validate(PRESETS["tiny"])).eval()
    gpt.mel_head.bias[gpt.stop_code] += 1
    decoder = GptDecoder(gpt)
    voices = gpt.voice(torch.randn(16, 64, 30))
    prompts = [decoder.prompt(voice, [1, *range(3, 4 + n), 0]) for n, voice in enumerate(voices)]
    limits = [20 + n % 3 * 9 for n in range(16)]
    batch = generate(decoder, prompts, limits, sampler(range(16), repetition_penalty=5), steps_between_checks)
    stopped = [result.tokens[-1] == gpt.stop_code for result in batch]
    assert 4 < sum(stopped) < 16, "some sequences must stop by themselves, and some at their limit"
    for seed, result in enumerate(batch):
        (alone,) = generate(decoder, [prompts[seed]], [limits[seed]], sampler([seed], repetition_penalty=5))
        assert result.tokens == alone.tokens
        assert stopped[seed] or len(result.tokens) == limits[seed]
        torch.testing.assert_close(result.hidden_states, alone.hidden_states)
