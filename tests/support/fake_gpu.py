"""Compute a phase's losses with fake tensors on a CUDA device that need not exist."""

from types import SimpleNamespace

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from dstts.tools.plan.trace import unrolled
from dstts.trainer.batches import to_device


class ShapeOnlyKernels(TorchFunctionMode):
    """Replace CTC and the GRU cell, which have no fake kernels, with code that still fails on mixed devices."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.ctc_loss:
            return (args[0].sum(0)[:, 1:] * args[1]).sum()
        if function in (torch.lstm, torch.gru):
            return unrolled(*args)
        if function is torch.gru_cell:
            return (args[0] @ args[2].T + args[1] @ args[3].T + args[4] + args[5]).chunk(3, dim=1)[0]
        if function is torch.autograd.grad:  # CTC's own gradient. A backward pass would look for the real device.
            return tuple(map(torch.empty_like, args[1]))
        return function(*args, **kwargs or {})


def terms_on_fake_gpu(recipe, phase, batch, left_behind=None):
    used = {name for update in phase.updates for name in update.trains + update.reads}
    modules = {name: recipe.components[name].build() for name in used}
    with FakeTensorMode(allow_non_fake_inputs=True), ShapeOnlyKernels():
        for module in modules.values():
            for submodule in module.modules():
                for table in (submodule._parameters, submodule._buffers):
                    for key, tensor in table.items():
                        if tensor is not None and key != left_behind:
                            table[key] = torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")
        batch = to_device(batch, torch.device("cuda"))
        terms = {}
        for update in phase.updates:
            terms |= update.losses(SimpleNamespace(**modules), batch)
            if update.commit:
                update.commit(modules, {name: term.total for name, term in terms.items()})
    return terms
