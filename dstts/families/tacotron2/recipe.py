"""Coqui's losses for Tacotron2, as sums. Each clip's are those that Coqui would give it in a batch of its own."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api.family import Assets
from dstts.api.spec import Loss, Modules, Recipe, Statistic, Terms
from dstts.config.schema import Config
from dstts.data.dataset import Dataset
from dstts.families.mel_models import MOMENTS
from dstts.families.tacotron.batches import Batch
from dstts.families.tacotron.recipe import make_recipe, off_diagonal
from dstts.families.tacotron2.config import Settings
from dstts.families.tacotron2.convert import BASES
from dstts.families.tacotron2.networks import coarse_steps

SSIM_WINDOW = 11
SSIM_SIGMA = 1.5


def recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    return make_recipe(BASES, torch.optim.RAdam, losses, counts, config, assets, dataset)


def counts(tokens: int, frames: int, steps: int, reduction: int) -> dict[str, int]:
    windows = max(0, steps * reduction - SSIM_WINDOW + 1)
    return {
        "clips": 1,
        "frames": frames,
        "moves": frames - 1,
        "windows": windows,
        "steps": steps,
        "cells": steps * tokens,
    }


def losses(settings: Settings, parts: Modules, batch: Batch) -> Terms:
    def squared(error: Tensor, real: Tensor, per: str) -> Loss:
        by_clip = (error.square().mean(2) * real).sum(1)
        return Loss((by_clip / real.sum(1)).sum(), "clips") if settings.equal_clips else Loss(by_clip.sum(), per)

    predicted = parts.tacotron2(batch)
    terms: dict[str, Loss | Statistic] = {}
    for name, mels in (("decoder", predicted.fine.mels), ("postnet", predicted.refined)):
        error = mels - batch.mels
        terms[name] = squared(error, batch.recorded, "frames")
        terms[f"{name}_change"] = squared(error.diff(dim=1), batch.recorded[:, 1:], "moves")
        terms[f"{name}_ssim"] = Loss(dissimilarity(mels, batch), "windows")
    terms["stop"] = Loss(_stop_error(predicted.stops, batch, settings.stop_weight), "steps")
    terms["guidance"] = Loss(off_diagonal(predicted.fine.attention, batch), "cells")
    if predicted.coarse:
        stretched = _at_fine_steps(predicted.coarse.attention, batch, settings.coarse_reduction)
        terms["coarse"] = squared(predicted.coarse.mels - batch.mels, batch.recorded, "frames")
        terms["consistency"] = Loss(((predicted.fine.attention - stretched).abs() * batch.cells).sum(), "cells")
    return terms | {MOMENTS: Statistic(predicted.moments)}


def _stop_error(logits: Tensor, batch: Batch, weight: float) -> Tensor:
    real = batch.steps.real
    last = real & ~F.pad(real[:, 1:], (0, 1))
    return (torch.where(last, weight * F.softplus(-logits), F.softplus(logits)) * real).sum()


def _at_fine_steps(attention: Tensor, batch: Batch, reduction: int) -> Tensor:
    real = batch.steps.real
    nearest = ((real.cumsum(1) - 1) * (coarse_steps(batch, reduction).real.sum(1) / real.sum(1))[:, None]).long()
    return attention.gather(1, nearest[..., None].expand(-1, -1, attention.shape[2]))


def dissimilarity(mels: Tensor, batch: Batch) -> Tensor:
    """One less the SSIM (Wang et al., 2004), summed over each clip's windows in time. A clip's mean is at most 1."""
    own = batch.decoded.real
    lacking = max(0, SSIM_WINDOW - mels.shape[1])
    ours, theirs = (F.pad(_from_0_to_1(each, batch.recorded, own), (0, 0, 0, lacking)) for each in (mels, batch.mels))
    mean, their_mean, squares, products = _blurred(torch.stack([ours, theirs, ours**2 + theirs**2, ours * theirs]))
    of_means = mean * their_mean
    of_squared_means = mean**2 + their_mean**2
    brightness = (2 * of_means + 0.01**2) / (of_squared_means + 0.01**2)
    structure = (2 * (products - of_means) + 0.03**2) / (squares - of_squared_means + 0.03**2)
    windows = F.pad(own, (0, lacking))[:, SSIM_WINDOW - 1 :]
    return ((1 - brightness * structure).mean(2) * windows).sum(1).minimum(windows.sum(1)).sum()


def _from_0_to_1(mels: Tensor, recorded: Tensor, own: Tensor) -> Tensor:
    """As in Coqui, the zeros that fill a clip's last step can be its highest value, but not its lowest."""
    lowest = mels.masked_fill(~recorded[..., None], torch.inf).amin((1, 2), keepdim=True)
    highest = mels.masked_fill(~own[..., None], -torch.inf).amax((1, 2), keepdim=True)
    return (mels - lowest) / (highest - lowest + 1e-8) * recorded[..., None]


def _blurred(images: Tensor) -> Tensor:
    """Gaussian means over the last two dimensions, wherever the window fits. As products, which beat convolutions."""

    def windows(size: int) -> Tensor:
        places = torch.arange(size, device=images.device)
        offsets = places - places[: size - SSIM_WINDOW + 1, None] - SSIM_WINDOW // 2
        logits = -offsets.square() / (2 * SSIM_SIGMA**2)
        return logits.masked_fill(offsets.abs() > SSIM_WINDOW // 2, -torch.inf).softmax(1)

    return windows(images.shape[-2]) @ (images @ windows(images.shape[-1]).T)
