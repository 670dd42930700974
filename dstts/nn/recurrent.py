"""Recurrences for networks whose weights may have 16 bits, and which ZeRO-3 may have partitioned.

In a loop written here, the products have the weights' precision and the state has fp32, since rounding would add up.
A step multiplies only what depends on the step before, and a weight's gradient is one product over all steps. Autograd
would make one for each step, as large as the weight, and add them up in 16 bits.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from dstts.nn.lengths import Lengths

State = tuple[Tensor, ...]


class LayerWeights(nn.Module):
    """A layer's weights, without its arithmetic. A call returns copies, which outlast ZeRO-3's release of them."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        for name, parameter in layer.named_parameters():
            self.register_parameter(name, parameter)

    def forward(self, dtype: torch.dtype | None = None) -> list[Tensor]:
        return [parameter.to(dtype, copy=True) for parameter in self.parameters()]


class Steps:
    """Which clips a loop works on at each step: all up to the last that has not ended. So put the longest first.

    A packed tensor has a row for each of those clips, step after step. Unlike torch's packing, this never makes the
    host wait for the device.
    """

    def __init__(self, lengths: Lengths) -> None:
        self._clips, steps = lengths.real.shape
        reaches = list(accumulate(reversed(lengths.counts), max))
        self.sizes = [sum(step < reach for reach in reaches) for step in range(steps)]
        idle = lengths.real.flip(0).cumsum(0).flip(0) == 0
        places = idle.T.flatten().byte().argsort(stable=True)[: sum(self.sizes)]
        self._places = places % self._clips * steps + places // self._clips

    def pack(self, x: Tensor) -> Tensor:
        """(clips, steps, width) -> (rows, width)"""
        return x.flatten(0, 1).index_select(0, self._places)

    def unpack(self, rows: Tensor) -> Tensor:
        """With zeros where a clip has no row."""
        whole = rows.new_zeros(self._clips * len(self.sizes), rows.shape[1])
        return whole.index_copy_(0, self._places, rows).unflatten(0, (self._clips, -1))

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(self.sizes)


class StepProduct:
    """`x @ matrix` in fp32, for an `x` that is known only at its step. There may be a matrix for each clip.

    It is added to that step's rows of `given`.
    """

    def __init__(self, steps: Steps, matrix: Tensor, given: Tensor | None = None) -> None:
        if given is None:
            given = matrix.new_zeros(()).expand(sum(steps.sizes), matrix.shape[-1])
        self._inputs: dict[int, Tensor] = {}  # by step, since a recomputed one comes twice
        given = _MatrixGradient.apply(given, matrix, self._inputs, steps)
        self._matrix = matrix.detach()
        self._given = steps.split(given if matrix.ndim == 2 else given[:, None])

    def __call__(self, step: int, x: Tensor) -> Tensor:
        x = x.to(self._matrix.dtype)
        self._inputs[step] = x.detach()
        if self._matrix.ndim == 2:
            return torch.addmm(self._given[step], x, self._matrix).float()
        return torch.baddbmm(self._given[step], x[:, None], self._matrix[: len(x)]).squeeze(1).float()


class _MatrixGradient(torch.autograd.Function):
    """Passes `given` on. Its gradient is that of all steps' products, from which the matrix's follows."""

    @staticmethod
    def forward(ctx: Any, given: Tensor, matrix: Tensor, inputs: dict[int, Tensor], steps: Steps) -> Tensor:
        ctx.inputs = inputs
        ctx.steps = steps
        ctx.by_clip = matrix.ndim == 3
        return given.view_as(given)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.needs_input_grad[1]:
            return gradient, None, None, None
        inputs = torch.cat(list(ctx.inputs.values()))
        if ctx.by_clip:
            return gradient, ctx.steps.unpack(inputs).mT @ ctx.steps.unpack(gradient), None, None
        return gradient, (gradient.T @ inputs).T, None, None  # laid out like the weight, whose transpose the matrix is


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """From the gates before their activation to the next hidden state and cell."""
    admit, keep, candidate, emit = gates.chunk(4, dim=-1)
    cell = torch.addcmul(keep.sigmoid() * cell, admit.sigmoid(), candidate.tanh())
    return emit.sigmoid() * cell.tanh(), cell


def lstm(
    steps: Steps,
    x: Tensor,
    state: State,
    weights: Sequence[Tensor],
    gains: Tensor | None = None,
    held: Tensor | None = None,
) -> tuple[Tensor, State]:
    """An `nn.LSTMCell` over packed rows, with noise in its hidden state, for which cuDNN has no kernel.

    That state is multiplied by `gains`, which is dropout, and stays as it was where it is `held`, which is zoneout.
    No gradient passes through the first or the last `state`.
    """
    from_input, from_state, *biases = weights
    given = nn.functional.linear(x.to(from_input.dtype), from_input, biases[0] + biases[1])
    hiddens, *last = _Lstm.apply(given, from_state, state, steps, gains, held)
    return hiddens, tuple(last)


class _Lstm(torch.autograd.Function):
    """The backward pass takes the slopes of all steps at once, which leaves a third of autograd's kernels to each."""

    @staticmethod
    def forward(
        ctx: Any, given: Tensor, weight: Tensor, state: State, steps: Steps, gains: Tensor | None, held: Tensor | None
    ) -> tuple[Tensor, ...]:
        gates = given.clone()
        matrix = weight.T
        (hidden, cell) = state
        history = []
        for own, gain, holds in _by_step(steps, gates, gains, held):
            before = hidden[: len(own)]
            cell_before = cell[: len(own)]
            hidden, cell = lstm_cell(own.addmm_(before.to(own.dtype), matrix).float(), cell_before)
            if gain is not None:
                hidden *= gain
            if holds is not None:
                hidden = torch.where(holds, before, hidden)
            history.append((hidden, before, cell_before))
        hiddens, hiddens_before, cells_before = map(torch.cat, zip(*history, strict=True))
        ctx.save_for_backward(gates, weight, hiddens_before.to(weight.dtype), cells_before, gains, held)
        ctx.mark_non_differentiable(hidden, cell)
        ctx.steps = steps
        return hiddens, hidden, cell

    @staticmethod
    def backward(ctx: Any, of_hiddens: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, hiddens_before, cells_before, gains, held = ctx.saved_tensors
        slopes = _slopes(gates.float(), cells_before, gains, held)
        of_gates = torch.empty_like(gates)
        rows = _by_step(ctx.steps, of_gates, of_hiddens.clone(), held, *slopes)
        of_cells = torch.zeros_like(rows[0][1])
        for step, (of_own, of_hidden, holds, by_gates, by_cell, keep) in reversed(list(enumerate(rows))):
            of_cell = of_cells[: len(of_own)].addcmul_(of_hidden, by_cell)
            torch.mul(torch.cat([of_cell, of_cell, of_cell, of_hidden], dim=1), by_gates, out=of_own)
            if step:
                of_cell *= keep
                of_before = rows[step - 1][1][: len(of_own)].add_(of_own @ weight)
                if holds is not None:
                    of_before.addcmul_(of_hidden, holds)
        return of_gates, of_gates.T @ hiddens_before if ctx.needs_input_grad[1] else None, None, None, None, None


def _by_step(steps: Steps, *packed: Tensor | None) -> list[tuple[Any, ...]]:
    columns = ([None] * len(steps.sizes) if each is None else steps.split(each) for each in packed)
    return list(zip(*columns, strict=True))


def _slopes(gates: Tensor, cells_before: Tensor, gains: Tensor | None, held: Tensor | None) -> tuple[Tensor, ...]:
    """Of the cell by three gates and the hidden state by the fourth; of that by the cell; of the cell by the last."""
    admit, keep, candidate, emit = gates.chunk(4, dim=1)
    admit = admit.sigmoid()
    keep = keep.sigmoid()
    candidate = candidate.tanh()
    emit = emit.sigmoid()
    shown = torch.addcmul(keep * cells_before, admit, candidate).tanh()
    # (factor, their result)
    by_sigmoid = torch.ops.aten.sigmoid_backward
    by_tanh = torch.ops.aten.tanh_backward
    by_emit = by_sigmoid(shown, emit)
    by_cell = by_tanh(emit, shown)
    for slope in (by_emit, by_cell):
        if gains is not None:
            slope *= gains
        if held is not None:
            slope.masked_fill_(held, 0)
    by_gates = [by_sigmoid(candidate, admit), by_sigmoid(cells_before, keep), by_tanh(admit, candidate), by_emit]
    return torch.cat(by_gates, dim=1), by_cell, keep


class Fp32Lstm(nn.LSTM):
    """Both ways over (clips, time, width), in fp32 whatever its weights: only the newest cuDNN has bf16."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, batch_first=True, bidirectional=True)

    def forward(self, x: Any, hx: Any = None) -> Any:
        return _both_ways_in_fp32(self, x)


class Fp32Gru(nn.GRU):
    """Like `Fp32Lstm`."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, batch_first=True, bidirectional=True)

    def forward(self, x: Any, hx: Any = None) -> Any:
        return _both_ways_in_fp32(self, x)


def _both_ways_in_fp32(layer: nn.LSTM | nn.GRU, x: Tensor) -> tuple[Tensor, Any]:
    weights = [parameter.float() for parameter in layer.parameters()]
    first = weights[0].new_zeros(2, len(x), layer.hidden_size)
    run: Any = torch.lstm if isinstance(layer, nn.LSTM) else torch.gru
    # With biases, one layer, no dropout; then both ways, and clips first.
    options = (True, 1, 0.0, torch.is_grad_enabled(), True, True)
    output, *last = run(x.float(), (first, first) if run is torch.lstm else first, weights, *options)
    return output.to(x.dtype), last
