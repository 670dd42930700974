"""Building the parts that a phase needs. Starting a phase and resuming in one are the same thing."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from dstts.api.spec import Update, derive_seed
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.tensors import in_fp32, load_tensors, named_tensors
from dstts.train.components import choose_trained, compile_methods, recompute_blocks, without_frozen
from dstts.train.engine.optimizer import SteeredOptimizer
from dstts.train.engine.part import Part, Replica
from dstts.train.engine.precision import DTYPES
from dstts.train.engine.zero import Engine
from dstts.train.job import Job
from dstts.train.perf.memory import release_freed_memory
from dstts.train.schedule import PlannedPhase


def build_module(job: Job, name: str, checkpoint: Checkpoint | None) -> nn.Module:
    """A component on the CPU, with its newest weights. Its first weights depend on the seed alone."""
    component = job.recipe.components[name]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(job.config.seed, "init", name))
        module = in_fp32(component.build())
    if checkpoint and checkpoint.has(name):
        load_tensors(module, checkpoint.weights(name), f"'{name}' in {checkpoint.folder}")
    elif component.load_pretrained:
        component.load_pretrained(module)
    elif twin := component.starts_as:
        load_tensors(module, named_tensors(build_module(job, twin, checkpoint)), f"'{twin}'")
    return module


def assemble(job: Job, phase: PlannedPhase, checkpoint: Checkpoint | None) -> tuple[dict[str, Part], list[Update]]:
    """The phase's parts, and its updates without what the config has frozen."""
    updates = job.recipe.phases[phase.index].updates
    parts = {}
    for name in dict.fromkeys(name for update in updates for name in update.trains + update.reads):
        module = job.ranks.together(partial(build_module, job, name, checkpoint))
        choose_trained(module, name, phase, updates)
        parts[name] = _make_part(job, name, module.train(), checkpoint, updates)
        release_freed_memory()
    return parts, without_frozen(updates, {name for name, part in parts.items() if part.trained})


def _make_part(
    job: Job, name: str, module: nn.Module, checkpoint: Checkpoint | None, updates: tuple[Update, ...]
) -> Part:
    component = job.recipe.components[name]
    earlier = checkpoint if checkpoint and checkpoint.has(name) else None

    def make_optimizer(parameters: Mapping[str, nn.Parameter]) -> SteeredOptimizer | None:
        if not parameters:
            return None
        assert component.optimizer is not None, f"an update trains '{name}', which has no optimizer"
        steps = earlier.manifest.components[name].optimizer_steps if earlier else {}
        patterns = {pattern for update in updates for pattern in update.gradient_scales}
        return SteeredOptimizer(component.optimizer, name, parameters, steps, patterns)

    def stored(kind: str) -> dict[str, Tensor]:
        return earlier.optimizer_state(name, kind) if earlier else {}

    if job.config.compile:
        compile_methods(module, component)
    if job.config.activation_checkpointing:
        recompute_blocks(module, component)
    precision = "fp32" if component.fp32 else job.precision
    if component.sharded and any(parameter.requires_grad for parameter in module.parameters()):
        return Engine(module, make_optimizer, stored, job.deepspeed, precision, job.ranks, keep_originals=job.writer)
    return Replica(module, make_optimizer, stored, DTYPES[precision], job.ranks)
