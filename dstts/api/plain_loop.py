"""Train a recipe in plain PyTorch, in one process and without micro-batches, as the reference for the trainer."""

from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dstts.api.spec import Batch, Component, Feature, Loss, OptimizerSpec, Recipe, Update, derive_seed, name_matches
from dstts.config.schema import Config, LossWeight, PhaseConfig
from dstts.data.corpus import Corpus
from dstts.storage import mapped, meta_init, tensors
from dstts.trainer.sampler import ClipStream, draw

Networks = Mapping[str, nn.Module]
Weights = dict[str, dict[str, Tensor]]  # The outer key is the component's name.


class Reference(NamedTuple):
    """Hold the reference loop's losses at each step, and each component's weights before and after training."""

    losses: list[dict[str, float]]
    first: Weights
    last: Weights


def initial_module(component: Component, name: str = "the component") -> nn.Module:
    """Build a component in fp32 with torch's current random state, and load its pretrained weights if it has any."""
    module = meta_init.in_fp32(component.build())
    if component.load_pretrained:
        component.load_pretrained(module)
    if component.pretrained:
        initial = tensors.named_tensors(module)
        weights: Mapping[str, Any] = component.pretrained(module)
        derived = {
            key: derive(initial[key].detach()) for key, derive in mapped.layout_of(weights).items() if callable(derive)
        }
        tensors.load_tensors(module, {**weights, **derived} if derived else weights, name)
    return module


def plain_loop(config: Config, recipe: Recipe, corpus: Corpus) -> Reference:
    """Train a recipe in a single-process PyTorch loop, and return the losses and weights to compare a run with.

    Each phase must set `steps`, and must have constant learning rates and loss weights.
    """
    modules = {}
    optimizers = {}
    for name, component in recipe.components.items():
        torch.manual_seed(derive_seed(config.seed, "init", name))
        modules[name] = initial_module(component, name)
        if spec := component.optimizer:
            groups = [_group(spec, *named) for named in modules[name].named_parameters()]
            optimizers[name] = spec.kind(groups, **spec.options)
    first = _snapshot(modules)
    trains_by_default = {name for name, parameter in _parameters(modules) if parameter.requires_grad}

    stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed, corpus.mix)
    cursor = 0
    history: list[dict[str, float]] = []
    unloaded = {name: each for name, each in recipe.components.items() if not (each.load_pretrained or each.pretrained)}
    to_copy = {name: each.starts_as for name, each in unloaded.items()}
    for settings, phase in zip(config.phase_list, recipe.phases, strict=True):
        assert settings.steps, f"give the {settings.name} phase its steps"
        for name in (name for update in phase.updates for name in update.trains + update.reads):
            if source := to_copy.pop(name, None):
                modules[name].load_state_dict(modules[source].state_dict())
                first |= _snapshot({name: modules[name]})
        for module in modules.values():
            module.eval()  # The trainer computes features without dropout. Each update sets the modes that it needs.
        features = {name: uncached_feature(feature, modules) for name, feature in phase.features.items()}
        trainable = {
            name
            for name, _ in _parameters(modules)
            if name in trains_by_default or any("." in p and name_matches(name, p) for p in settings.unfreeze)
            if not any(name_matches(name, pattern) for pattern in settings.freeze)
        }
        for done in range(settings.steps):
            clips = stream.batch(cursor, settings.batch.over(config.batch))
            cursor += len(clips)
            draws, shared = draw(clips, config.seed, len(history) + 1)
            plan = phase.plan(draws, shared, features)
            batch = plan.load(draws)
            losses = dict[str, float]()
            for update in (update for update in phase.updates if done % update.every == 0):
                losses |= _update(update, batch, plan.counts, settings, modules, optimizers, trainable)
            history.append(losses)
    return Reference(history, first, _snapshot(modules))


def _update(
    update: Update,
    batch: Batch,
    counts: Mapping[str, float],
    settings: PhaseConfig,
    modules: Networks,
    optimizers: Mapping[str, torch.optim.Optimizer],
    trainable: Collection[str],
) -> dict[str, float]:
    """Run one update's forward pass, backward pass and optimizer steps, and return its unweighted losses."""
    for name, module in modules.items():
        module.train(name in update.trains)
    for name, parameter in _parameters(modules):
        parameter.requires_grad_(name in trainable and name.split(".")[0] in update.trains)
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
    parts: Any = SimpleNamespace(**modules)
    terms = update.losses(parts, batch)
    losses = {name: term.total / counts[term.per] for name, term in terms.items() if isinstance(term, Loss)}
    weighted = [loss * settings.losses.get(name, LossWeight()).weight for name, loss in losses.items()]
    torch.stack(weighted).sum().backward()
    gradients = {name: parameter.grad for name, parameter in _parameters(modules) if parameter.grad is not None}
    if rescale := update.rescale:
        norm = torch.nn.utils.get_total_norm([g for name, g in gradients.items() if name_matches(name, rescale.by)])
        for gradient in gradients.values() if norm > rescale.above else ():
            gradient /= norm
    for component in update.trains:
        if limit := settings.clip_norm.get(component):
            torch.nn.utils.clip_grad_norm_(modules[component].parameters(), limit)
    for pattern, scale in update.gradient_scales.items():
        for name in filter(lambda name: name_matches(name, pattern), gradients):
            gradients[name] *= scale
    for component in update.trains:
        for group in optimizers[component].param_groups:
            group["lr"] = settings.lr[component] * group["lr_scale"]
        optimizers[component].step()
    if update.commit:
        with torch.no_grad():
            update.commit(modules, {name: term.total for name, term in terms.items() if name not in losses})
    return {name: loss.item() for name, loss in losses.items()}


def _group(spec: OptimizerSpec, name: str, parameter: nn.Parameter) -> dict[str, Any]:
    group = next((group for group in spec.groups if group.selects(name)), None)
    return {"params": [parameter], "lr_scale": group.lr_scale if group else 1, **(group.options if group else {})}


def uncached_feature(feature: Feature, modules: Networks) -> Callable[[int], Tensor]:
    """Return a function that computes a feature for a clip on demand, without using the cache."""
    return torch.no_grad()(lambda clip: feature.compute(modules.get(feature.component or ""), feature.load(clip)))


def _parameters(modules: Networks) -> list[tuple[str, nn.Parameter]]:
    return [(f"{name}.{inner}", p) for name, module in modules.items() for inner, p in module.named_parameters()]


def _snapshot(modules: Networks) -> Weights:
    return {name: {k: v.detach().clone() for k, v in tensors.named_tensors(m).items()} for name, m in modules.items()}
