from itertools import combinations

import pytest
import torch

from dstts.errors import UserError
from dstts.nn.monotonic import monotonic_path
from tests.support.seeded import noise


def best_of_all_paths(scores):
    tokens, frames = scores.shape
    changes = [torch.tensor(starts) for starts in combinations(range(1, frames), tokens - 1)]
    paths = [torch.eye(tokens)[:, (torch.arange(frames)[:, None] >= starts).sum(1)] for starts in changes]
    return max(paths, key=lambda path: (path * scores).sum())


@pytest.mark.parametrize("shift", [0.0, -50.0])
def test_the_path_is_the_best_of_all_and_stays_out_of_the_padding(shift):
    tokens, frames = zip(*[(count, length) for count in range(1, 6) for length in range(count, 10)], strict=True)
    scores = (noise("scores", len(tokens), 9, 5) + shift).mT
    before = scores.clone()
    expected = torch.zeros(scores.shape)
    for clip, (count, length) in enumerate(zip(tokens, frames, strict=True)):
        expected[clip, :count, :length] = best_of_all_paths(scores[clip, :count, :length])
    for given in (scores, scores.contiguous()):
        assert torch.equal(monotonic_path(given, tokens, frames), expected)
        assert torch.equal(given, before)


def test_impossible_lengths_are_refused():
    with pytest.raises(UserError, match="cannot align 4 tokens to 3 frames"):
        monotonic_path(torch.zeros(1, 4, 5), (4,), (3,))
    with pytest.raises(ValueError, match="exceed"):
        monotonic_path(torch.zeros(1, 4, 5), (4,), (6,))
