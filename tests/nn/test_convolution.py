"""Test the fast CPU convolutions against torch's direct ones in double precision."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.nn import toom_cook
from dstts.nn.convolution import Conv1d, ConvTranspose1d, fold_weight_norm, plain_convolutions
from dstts.nn.styletts.adain import SnakeBlock
from dstts.trainer.perf.flops import FlopCounter


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(toom_cook, "_CHUNK_TILES", 32)
    monkeypatch.setattr(toom_cook, "_CHUNK_COLUMNS", 0)


def assert_near(ours, exact, tolerance=2e-6):
    for found, expected in zip(ours, exact, strict=True):
        assert found.shape == expected.shape
        assert (found - expected).norm() <= tolerance * expected.norm()


def with_gradients(output, leaves):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, leaves, weights.to(output.dtype))


def assert_matches_double_precision(layer, *inputs, tolerance=2e-6):
    """Compare a layer's output and gradients with those of its fp64 copy, which runs torch's own kernels."""
    inputs = [each.requires_grad_() for each in inputs]
    exact = deepcopy(layer).double()
    expected = with_gradients(exact(*(each.double() for each in inputs)), [*inputs, *exact.parameters()])
    found = with_gradients(layer(*inputs), [*inputs, *layer.parameters()])
    # A gain or bias before an instance norm has next to no gradient, so rounding errors dominate it.
    kept = [index for index, each in enumerate(expected) if each.norm() > 0.1]
    assert_near([found[index] for index in kept], [expected[index] for index in kept], tolerance)
    with torch.no_grad():
        assert_near([layer(*inputs)], expected[:1], tolerance)


@pytest.mark.parametrize(("taps", "length"), [(3, 8), (3, 12), (5, 16), (7, 8), (7, 20), (11, 24), (11, 32)])
@pytest.mark.parametrize(("clips", "steps", "dilation"), [(1, 1, 1), (1, 1001, 1), (3, 7, 5), (2, 500, 3), (9, 99, 5)])
def test_every_tiling_gives_the_output_and_gradients_of_a_direct_convolution(taps, length, clips, steps, dilation):
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(clips, steps, 6), (10, 6, taps), (10,)]]
    signal, weight, bias = (each.double() for each in leaves)
    exact = F.conv1d(signal.mT, weight, bias, padding="same", dilation=dilation).mT
    ours = toom_cook.Convolution.apply(*leaves, dilation, toom_cook.tiling(taps, length))
    assert_near(with_gradients(ours, leaves), with_gradients(exact, leaves), tolerance=5e-6)


@pytest.mark.parametrize(
    ("options", "steps", "is_tiled"),
    [
        ({"kernel_size": 7, "padding": 9, "dilation": 3}, 700, True),
        ({"kernel_size": 3, "padding": 2, "dilation": 2, "bias": False}, 9, False),
        ({"kernel_size": 1}, 700, False),
        ({"kernel_size": 7}, 700, False),
        ({"kernel_size": 4, "padding": 2}, 700, False),
        ({"kernel_size": 7, "padding": 3, "stride": 2}, 700, False),
        ({"kernel_size": 7, "padding": 3, "groups": 2}, 700, False),
        ({"kernel_size": 7, "padding": 3, "padding_mode": "reflect"}, 700, False),
    ],
)
def test_a_layer_equals_torchs_whichever_algorithm_it_chooses(options, steps, is_tiled):
    layer = Conv1d(64, 48, **options)
    x = torch.randn(2, 64, steps)
    assert_matches_double_precision(layer, x)
    assert isinstance(layer(x).grad_fn.next_functions[0][0], torch.autograd.function.BackwardCFunction) == is_tiled


@pytest.mark.parametrize(("taps", "stride", "padding", "extra"), [(12, 6, 3, 0), (10, 5, 3, 1), (4, 2, 1, 0)])
def test_a_transposed_layer_equals_torchs(taps, stride, padding, extra):
    assert_matches_double_precision(ConvTranspose1d(16, 8, taps, stride, padding, extra), torch.randn(2, 16, 21))


def test_a_snake_block_on_chunks_equals_the_plain_one():
    block = SnakeBlock(64, 7, (1, 3), 4)
    for alpha in [*block.alpha1.parameters(), *block.alpha2.parameters()]:
        nn.init.uniform_(alpha, 0.5, 2)
    x = 3 + torch.randn(2, 1100, 64).mT
    assert toom_cook.cheapest_tiling(x.mT, block.convs1[1].weight, 3)
    before = x.clone()
    assert_matches_double_precision(block, x, torch.randn(2, 4), tolerance=2e-5)
    assert x.equal(before)


def test_flops_are_counted_as_for_a_direct_convolution():
    layer = Conv1d(64, 64, 7, padding=3)
    x = torch.randn(1, 64, 700, requires_grad=True)
    with FlopCounter() as counter:
        counted = layer(x)
    assert counter.total == 3 * 2 * 700 * layer.weight.numel()
    assert counted.equal(layer(x))


def test_plain_convolutions_are_exactly_torchs():
    layer = Conv1d(64, 64, 7, padding=3)
    x = torch.randn(1, 64, 700)
    with plain_convolutions():
        assert layer(x).equal(F.conv1d(x, layer.weight, layer.bias, padding=3))
    assert not layer(x).equal(F.conv1d(x, layer.weight, layer.bias, padding=3))


def test_folding_weight_norm_keeps_the_output_and_the_stored_tensors():
    network = nn.Sequential(weight_norm(Conv1d(4, 6, 3)), weight_norm(ConvTranspose1d(6, 4, 4, 2)))
    network.requires_grad_(False)
    network[1].parametrizations.weight.original0.mul_(torch.rand(6, 1, 1))
    stored = network.state_dict()
    copies = deepcopy(stored)
    x = torch.randn(1, 4, 9)
    expected = network(x)
    torch.testing.assert_close(fold_weight_norm(network)(x), expected)
    torch.testing.assert_close(stored, copies, rtol=0, atol=0)
    assert set(network.state_dict()) == {"0.weight", "0.bias", "1.weight", "1.bias"}
    assert network[0].weight.data_ptr() == stored["0.parametrizations.weight.original1"].data_ptr()
