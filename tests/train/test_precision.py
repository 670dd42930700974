import torch
import torch.nn.functional as F

from dstts.train.cluster.supervision import supervise
from dstts.train.engine.precision import choose_precision
from tests.support.ranks import run_ranks


def convolve(context):
    choose_precision("bf16", context.ranks)
    torch.manual_seed(0)
    for width, kernel, stride in [(8, 8, 1), (16, 8, 8), (16, 16, 8), (16, 32, 16)]:  # 90% off with oneDNN on AMX
        signal, weight = torch.randn(2, width, 300).bfloat16(), torch.randn(width, width, kernel).bfloat16()
        exact = F.conv1d(signal.double(), weight.double(), stride=stride)
        assert (F.conv1d(signal, weight, stride=stride) - exact).norm() < 0.01 * exact.norm()


def test_a_cpu_rank_convolves_correctly_in_bf16():
    run_ranks(1, supervise, convolve)
