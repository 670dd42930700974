import pytest
import torch
import torch.nn.functional as F

from dstts.errors import UserError
from dstts.trainer.cluster.supervision import supervise
from dstts.trainer.engine.precision import avoid_wrong_convolutions, choose_precision, precision_for
from tests.support.ranks import run_ranks

GTX_1080 = (6, 1)
V100 = (7, 0)
T4 = (7, 5)
A100 = (8, 0)
H100 = (9, 0)


def convolve(context):
    choose_precision("bf16", context.ranks)
    avoid_wrong_convolutions(torch.nn.Conv1d(1, 1, 1), "bf16", context.ranks.device)
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    torch.manual_seed(0)
    for width, kernel, stride in [(8, 8, 1), (16, 8, 8), (16, 16, 8), (16, 32, 16)]:  # 90% off with oneDNN on AMX
        signal = torch.randn(2, width, 300).bfloat16()
        weight = torch.randn(width, width, kernel).bfloat16()
        exact = F.conv1d(signal.double(), weight.double(), stride=stride)
        assert (F.conv1d(signal, weight, stride=stride) - exact).norm() < 0.01 * exact.norm()


def test_a_cpu_rank_convolves_correctly_in_bf16():
    run_ranks(1, supervise, convolve)


@pytest.mark.parametrize(
    ("gpus", "precision"),
    [([], "fp32"), ([GTX_1080], "fp32"), ([H100, GTX_1080], "fp32"), ([A100, V100], "fp16"), ([A100, H100], "bf16")],
)
def test_auto_is_the_best_precision_that_every_gpu_has(gpus, precision):
    assert precision_for("auto", gpus) == precision_for(precision, gpus) == precision


@pytest.mark.parametrize(
    ("wanted", "oldest", "advice"), [("bf16", T4, "fp16"), ("bf16", GTX_1080, "fp32"), ("fp16", GTX_1080, "fp32")]
)
def test_a_precision_that_one_gpu_lacks_is_refused_with_one_that_works(wanted, oldest, advice):
    with pytest.raises(UserError, match=f"supports {wanted}. Use {advice}, or auto"):
        precision_for(wanted, [A100, oldest])


def test_deepspeeds_switch_allows_fp16_on_older_cards(monkeypatch):
    monkeypatch.setenv("DS_ALLOW_DEPRECATED_FP16", "1")
    assert [precision_for(wanted, [GTX_1080]) for wanted in ("fp16", "auto")] == ["fp16", "fp32"]


def test_a_cpu_gives_up_its_fast_bf16_kernels_only_for_a_convolution(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", True)
    for layer, precision in [(torch.nn.Linear(1, 1), "bf16"), (torch.nn.Conv1d(1, 1, 1), "fp32")]:
        avoid_wrong_convolutions(layer, precision, torch.device("cpu"))
    assert torch.backends.mkldnn.enabled
    avoid_wrong_convolutions(torch.nn.Sequential(layer), "bf16", torch.device("cpu"))
    assert not torch.backends.mkldnn.enabled
