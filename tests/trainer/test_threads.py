"""Test how many CPU threads each rank of a node uses."""

import os

import pytest
import torch

from dstts.trainer.cluster.supervision import supervise
from tests.support.ranks import run_ranks


def count_threads(bindings):
    """Pretend to run on those cores, with as many threads, since the machine may have too few."""
    cores = set(bindings[int(os.environ["RANK"])])
    del os.environ["OMP_NUM_THREADS"]
    os.environ["LOCAL_SIZE"] = str(len(bindings))
    os.sched_getaffinity = lambda pid: cores
    torch.set_num_threads(len(cores))
    supervise(lambda context: print(f"threads={context.ranks.gather(torch.get_num_threads())}"))


@pytest.mark.parametrize(
    ("bindings", "threads"),
    [([range(6)] * 3, [2, 2, 2]), ([range(4), range(4), range(4, 8)], [2, 2, 4])],
)
def test_only_ranks_on_the_same_cores_divide_their_threads(bindings, threads):
    assert f"threads={threads}" in run_ranks(len(bindings), count_threads, bindings).output
