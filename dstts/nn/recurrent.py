"""Implement recurrent layers for networks whose weights may be in 16 bits, or sharded by ZeRO-3.

In these loops, matrix products run in the weights' precision, but the state stays in fp32 so that rounding errors do
not accumulate. Each step multiplies only what depends on the previous step, and a weight's gradient is one product over
all steps. Autograd would instead make a gradient as large as the weight at each step, and sum those in 16 bits.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from dstts.nn.lengths import Lengths

State = tuple[Tensor, ...]


class LayerWeights(nn.Module):
    """Hold a layer's parameters, and return copies of them when called, so that a loop can use them under ZeRO-3.

    The copies remain valid after ZeRO-3 has released the gathered parameters.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        for name, parameter in layer.named_parameters():
            self.register_parameter(name, parameter)

    def forward(self, dtype: torch.dtype | None = None) -> list[Tensor]:
        return [parameter.to(dtype, copy=True) for parameter in self.parameters()]


class Steps:
    """Record which clips of a batch a recurrent loop processes at each time step, and pack tensors accordingly.

    A step processes every clip up to the last one that has not ended, so put the longest clips first. A packed tensor
    has one row for each of those clips, step after step. Unlike PyTorch's packed sequences, this never makes the host
    wait for the device.
    """

    def __init__(self, lengths: Lengths) -> None:
        self._clips, steps = lengths.real.shape
        reaches = list(accumulate(reversed(lengths.counts), max))
        self.sizes = [sum(step < reach for reach in reaches) for step in range(steps)]
        idle = lengths.real.flip(0).cumsum(0).flip(0) == 0
        places = idle.T.flatten().byte().argsort(stable=True)[: sum(self.sizes)]
        self._places = places % self._clips * steps + places // self._clips

    def pack(self, x: Tensor) -> Tensor:
        """Pack a padded tensor of shape (clips, steps, width) into (rows, width), ordered by time step."""
        return x.flatten(0, 1).index_select(0, self._places)

    def unpack(self, rows: Tensor) -> Tensor:
        """Turn packed rows back into a padded tensor of shape (clips, steps, width), with zeros as padding."""
        padded = rows.new_zeros(self._clips * len(self.sizes), rows.shape[1])
        return padded.index_copy_(0, self._places, rows).unflatten(0, (self._clips, -1))

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(self.sizes)


class StepProduct:
    """Multiply a recurrent loop's input by a weight matrix at each step, but compute the matrix's gradient only once.

    That gradient is one product over all steps. The matrix may be shared, or there may be one for each clip. Each
    step's product is added to that step's rows of `given`, and is returned in fp32.
    """

    def __init__(self, steps: Steps, matrix: Tensor, given: Tensor | None = None) -> None:
        if given is None:
            given = matrix.new_zeros(()).expand(sum(steps.sizes), matrix.shape[-1])
        self._inputs: dict[int, Tensor] = {}  # These are keyed by step, since a recomputed step runs twice.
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
    """Compute the gradient of a recurrent loop's weight matrix in one matrix product over all time steps.

    The forward pass returns `given` unchanged. That tensor is added to every step's product, and so receives the
    gradients of all those products.
    """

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
        return gradient, (gradient.T @ inputs).T, None, None  # This has the layout of the untransposed weight.


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Return an LSTM's next hidden state and cell state, given its gates before their activation functions."""
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-1)
    cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), candidate.tanh())
    return output_gate.sigmoid() * cell.tanh(), cell


def lstm(
    steps: Steps,
    x: Tensor,
    state: State,
    weights: Sequence[Tensor],
    gains: Tensor | None = None,
    held: Tensor | None = None,
) -> tuple[Tensor, State]:
    """Run an LSTM over packed time steps with dropout or zoneout on its hidden state, which cuDNN cannot do.

    Dropout multiplies the hidden state by `gains`. Zoneout keeps its previous value wherever `held` is true. No
    gradient flows through the initial or the final `state`.
    """
    input_weight, hidden_weight, *biases = weights
    given = nn.functional.linear(x.to(input_weight.dtype), input_weight, biases[0] + biases[1])
    hiddens, *last = _Lstm.apply(given, hidden_weight, state, steps, gains, held)
    return hiddens, tuple(last)


class _Lstm(torch.autograd.Function):
    """Run an LSTM loop with a hand-written backward pass, which computes the local derivatives of all steps at once.

    Each step then launches a third as many kernels as it would under autograd.
    """

    @staticmethod
    def forward(
        ctx: Any, given: Tensor, weight: Tensor, state: State, steps: Steps, gains: Tensor | None, held: Tensor | None
    ) -> tuple[Tensor, ...]:
        gates = given.clone()
        matrix = weight.T
        hidden, cell = state
        history = []
        for step_gates, gain, holds in _by_step(steps, gates, gains, held):
            before = hidden[: len(step_gates)]
            cell_before = cell[: len(step_gates)]
            hidden, cell = lstm_cell(step_gates.addmm_(before.to(step_gates.dtype), matrix).float(), cell_before)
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
    def backward(ctx: Any, grad_hiddens: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, hiddens_before, cells_before, gains, held = ctx.saved_tensors
        slopes = _slopes(gates.float(), cells_before, gains, held)
        grad_gates = torch.empty_like(gates)
        rows = _by_step(ctx.steps, grad_gates, grad_hiddens.clone(), held, *slopes)
        grad_cells = torch.zeros_like(rows[0][1])
        for step, (grad_step, grad_hidden, holds, gate_slopes, cell_slope, forget_gate) in reversed(
            list(enumerate(rows))
        ):
            grad_cell = grad_cells[: len(grad_step)].addcmul_(grad_hidden, cell_slope)
            torch.mul(torch.cat([grad_cell, grad_cell, grad_cell, grad_hidden], dim=1), gate_slopes, out=grad_step)
            if step:
                grad_cell *= forget_gate
                grad_previous = rows[step - 1][1][: len(grad_step)].add_(grad_step @ weight)
                if holds is not None:
                    grad_previous.addcmul_(grad_hidden, holds)
        grad_weight = grad_gates.T @ hiddens_before if ctx.needs_input_grad[1] else None
        return grad_gates, grad_weight, None, None, None, None


def _by_step(steps: Steps, *packed: Tensor | None) -> list[tuple[Any, ...]]:
    columns = ([None] * len(steps.sizes) if each is None else steps.split(each) for each in packed)
    return list(zip(*columns, strict=True))


def _slopes(gates: Tensor, cells_before: Tensor, gains: Tensor | None, held: Tensor | None) -> tuple[Tensor, ...]:
    """Return the LSTM's local derivatives for all time steps at once.

    The first result holds the derivatives of the cell state with respect to three gates, and of the hidden state with
    respect to the output gate. The second is that of the hidden state with respect to the cell state. The third is that
    of the cell state with respect to the previous one.
    """
    chunks = gates.chunk(4, dim=1)
    input_gate, forget_gate, output_gate = (chunks[index].sigmoid() for index in (0, 1, 3))
    candidate = chunks[2].tanh()
    tanh_cell = torch.addcmul(forget_gate * cells_before, input_gate, candidate).tanh()
    # Each of these takes an upstream factor and the activation's output.
    sigmoid_backward = torch.ops.aten.sigmoid_backward
    tanh_backward = torch.ops.aten.tanh_backward
    output_slope = sigmoid_backward(tanh_cell, output_gate)
    cell_slope = tanh_backward(output_gate, tanh_cell)
    for slope in (output_slope, cell_slope):
        if gains is not None:
            slope *= gains
        if held is not None:
            slope.masked_fill_(held, 0)
    gate_slopes = [
        sigmoid_backward(candidate, input_gate),
        sigmoid_backward(cells_before, forget_gate),
        tanh_backward(input_gate, candidate),
        output_slope,
    ]
    return torch.cat(gate_slopes, dim=1), cell_slope, forget_gate


class _Fp32Rnn(nn.RNNBase):
    """Run a bidirectional RNN in fp32 whatever its weights' dtype, since only the newest cuDNN supports bf16."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, batch_first=True, bidirectional=True)  # type: ignore[call-arg, arg-type]

    def forward(self, x: Any, hx: Any = None) -> Any:
        weights = [parameter.float() for parameter in self.parameters()]
        first = weights[0].new_zeros(2, len(x), self.hidden_size)
        run: Any = torch.lstm if isinstance(self, nn.LSTM) else torch.gru
        # These are has_biases, num_layers, dropout, train, bidirectional and batch_first.
        options = (True, 1, 0.0, torch.is_grad_enabled(), True, True)
        output, *last = run(x.float(), (first, first) if run is torch.lstm else first, weights, *options)
        return output.to(x.dtype), last


class Fp32Lstm(_Fp32Rnn, nn.LSTM):
    """Run a bidirectional LSTM over a batch of shape (clips, time, width), always in fp32."""


class Fp32Gru(_Fp32Rnn, nn.GRU):
    """Run a bidirectional GRU over a batch of shape (clips, time, width), always in fp32."""
