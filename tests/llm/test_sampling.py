from copy import copy

import pytest
import torch

from dstts.api.lm import causal_lm
from dstts.api.nn import choose_code
from dstts.api.testing import recipe_of
from dstts.families.llm.config import Decoding, SequenceLayout
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.speak import generate
from dstts.families.llm.vocabulary import stored_metadata
from dstts.run.data import read_data
from tests.support import llm


@pytest.fixture(scope="module")
def parts(tmp_path_factory, dataset, base, mimi):
    config, _, _ = recipe_of(llm.write_config(tmp_path_factory.mktemp("sampling"), dataset, base, mimi))
    assets = read_data(config, None)[0]
    return stored_metadata(assets), SequenceBuilder(SequenceLayout(), stored_metadata(assets), assets["tokenizer.json"])


def say(parts, favourite=None, temperature=0.0):
    facts, maker = parts
    torch.manual_seed(1)
    model = causal_lm(facts.architecture).eval()
    prompt = maker.prompt("one", "ann")
    lengths = []
    bonus = 100.0 * (torch.arange(facts.vocab_size) == favourite) if favourite else 0
    model.lm_head.register_forward_hook(lambda head, inputs, logits: logits + bonus)
    model.model.embed_tokens.register_forward_hook(lambda table, inputs, _: lengths.append(inputs[0].shape[1]))
    codes, finished = generate(model, maker, prompt, 6, Decoding(temperature=temperature), torch.Generator())
    assert lengths == [len(prompt)] + [1] * codes.numel(), "each token is read once"
    return model, prompt, codes, finished


def test_each_code_is_the_likeliest_of_its_slot_without_a_cache_too(parts):
    model, prompt, codes, _ = say(parts)
    maker = parts[1]
    logits = model(torch.cat([torch.tensor(prompt), maker.speech_tokens(codes)])[None]).logits[0, len(prompt) - 1 : -1]
    by_slot = logits[:, maker.first_code :].unflatten(1, (3, 16)).unflatten(0, (-1, 3)).diagonal(dim1=1, dim2=2)
    assert len(codes) > 1 and torch.equal(by_slot.argmax(1), codes)


def test_a_token_is_chosen_only_where_it_fits(parts):
    maker = parts[1]
    *_, codes, finished = say(parts, favourite=maker.stop_token, temperature=1)
    assert finished and codes.shape == (1, 3)
    *_, codes, _ = say(parts, favourite=maker.first_code + 16, temperature=1)  # code 0 of the second slot
    assert (codes[:, 1] == 0).all() and codes.min() >= 0 and codes.max() < 16 and codes[:, 2].any()


def test_orpheus_drops_a_frame_that_repeats_the_coarsest_code(parts):
    maker = copy(parts[1])
    codes = torch.tensor([[0, 1, 1], [0, 2, 2], [0, 3, 3], [5, 3, 3], [0, 4, 4]])
    assert torch.equal(maker.drop_repeats(codes), codes)
    maker.layout = SequenceLayout(drops_repeats=True)
    assert torch.equal(maker.drop_repeats(codes), codes[[0, 3, 4]])


@pytest.mark.parametrize("keys", [{"temperature": 1e-39}, {"temperature": 1e-320}, {"top_p": 1e-50}])
def test_a_setting_that_rounds_to_zero_takes_the_likeliest_code(keys):
    logits = torch.tensor([3.0, 9.0, -torch.inf, 8.9])
    assert {choose_code(logits, [], Decoding(**keys), torch.Generator().manual_seed(n)) for n in range(9)} == {1}
