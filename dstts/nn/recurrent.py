"""Recurrences for networks whose weights may have 16 bits, and which ZeRO-3 may have partitioned.

In a loop written here, the products have the weights' precision and the state has fp32, since its rounding would add up.
A step multiplies only what depends on the step before, and a weight's gradient is one product over all steps. Autograd
would make one for each step, as large as the weight, and add them up in 16 bits.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

State = tuple[Tensor, ...]


class LayerWeights(nn.Module):
    """A layer's weights, without its arithmetic. A call returns copies, which outlast ZeRO-3's release of them."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        for name, parameter in layer.named_parameters():
            self.register_parameter(name, parameter)

    def forward(self, dtype: torch.dtype | None = None) -> list[Tensor]:
        return [parameter.to(dtype, copy=True) for parameter in self.parameters()]


class StepProduct:
    """`given[step] + x @ matrix` in fp32, for an `x` that is known only at that step. The matrix may be a batch."""

    def __init__(self, given: Tensor, matrix: Tensor) -> None:
        self._inputs: dict[int, Tensor] = {}  # by step, since a recomputed one comes twice
        self._given = _MatrixGradient.apply(given, matrix, self._inputs).unbind()
        self._matrix, self._product = matrix.detach(), torch.addmm if matrix.ndim == 2 else torch.baddbmm

    def __call__(self, step: int, x: Tensor) -> Tensor:
        x = x.to(self._matrix.dtype)
        self._inputs[step] = x.detach()
        return self._product(self._given[step], x, self._matrix).float()


class _MatrixGradient(torch.autograd.Function):
    """Passes `given` on. Its gradient is that of all steps' products, from which the matrix's follows."""

    @staticmethod
    def forward(ctx: Any, given: Tensor, matrix: Tensor, inputs: dict[int, Tensor]) -> Tensor:
        ctx.inputs = inputs
        return given.view_as(given)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        if not ctx.needs_input_grad[1]:
            return gradient, None, None
        inputs = torch.cat(list(ctx.inputs.values()), dim=-2)
        return gradient, (gradient.movedim(0, -3).flatten(-3, -2).mT @ inputs).mT, None


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """From the gates before their activation to the next hidden state and cell."""
    admit, keep, candidate, emit = gates.chunk(4, dim=-1)
    cell = torch.addcmul(keep.sigmoid() * cell, admit.sigmoid(), candidate.tanh())
    return emit.sigmoid() * cell.tanh(), cell


def lstm(
    x: Tensor, state: State, weights: Sequence[Tensor], gains: Tensor | None = None, held: Tensor | None = None
) -> tuple[Tensor, State]:
    """An `nn.LSTMCell` over (steps, clips, width), with noise in its hidden state, for which cuDNN has no kernel.

    That state is multiplied by `gains`, which is dropout, and stays as it was where it is `held`, which is zoneout.
    No gradient passes through the first or the last `state`.
    """
    from_input, from_state, *biases = weights
    given = nn.functional.linear(x.to(from_input.dtype), from_input, biases[0] + biases[1])
    hiddens, cell = _Lstm.apply(given, from_state, *state, gains, held)
    return hiddens, (hiddens[-1].detach(), cell)


class _Lstm(torch.autograd.Function):
    """The backward pass takes the slopes of all steps at once, which leaves five kernels for each."""

    @staticmethod
    def forward(
        ctx: Any, given: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, gains: Tensor | None, held: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        gates, matrix, hiddens, cells = given.clone(), weight.T, [hidden], [cell]
        for step, own in enumerate(gates):
            hidden, cell = lstm_cell(torch.addmm(own, hidden.to(own.dtype), matrix, out=own).float(), cell)
            if gains is not None:
                hidden *= gains[step]
            if held is not None:
                hidden = torch.where(held[step], hiddens[-1], hidden)
            hiddens.append(hidden)
            cells.append(cell)
        states = torch.stack(hiddens)
        ctx.save_for_backward(gates, weight, states, torch.stack(cells), gains, held)
        ctx.mark_non_differentiable(cell)
        return states[1:], cell

    @staticmethod
    def backward(ctx: Any, of_outputs: Tensor, of_cell: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, hiddens, cells, gains, held = ctx.saved_tensors
        slopes, through_cell, keep = _slopes(gates.float(), cells)
        of_gates, of_hidden = torch.empty_like(gates), of_outputs[-1]
        for step in reversed(range(len(gates))):
            of_new = of_hidden if gains is None else of_hidden * gains[step]
            if held is not None:
                of_new = of_new.masked_fill(held[step], 0)
            of_cell = torch.addcmul(of_cell, of_new, through_cell[step])
            torch.mul(torch.cat([of_cell, of_cell, of_cell, of_new], dim=1), slopes[step], out=of_gates[step])
            if step:
                direct = of_outputs[step - 1]
                if held is not None:
                    direct = torch.addcmul(direct, of_hidden, held[step])
                of_hidden, of_cell = direct + of_gates[step] @ weight, of_cell * keep[step]
        of_weight = None
        if ctx.needs_input_grad[1]:
            of_weight = of_gates.flatten(0, 1).T @ hiddens[:-1].flatten(0, 1).to(weight.dtype)
        return of_gates, of_weight, None, None, None, None


def _slopes(gates: Tensor, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of the cell by three gates and the hidden state by the fourth; of that by the cell; of the cell by the last."""
    admit, keep, candidate, emit = gates.chunk(4, dim=-1)
    admit, keep, candidate, emit, shown = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid(), cells[1:].tanh()
    by_sigmoid, by_tanh = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
    slopes = by_sigmoid(candidate, admit), by_sigmoid(cells[:-1], keep), by_tanh(admit, candidate), by_sigmoid(shown, emit)
    return torch.cat(slopes, dim=-1), by_tanh(emit, shown), keep


class BothWays(LayerWeights):
    """A bidirectional LSTM or GRU over (clips, time, width), in fp32: only the newest cuDNN has them in bf16."""

    def __init__(self, kind: type[nn.LSTM | nn.GRU], inputs: int, width: int) -> None:
        super().__init__(kind(inputs, width, bidirectional=True))
        self.width, self.has_cell = width, kind is nn.LSTM

    def forward(self, x: Tensor) -> tuple[Tensor]:  # type: ignore[override]
        weights, first = super().forward(torch.float32), x.new_zeros(2, len(x), self.width).float()
        run, state = (torch.lstm, (first, first)) if self.has_cell else (torch.gru, first)
        # With biases, one layer, no dropout; then both ways, and clips first.
        return (run(x.float(), state, weights, True, 1, 0.0, torch.is_grad_enabled(), True, True)[0].to(x.dtype),)
