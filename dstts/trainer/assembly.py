"""Build the networks that a training phase needs, in the same way whether the phase is starting or being resumed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dstts.api.spec import Update, derive_seed
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.mapped import LazyTensors, layout_of
from dstts.storage.meta_init import build_on_meta, build_selectively, fill, in_fp32
from dstts.storage.tensors import check_tensors, named_tensors
from dstts.trainer.components import choose_trained, compile_methods, recompute_blocks, without_frozen
from dstts.trainer.engine.optimizer import SteeredOptimizer
from dstts.trainer.engine.part import Part, Replica
from dstts.trainer.engine.precision import DTYPES, avoid_wrong_convolutions, round_frozen
from dstts.trainer.engine.zero import Engine
from dstts.trainer.internals import configure_compiler
from dstts.trainer.job import Job
from dstts.trainer.perf.memory import release_freed_memory
from dstts.trainer.schedule import PlannedPhase


class Blueprint(NamedTuple):
    """Hold a component's module together with the weights that have yet to be loaded into it."""

    module: nn.Module
    weights: Mapping[str, Tensor]


def blueprint(job: Job, name: str, checkpoint: Checkpoint | None) -> Blueprint:
    """Build a component's module and find its newest weights, without reading stored weights into memory yet.

    The weights come from the checkpoint, or else from a pretrained model, another component or the run's seed.
    """
    component = job.recipe.components[name]
    weights: Mapping[str, Any]
    if checkpoint and checkpoint.has(name):
        weights = checkpoint.weights(name)
        if component.grows:
            weights = _with_new_rows(weights, blueprint(job, name, None).weights)
        return _checked(job, name, _shell(job, name), weights, f"'{name}' in {checkpoint.folder}")
    if component.pretrained:
        shell = _shell(job, name)
        return _checked(job, name, shell, component.pretrained(shell), f"the pretrained '{name}'")
    if component.starts_as and not component.load_pretrained:
        weights = blueprint(job, component.starts_as, checkpoint).weights
        return _checked(job, name, _shell(job, name), weights, f"'{component.starts_as}'")
    with _seeded(job, name):
        module = in_fp32(component.build())
    if component.load_pretrained:
        component.load_pretrained(module)
    return Blueprint(module, {key: tensor.detach() for key, tensor in named_tensors(module).items()})


def _shell(job: Job, name: str) -> nn.Module:
    with _seeded(job, name):
        return in_fp32(build_on_meta(job.recipe.components[name].build))


def _with_new_rows(stored: Mapping[str, Tensor], initial: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Extend each stored tensor along its first dimension with the rows that only the initial tensor has."""
    return {key: torch.cat([rows, initial[key][len(rows) :]]) for key, rows in stored.items()}


def _checked(job: Job, name: str, shell: nn.Module, weights: Mapping[str, Any], source: str) -> Blueprint:
    """Check that the weights fit a module on the meta device, and randomly initialise those that no file provides.

    Non-persistent buffers that the module derived from a parameter are on the meta device too, and are rebuilt here.
    """
    tensors = named_tensors(shell)
    layout = layout_of(weights)
    derived = {key: tensor for key, tensor in tensors.items() if callable(layout.get(key))}
    check_tensors(shell, {**layout, **derived}, source)
    shapes = {key: tensor.shape for key, tensor in tensors.items() if layout[key] is tensor or key in derived}
    meta_buffers = {key: buffer for key, buffer in shell.named_buffers() if buffer.is_meta and key not in weights}
    if not shapes and not meta_buffers:
        return Blueprint(shell, weights)

    with _seeded(job, name):
        initialised = build_selectively(job.recipe.components[name].build, set(shapes.values()))
    for key, buffer in meta_buffers.items():
        owner, _, attribute = key.rpartition(".")
        setattr(shell.get_submodule(owner), attribute, initialised.get_buffer(key).to(buffer.dtype))
    initial = {key: tensor.detach() for key, tensor in named_tensors(initialised).items() if key in shapes}
    initial |= {key: weights[key](initial[key]) for key in derived}
    return Blueprint(shell, {**weights, **initial} if initial else weights)


def build_module(job: Job, name: str, checkpoint: Checkpoint | None) -> nn.Module:
    """Build a component on the CPU, unsharded and in fp32, and load its newest weights."""
    module, weights = blueprint(job, name, checkpoint)
    fill(module, weights, torch.device("cpu"))
    return module


@contextmanager
def _seeded(job: Job, name: str) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(job.config.seed, "init", name))
        yield


def assemble(job: Job, phase: PlannedPhase, checkpoint: Checkpoint | None) -> tuple[dict[str, Part], list[Update]]:
    """Build the networks that a training phase uses, and wrap each for ZeRO or data-parallel execution.

    Also return the phase's optimizer updates, adjusted so that they do not train what the config has frozen.
    """
    updates = job.recipe.phases[phase.index].updates
    parts = {}
    for name in dict.fromkeys(name for update in updates for name in update.trains + update.reads):
        built = job.ranks.run_on_all_ranks(partial(blueprint, job, name, checkpoint))
        choose_trained(built.module.train(), name, phase, updates)
        parts[name] = _make_part(job, name, built, checkpoint, updates)
        release_freed_memory()
    return parts, without_frozen(updates, {name for name, part in parts.items() if part.trained})


def _make_part(
    job: Job, name: str, built: Blueprint, checkpoint: Checkpoint | None, updates: tuple[Update, ...]
) -> Part:
    component = job.recipe.components[name]
    module, weights = built
    earlier = checkpoint if checkpoint and checkpoint.has(name) else None

    def make_optimizer(parameters: Mapping[str, nn.Parameter]) -> SteeredOptimizer:
        assert component.optimizer is not None, f"an update trains '{name}', which has no optimizer"
        steps = earlier.manifest.components[name].optimizer_steps if earlier else {}
        patterns = {pattern for update in updates for pattern in update.gradient_scales}
        return SteeredOptimizer(component.optimizer, name, parameters, steps, patterns)

    def stored(kind: str) -> dict[str, Tensor]:
        state = earlier.optimizer_state(name, kind) if earlier else {}
        if not component.grows:
            return state
        return _with_new_rows(state, {key: torch.zeros(layout_of(weights)[key].shape) for key in state})

    compiled_blocks = []
    if job.config.compile:
        configure_compiler()
        compiled_blocks = compile_methods(module, component)
    if job.config.activation_checkpointing:
        recompute_blocks(module, component)
    precision = "fp32" if component.fp32 else job.precision
    avoid_wrong_convolutions(module, precision, job.ranks.device)
    is_trained = any(parameter.requires_grad for parameter in module.parameters())
    part: Part
    if component.sharded and is_trained:
        # DeepSpeed keeps no fp32 master weights for frozen parameters.
        inexact = [key for key, parameter in module.named_parameters() if not parameter.requires_grad]
        part = Engine(module, make_optimizer, stored, job.deepspeed, precision, job.ranks, weights)
        part.gather_whole(compiled_blocks)
    else:
        inexact = [] if is_trained else round_frozen(module, DTYPES[precision])
        fill(module, weights, job.ranks.device)
        part = Replica(module, make_optimizer, stored, DTYPES[precision], job.ranks)
    if job.writer and (component.optimizer or component.exported or component.stateful):  # No other is ever saved.
        part.originals = _select(inexact, weights)
    return part


def _select(names: Sequence[str], tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Return the named tensors without computing any lazy ones, so that the other tensors can be freed."""
    chosen = {name: layout_of(tensors)[name] for name in names}
    return LazyTensors(chosen, tensors.__getitem__) if chosen and isinstance(tensors, LazyTensors) else chosen
