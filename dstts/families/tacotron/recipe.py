"""How both Tacotrons train, and the original's losses. Gradual training is phases with other reduction factors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from dstts.api.family import Assets
from dstts.api.spec import (
    Draw,
    Feature,
    Features,
    Loss,
    Modules,
    Phase,
    Plan,
    Randomness,
    Recipe,
    Statistic,
    Terms,
    partly_padding,
)
from dstts.config.schema import Config
from dstts.data.dataset import Dataset
from dstts.errors import UserError
from dstts.families.mel_models import MOMENTS, trained_component, update_with_norms
from dstts.families.tacotron.attention import Loop
from dstts.families.tacotron.bases import Facts, TacotronBases
from dstts.families.tacotron.batches import Batch, Example, Examples
from dstts.families.tacotron.config import Settings, reductions
from dstts.families.tacotron.convert import BASES
from dstts.nn.batch_norm import memberships
from dstts.nn.dropout import Dropout
from dstts.storage.tensors import load_tensors, named_tensors

GUIDANCE_WIDTH = 0.4


def recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    return make_recipe(BASES, torch.optim.Adam, losses, counts, config, assets, dataset)


def counts(tokens: int, frames: int, steps: int, reduction: int) -> dict[str, int]:
    return {"frames": steps * reduction, "cells": steps * tokens}


def losses(settings: Settings, parts: Modules, batch: Batch) -> Terms:
    predicted = parts.tacotron(batch)
    decoder, postnet = (((mels - batch.mels).abs().mean(2) * batch.decoded.real).sum() for mels in predicted[:2])
    return {
        "decoder": Loss(decoder, "frames"),
        "postnet": Loss(postnet, "frames"),
        "guidance": Loss(off_diagonal(predicted.attention, batch), "cells"),
        MOMENTS: Statistic(predicted.moments),
    }


def off_diagonal(attention: Tensor, batch: Batch) -> Tensor:
    """Guided attention (Tachibana et al., 2018): text and recording should advance together. Summed over `cells`."""
    in_time, in_text = ((own.real.cumsum(1) - 1) / own.real.sum(1, keepdim=True) for own in (batch.steps, batch.text))
    penalty = 1 - torch.exp(-(in_time[:, :, None] - in_text[:, None]).square() / (2 * GUIDANCE_WIDTH**2))
    return (attention * penalty * batch.cells).sum()


def make_recipe(
    bases: TacotronBases[Any],
    optimizer: type[torch.optim.Optimizer],
    losses: Callable[[Any, Modules, Batch], Terms],  # (settings, ...)
    counts: Callable[[int, int, int, int], Mapping[str, int]],  # of a clip's (tokens, frames, steps, reduction)
    config: Config,
    assets: Assets,
    dataset: Dataset,
) -> Recipe:
    settings = bases.schema.model_validate(config.model)
    inventory = Facts.of(assets).inventory
    examples = Examples(settings, inventory, dataset)

    def plan(reduction: int, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        def load(micro_batch: Sequence[Draw]) -> Batch:
            # With the longest first, the decoder's loop leaves each clip behind at its end.
            micro_batch = sorted(micro_batch, key=lambda draw: -int(features["frames"](draw.clip)))
            clips = (draw.clip for draw in micro_batch)
            own = [Example(features["tokens"](clip), features["mel"](clip), examples.speaker(clip)) for clip in clips]
            batch = Batch.of(own, settings, reduction)
            longest = max(batch.tokens.shape[1], batch.mels.shape[1] + 1)
            dropout = Dropout.padded(micro_batch, longest, settings.widest)
            return replace(batch, dropout=dropout, groups=memberships(micro_batch, len(draws), settings.norm_clips))

        totals: Counter[str] = Counter()
        for draw in draws:
            tokens = len(features["tokens"](draw.clip))
            frames = int(features["frames"](draw.clip))
            totals.update(counts(tokens, frames, settings.steps(frames, reduction), reduction))
        return Plan(totals, load)

    def padded_losses(parts: Modules, batch: Batch) -> Terms:
        with partly_padding(fmean(batch.steps.counts) / max(batch.steps.counts)):
            return losses(settings, parts, batch)

    features = {
        "tokens": Feature(examples.text_version, examples.tokens, keys=examples.text_keys),
        "frames": Feature(examples.audio_version, examples.frames),  # Every rank needs those of the whole batch.
        "mel": Feature(examples.audio_version, examples.mel),
    }
    network = trained_component(
        config,
        bases,
        optimizer,
        partial(bases.network, settings, inventory),
        load_pretrained=partial(_load_base, bases, settings.base) if settings.base else None,
        recomputed=lambda network: [module for module in network.modules() if isinstance(module, Loop)],
    )
    updates = (update_with_norms(bases.family, padded_losses),)
    plans = (partial(plan, reduction or settings.usual_reduction) for reduction in reductions(config))
    phases = tuple(Phase(updates, each, features) for each in plans)
    return Recipe({bases.family: network}, phases, norm_clips=settings.norm_clips)


def _load_base(bases: TacotronBases[Any], location: str, network: nn.Module) -> None:
    """New symbols and speakers keep their first rows, which are brought to the size of the trained ones."""
    base = bases.read(location)
    own = named_tensors(network)
    tensors = dict(base.weights)
    for name in {"embedding.weight", "speakers.weight"} & tensors.keys() & own.keys():
        trained = tensors[name]
        if len(trained) > len(own[name]):
            raise UserError(f"{base.source} has changed since the run began.")
        tensors[name] = torch.cat([trained, own[name][len(trained) :] * trained.std() / own[name].std()])
    load_tensors(network, tensors, str(base.source))
