"""Building the parts that a phase needs. Starting a phase and resuming in one are the same thing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dstts.api.spec import Update, derive_seed
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.mapped import layout_of
from dstts.storage.meta_init import build_shell, build_sparingly, fill, in_fp32
from dstts.storage.tensors import check_tensors, named_tensors
from dstts.trainer.components import choose_trained, compile_methods, recompute_blocks, without_frozen
from dstts.trainer.engine.optimizer import SteeredOptimizer
from dstts.trainer.engine.part import Part, Replica
from dstts.trainer.engine.precision import DTYPES, avoid_wrong_convolutions
from dstts.trainer.engine.zero import Engine
from dstts.trainer.job import Job
from dstts.trainer.perf.memory import release_freed_memory
from dstts.trainer.schedule import PlannedPhase


class Blueprint(NamedTuple):
    """A component's module, and the weights that are yet to be put into it."""

    module: nn.Module
    weights: Mapping[str, Tensor] | None  # None: it was built whole, and has them

    def tensors(self) -> Mapping[str, Tensor]:
        return named_tensors(self.module) if self.weights is None else self.weights

    def filled(self, device: torch.device) -> nn.Module:
        if self.weights is not None:
            fill(self.module, self.weights, device)
        return self.module


def blueprint(job: Job, name: str, checkpoint: Checkpoint | None) -> Blueprint:
    """With the component's newest weights, which stay in their files. Its first weights depend on the seed alone."""
    component = job.recipe.components[name]
    stored = checkpoint if checkpoint and checkpoint.has(name) else None
    if not (stored or component.pretrained or (component.starts_as and not component.load_pretrained)):
        with _seeded(job, name):
            module = in_fp32(component.build())
        if component.load_pretrained:
            component.load_pretrained(module)
        return Blueprint(module, None)

    with _seeded(job, name):
        module = in_fp32(build_shell(component.build))
    weights: Mapping[str, Tensor]
    if stored:
        weights = stored.weights(name)
        source = f"'{name}' in {stored.folder}"
        if component.grows:
            first = named_tensors(build_module(job, name, None))
            weights = {inner: torch.cat([rows, first[inner].detach()[len(rows) :]]) for inner, rows in weights.items()}
    elif component.pretrained:
        weights = component.pretrained(module)
        source = f"the pretrained '{name}'"
    else:
        assert component.starts_as is not None
        weights = blueprint(job, component.starts_as, checkpoint).tensors()
        source = f"'{component.starts_as}'"
    check_tensors(module, weights, source)
    drawn = _draw_the_rest(job, name, module, layout_of(weights))
    return Blueprint(module, {**weights, **drawn} if drawn else weights)


def _draw_the_rest(job: Job, name: str, shell: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The first values of what no file gives, such as adapters. Mends unstored buffers made like a parameter, too."""
    fresh = {inner: own.shape for inner, own in named_tensors(shell).items() if weights[inner] is own}
    hollow = {inner: buffer for inner, buffer in shell.named_buffers() if buffer.is_meta and inner not in weights}
    if not fresh and not hollow:
        return {}
    with _seeded(job, name):
        drawn = build_sparingly(job.recipe.components[name].build, set(fresh.values()))
    for inner, buffer in hollow.items():
        owner, _, own_name = inner.rpartition(".")
        setattr(shell.get_submodule(owner), own_name, drawn.get_buffer(inner).to(buffer.dtype))
    return {inner: tensor.detach() for inner, tensor in named_tensors(drawn).items() if inner in fresh}


def build_module(job: Job, name: str, checkpoint: Checkpoint | None) -> nn.Module:
    """A whole component on the CPU."""
    return blueprint(job, name, checkpoint).filled(torch.device("cpu"))


@contextmanager
def _seeded(job: Job, name: str) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(job.config.seed, "init", name))
        yield


def assemble(job: Job, phase: PlannedPhase, checkpoint: Checkpoint | None) -> tuple[dict[str, Part], list[Update]]:
    """The phase's parts, and its updates without what the config has frozen."""
    updates = job.recipe.phases[phase.index].updates
    parts = {}
    for name in dict.fromkeys(name for update in updates for name in update.trains + update.reads):
        built = job.ranks.together(partial(blueprint, job, name, checkpoint))
        choose_trained(built.module.train(), name, phase, updates)
        parts[name] = _make_part(job, name, built, checkpoint, updates)
        release_freed_memory()
    return parts, without_frozen(updates, {name for name, part in parts.items() if part.trained})


def _make_part(
    job: Job, name: str, built: Blueprint, checkpoint: Checkpoint | None, updates: tuple[Update, ...]
) -> Part:
    component = job.recipe.components[name]
    module = built.module
    earlier = checkpoint if checkpoint and checkpoint.has(name) else None

    def make_optimizer(parameters: Mapping[str, nn.Parameter]) -> SteeredOptimizer | None:
        if not parameters:
            return None
        assert component.optimizer is not None, f"an update trains '{name}', which has no optimizer"
        steps = earlier.manifest.components[name].optimizer_steps if earlier else {}
        patterns = {pattern for update in updates for pattern in update.gradient_scales}
        return SteeredOptimizer(component.optimizer, name, parameters, steps, patterns)

    def stored(kind: str) -> dict[str, Tensor]:
        state = earlier.optimizer_state(name, kind) if earlier else {}
        if not component.grows:
            return state
        blanks = {inner: torch.zeros(module.get_parameter(inner).shape) for inner in state}
        return {inner: torch.cat([rows, blanks[inner][len(rows) :]]) for inner, rows in state.items()}

    if job.config.compile:
        compile_methods(module, component)
    if job.config.activation_checkpointing:
        recompute_blocks(module, component)
    precision = "fp32" if component.fp32 else job.precision
    avoid_wrong_convolutions(module, precision, job.ranks.device)
    if component.sharded and any(parameter.requires_grad for parameter in module.parameters()):
        return Engine(module, make_optimizer, stored, job.deepspeed, precision, job.ranks, job.writer, built.weights)
    return Replica(built.filled(job.ranks.device), make_optimizer, stored, DTYPES[precision], job.ranks)
