"""Build the training recipe that both Tacotrons share, and compute the losses of Tacotron 1.

Gradual training is a sequence of phases with different reduction factors.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from dstts.api import (
    Assets,
    Config,
    Dataset,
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
    UserError,
    partly_padding,
)
from dstts.api.nn import Dropout, memberships, named_tensors
from dstts.families.mel_models import MOMENTS, trained_component, update_with_norms
from dstts.families.tacotron.attention import Loop
from dstts.families.tacotron.bases import ModelMetadata, TacotronBases
from dstts.families.tacotron.batches import Batch, Example, Examples
from dstts.families.tacotron.config import Settings, TacotronPhase

GUIDANCE_WIDTH = 0.4


def counts(tokens: int, frames: int, steps: int, reduction: int) -> dict[str, int]:
    """Count one clip's mel frames and attention matrix cells, whose totals over a batch divide Tacotron's losses."""
    return {"frames": steps * reduction, "cells": steps * tokens}


def losses(settings: Settings, parts: Modules, batch: Batch) -> Terms:
    predicted = parts.tacotron(batch)
    decoder, postnet = (((mels - batch.mels).abs().mean(2) * batch.decoded.real).sum() for mels in predicted[:2])
    return {
        "decoder": Loss(decoder, "frames"),
        "postnet": Loss(postnet, "frames"),
        "guidance": Loss(guided_attention_loss(predicted.attention, batch), "cells"),
        MOMENTS: Statistic(predicted.moments),
    }


def guided_attention_loss(attention: Tensor, batch: Batch) -> Tensor:
    """Return the guided attention loss (Tachibana et al., 2018), which penalises attention far from the diagonal.

    It is summed over the unpadded cells of the attention matrices.
    """
    in_time, in_text = (
        (lengths.real.cumsum(1) - 1) / lengths.real.sum(1, keepdim=True) for lengths in (batch.steps, batch.text)
    )
    penalty = 1 - torch.exp(-(in_time[:, :, None] - in_text[:, None]).square() / (2 * GUIDANCE_WIDTH**2))
    return (attention * penalty * batch.cells).sum()


def make_recipe(
    bases: TacotronBases[Any],
    optimizer: type[torch.optim.Optimizer],
    losses: Callable[[Any, Modules, Batch], Terms],  # The first argument is the settings.
    # This takes a clip's (tokens, frames, steps, reduction).
    counts: Callable[[int, int, int, int], Mapping[str, int]],
    config: Config,
    assets: Assets,
    dataset: Dataset,
) -> Recipe:
    settings = config.settings(bases.schema)
    inventory = ModelMetadata.of(assets).inventory
    examples = Examples(settings, inventory, dataset.clips)

    def plan(reduction: int, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        def load(micro_batch: Sequence[Draw]) -> Batch:
            # With the longest clip first, the decoder's loop can drop each clip when it ends.
            micro_batch = sorted(micro_batch, key=lambda draw: -int(features["frames"](draw.clip)))
            clips = (draw.clip for draw in micro_batch)
            loaded = [
                Example(features["tokens"](clip), features["mel"](clip), examples.speaker(clip)) for clip in clips
            ]
            batch = Batch.of(loaded, settings, reduction)
            longest = max(batch.tokens.shape[1], batch.mels.shape[1] + 1)
            dropout = Dropout.padded(micro_batch, longest, settings.max_dropout_width)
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
        "frames": Feature(examples.audio_version, examples.frames),  # Every rank needs these for the whole batch.
        "mel": Feature(examples.audio_version, examples.mel),
    }
    network = trained_component(
        config,
        bases,
        optimizer,
        partial(bases.network, settings, inventory),
        pretrained=partial(_base_weights, bases, settings.base) if settings.base else None,
        recomputed=lambda network: [module for module in network.modules() if isinstance(module, Loop)],
    )
    updates = (update_with_norms(bases.family, padded_losses),)
    reductions = (phase.settings(TacotronPhase).reduction or settings.default_reduction for phase in config.phase_list)
    phases = tuple(Phase(updates, partial(plan, reduction), features) for reduction in reductions)
    return Recipe({bases.family: network}, phases, norm_clips=settings.norm_clips)


def _base_weights(bases: TacotronBases[Any], location: str, shell: nn.Module) -> dict[str, Any]:
    """Return the base model's weights, with its embedding matrices extended for new symbols and speakers."""
    base = bases.read(location)
    shapes = named_tensors(shell)
    weights: dict[str, Any] = dict(base.weights)
    for name in {"embedding.weight", "speakers.weight"} & weights.keys() & shapes.keys():
        if len(weights[name]) > len(shapes[name]):
            raise UserError(f"{base.source} has changed since the run began.")
        weights[name] = partial(_extend_embeddings, weights[name])
    return weights


def _extend_embeddings(trained: Tensor, initial: Tensor) -> Tensor:
    """Append random initial embeddings to the trained ones, rescaled to the trained ones' standard deviation."""
    return torch.cat([trained, initial[len(trained) :] * trained.std() / initial.std()])
