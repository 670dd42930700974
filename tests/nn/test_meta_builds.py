"""Test the shortcuts with which a model's weights are checked before they are used."""

import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.storage.meta_init import build_on_meta
from dstts.storage.tensors import not_finite


def test_a_meta_build_has_the_shapes_of_a_real_one():
    def build():
        return nn.Sequential(
            weight_norm(nn.Conv1d(2, 3, 5)), weight_norm(nn.Conv1d(2, 3, 5), dim=2), weight_norm(nn.Linear(4, 6))
        )

    meta, real = ({name: t.shape for name, t in net.state_dict().items()} for net in (build_on_meta(build), build()))
    assert meta == real


def test_only_infinities_and_nans_are_not_finite_even_if_a_sum_overflows():
    tensors = {
        "large": torch.full((3,), 60_000, dtype=torch.float16),
        "whole": torch.arange(3),
        "both signs": torch.tensor([torch.inf, -torch.inf]),
        "nan": torch.tensor([1, torch.nan]),
    }
    assert not_finite(tensors) == ["both signs", "nan"]
