"""Test the recurrent layers' hand-written gradients against autograd's on each clip alone."""

import pytest
import torch
from torch import nn

from dstts.nn.lengths import Lengths
from dstts.nn.recurrent import Fp32Gru, Fp32Lstm, StepProduct, Steps, lstm

LENGTHS = Lengths.of([7, 3, 5, 1])  # The second clip has rows beyond its end, and the last has none.
WIDTH = 6


def assert_same_with_gradients(ours, theirs, leaves):
    """Check that an output and its gradients match a reference, which has a list of steps for each clip."""
    results = ours[LENGTHS.real], torch.stack([step for clip in theirs for step in clip])
    torch.testing.assert_close(*results)
    slope = torch.randn_like(results[0])
    torch.testing.assert_close(*(torch.autograd.grad((each * slope).sum(), leaves) for each in results))


def test_a_step_has_the_clips_up_to_the_last_that_has_not_ended():
    steps = Steps(LENGTHS)
    x = torch.arange(1, 29).view(4, 7, 1)
    assert steps.sizes == [4, 3, 3, 3, 3, 1, 1]
    assert steps.pack(x)[:7, 0].tolist() == [1, 8, 15, 22, 2, 9, 16]
    assert torch.equal(steps.unpack(steps.pack(x)), x * Lengths.of([7, 5, 5, 1]).real[..., None])


@pytest.mark.parametrize("noise", ["none", "dropout", "zoneout"])
def test_the_lstm_is_torchs_cell_step_by_step(noise):
    torch.manual_seed(0)
    cell = nn.LSTMCell(5, WIDTH)
    x = torch.randn(4, 7, 5, requires_grad=True)
    steps = Steps(LENGTHS)
    first = torch.randn(2, 4, WIDTH)
    chosen = torch.rand(4, 7, WIDTH) < 0.3
    theirs = []
    for clip, count in enumerate(LENGTHS.counts):
        hidden, memory = first[:, clip]
        theirs.append([])
        for step in range(count):
            new, memory = cell(x[clip, step], (hidden, memory))
            own = chosen[clip, step]
            hidden = {"none": new, "dropout": new * ~own / 0.7, "zoneout": torch.where(own, hidden, new)}[noise]
            theirs[-1].append(hidden)
    options = {"dropout": {"gains": steps.pack(~chosen / 0.7)}, "zoneout": {"held": steps.pack(chosen)}}.get(noise, {})
    ours, _ = lstm(steps, steps.pack(x), tuple(first), list(cell.parameters()), **options)
    assert_same_with_gradients(steps.unpack(ours), theirs, [x, *cell.parameters()])


@pytest.mark.parametrize("by_clip", [False, True])
def test_a_matrix_gets_the_gradient_of_all_steps(by_clip):
    torch.manual_seed(0)
    matrix = torch.randn(*[4] * by_clip, WIDTH, WIDTH, requires_grad=True)
    given = torch.randn(4, 7, WIDTH, requires_grad=True)
    steps = Steps(LENGTHS)
    product = StepProduct(steps, matrix, steps.pack(given))
    ours = [torch.ones(4, WIDTH)]
    theirs = []
    for step, clips in enumerate(steps.sizes):
        ours.append(product(step, ours[-1][:clips]).tanh())
    for clip, count in enumerate(LENGTHS.counts):
        states = [torch.ones(WIDTH)]
        for step in range(count):
            states.append((given[clip, step] + states[-1] @ (matrix[clip] if by_clip else matrix)).tanh())
        theirs.append(states[1:])
    assert_same_with_gradients(steps.unpack(torch.cat(ours[1:])), theirs, [matrix, given])


def test_a_bf16_matrixs_gradient_is_not_added_up_in_bf16():
    """Check that gradients are not summed in bf16, where 256 + 1 rounds to 256."""
    matrix = torch.ones(1, 1, dtype=torch.bfloat16, requires_grad=True)
    steps = Steps(Lengths.of([512]))
    product = StepProduct(steps, matrix)
    sum(product(step, torch.ones(1, 1)) for step in range(512)).backward()
    assert matrix.grad == 512


@pytest.mark.parametrize(("own", "kind"), [(Fp32Lstm, nn.LSTM), (Fp32Gru, nn.GRU)])
def test_both_ways_is_torchs_layer_in_fp32_whatever_its_weights(own, kind):
    ours = own(5, WIDTH).bfloat16()
    theirs = kind(5, WIDTH, batch_first=True, bidirectional=True)
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(2, 50, 5).bfloat16()
    assert torch.equal(ours(x)[0], theirs(x.float())[0].bfloat16())
