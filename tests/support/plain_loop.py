"""What a recipe means, in plain PyTorch: one process, one batch per step, one backward pass per update."""

from types import SimpleNamespace

import torch

from dstts.api.spec import Loss, derive_seed, matches
from dstts.config.schema import LossWeight
from dstts.storage.tensors import named_tensors
from dstts.train.sampler import ClipStream, draw


def plain_loop(config, recipe, corpus):
    """Returns each step's losses, and each component's first and last tensors. Rates must be constant."""
    modules, optimizers = {}, {}
    for name, component in recipe.components.items():
        torch.manual_seed(derive_seed(config.seed, "init", name))
        modules[name] = component.build()
        if component.load_pretrained:
            component.load_pretrained(modules[name])
        if spec := component.optimizer:
            groups = [_group(spec, *named) for named in modules[name].named_parameters()]
            optimizers[name] = spec.kind(groups, **spec.options)
    first = _snapshot(modules)
    trains_by_default = {name for name, parameter in _parameters(modules) if parameter.requires_grad}

    stream, cursor, history = ClipStream(corpus.seconds[: corpus.training_clips], config.seed, corpus.mix), 0, []
    unborn = {name: each.starts_as for name, each in recipe.components.items() if not each.load_pretrained}
    for settings, phase in zip(config.phases, recipe.phases, strict=True):
        for name in (name for update in phase.updates for name in update.trains + update.reads):
            if twin := unborn.pop(name, None):
                modules[name].load_state_dict(modules[twin].state_dict())
                first |= _snapshot({name: modules[name]})
        features = {name: computed(feature, modules) for name, feature in phase.features.items()}
        trainable = {
            name
            for name, _ in _parameters(modules)
            if name in trains_by_default or any("." in p and matches(name, p) for p in settings.unfreeze)
            if not any(matches(name, pattern) for pattern in settings.freeze)
        }
        for done in range(settings.steps):
            clips = stream.batch(cursor, settings.batch.over(config.batch))
            cursor += len(clips)
            draws, shared = draw(clips, config.seed, len(history) + 1)
            plan = phase.plan(draws, shared, features)
            batch, losses = plan.load(draws), {}
            for update in (update for update in phase.updates if done % update.every == 0):
                losses |= _update(update, batch, plan.counts, settings, modules, optimizers, trainable)
            history.append(losses)
    return history, first, _snapshot(modules)


def _update(update, batch, counts, settings, modules, optimizers, trainable):
    for name, module in modules.items():
        module.train(name in update.trains)
    for name, parameter in _parameters(modules):
        parameter.requires_grad_(name in trainable and name.split(".")[0] in update.trains)
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
    terms = update.losses(SimpleNamespace(**modules), batch)
    losses = {name: term.total / counts[term.per] for name, term in terms.items() if isinstance(term, Loss)}
    sum(loss * settings.losses.get(name, LossWeight()).weight for name, loss in losses.items()).backward()
    if rescale := update.rescale:
        gradients = {name: p.grad for name, p in _parameters(modules) if p.grad is not None}
        norm = torch.nn.utils.get_total_norm([g for name, g in gradients.items() if matches(name, rescale.by)])
        for gradient in gradients.values() if norm > rescale.above else ():
            gradient /= norm
    for component in update.trains:
        if limit := settings.clip_norm.get(component):
            torch.nn.utils.clip_grad_norm_(modules[component].parameters(), limit)
        for name, parameter in _parameters({component: modules[component]}):
            for pattern, scale in update.gradient_scales.items():
                if parameter.grad is not None and matches(name, pattern):
                    parameter.grad *= scale
        for group in optimizers[component].param_groups:
            group["lr"] = settings.lr[component] * group["lr_scale"]
        optimizers[component].step()
    if update.commit:
        with torch.no_grad():
            update.commit(modules, {name: term.total for name, term in terms.items() if name not in losses})
    return {name: loss.item() for name, loss in losses.items()}


def _group(spec, name, parameter):
    group = next((group for group in spec.groups if group.selects(name)), None)
    return {"params": [parameter], "lr_scale": group.lr_scale if group else 1, **(group.options if group else {})}


def computed(feature, modules):
    return torch.no_grad()(lambda clip: feature.compute(modules.get(feature.component), feature.load(clip)))


def _parameters(modules):
    return [(f"{name}.{inner}", p) for name, module in modules.items() for inner, p in module.named_parameters()]


def _snapshot(modules):
    return {name: {k: v.detach().clone() for k, v in named_tensors(m).items()} for name, m in modules.items()}
