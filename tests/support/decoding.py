"""Run the decoding loop on a list of prompts, and imitate a GPU's way of decoding on the CPU."""

from itertools import zip_longest

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dstts.api import Request
from dstts.api.generation import DecodingBatch
from dstts.nn import cached_transformer, generation


def request(seed, temperature=None):
    return Request("", "en", None, temperature, seed)


def finish(sequences):
    """Read the iterators of several sequences in turn, and return the last result of each."""
    results = [None] * len(sequences)
    for drafts in zip_longest(*sequences):
        results = [draft or result for draft, result in zip(drafts, results, strict=True)]
    return results


@torch.no_grad()
def generate(decoder, settings, prompts, limits, seeds, temperature=None):
    batch = DecodingBatch(decoder, settings, prompts[0].device)
    requests = [request(seed, temperature) for seed in seeds]
    return finish([batch.generate(*each) for each in zip(prompts, limits, requests, strict=True)])


class Recording(TorchDispatchMode):
    """Record operators with their arguments, and run them again on the same memory, as a CUDA graph does."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        assert operator.overloadpacket not in HOST_OPERATORS, f"a CUDA graph cannot capture {operator}"
        result = operator(*arguments, **(options or {}))
        self.calls.append((operator, arguments, options or {}, result))
        return result

    def replay(self):
        for operator, arguments, options, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(operator(*arguments, **options)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


# These read a tensor's values on the host, or make a tensor from the host's values.
HOST_OPERATORS = {
    getattr(torch.ops.aten, name)
    for name in ("item", "_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "lift_fresh")
}


def decode_as_on_a_gpu(monkeypatch):
    """Make the loop decode in rounds and replay recorded steps, and return the list of recordings."""
    recordings = []

    def capture(function, device):
        with Recording() as recording:
            result = function()
        recordings.append(recording)
        return lambda: recording.replay() or result

    monkeypatch.setattr(generation, "is_gpu", lambda device: True)
    monkeypatch.setattr(cached_transformer, "capture", capture)
    return recordings
