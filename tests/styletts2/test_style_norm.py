import torch
import torch.nn.functional as F

from dstts.nn.styletts.adain import AdaptiveInstanceNorm

CUDA_GRID = 65_535


def test_many_clips_stay_within_cudas_grid_and_are_each_normalised_alone(monkeypatch):
    groups = []
    group_norm = torch.group_norm
    monkeypatch.setattr(torch, "group_norm", lambda x, n, *rest: groups.append(n) or group_norm(x, n, *rest))
    torch.manual_seed(0)
    norm = AdaptiveInstanceNorm(1090, 4).double()  # This is the decoder's width.
    x, style = (torch.randn(61, *shape, dtype=torch.float64, requires_grad=True) for shape in [(1090, 5), (4,)])
    gain, shift = norm.fc(style)[..., None].chunk(2, dim=1)
    ours = norm(x, style)
    plain = F.instance_norm(x) * (1 + gain) + shift

    assert max(groups) <= CUDA_GRID < sum(groups)
    torch.testing.assert_close(ours, plain)
    weights = torch.randn_like(x)
    torch.testing.assert_close(*(torch.autograd.grad(each, (x, style), weights) for each in (ours, plain)))
