"""Compute Coqui's Tacotron2 losses as sums. Each clip gets the losses that Coqui would give it in a batch of one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api import Loss, Modules, Statistic, Terms
from dstts.families.mel_models import MOMENTS
from dstts.families.tacotron.batches import Batch
from dstts.families.tacotron.recipe import guided_attention_loss
from dstts.families.tacotron2.config import Settings
from dstts.families.tacotron2.networks import coarse_steps

SSIM_WINDOW = 11
SSIM_SIGMA = 1.5


def counts(tokens: int, frames: int, steps: int, reduction: int) -> dict[str, int]:
    """Count one clip's frames, decoder steps and other units, whose totals over a batch divide Tacotron2's losses."""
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
    def squared(error: Tensor, mask: Tensor, per: str) -> Loss:
        by_clip = (error.square().mean(2) * mask).sum(1)
        return Loss((by_clip / mask.sum(1)).sum(), "clips") if settings.equal_clips else Loss(by_clip.sum(), per)

    predicted = parts.tacotron2(batch)
    terms: dict[str, Loss | Statistic] = {}
    for name, mels in (("decoder", predicted.fine.mels), ("postnet", predicted.refined)):
        error = mels - batch.mels
        terms[name] = squared(error, batch.recorded, "frames")
        terms[f"{name}_change"] = squared(error.diff(dim=1), batch.recorded[:, 1:], "moves")
        terms[f"{name}_ssim"] = Loss(dissimilarity(mels, batch), "windows")
    terms["stop"] = Loss(_stop_error(predicted.stops, batch, settings.stop_weight), "steps")
    terms["guidance"] = Loss(guided_attention_loss(predicted.fine.attention, batch), "cells")
    if predicted.coarse:
        stretched = _at_fine_steps(predicted.coarse.attention, batch, settings.coarse_reduction)
        terms["coarse"] = squared(predicted.coarse.mels - batch.mels, batch.recorded, "frames")
        terms["consistency"] = Loss(((predicted.fine.attention - stretched).abs() * batch.cells).sum(), "cells")
    return terms | {MOMENTS: Statistic(predicted.moments)}


def _stop_error(logits: Tensor, batch: Batch, weight: float) -> Tensor:
    """Return the summed binary cross-entropy of predicting, at each decoder step, whether the speech ends there.

    Each clip's last step is the only positive example, and has the given weight.
    """
    mask = batch.steps.real
    last = mask & ~F.pad(mask[:, 1:], (0, 1))
    return (torch.where(last, weight * F.softplus(-logits), F.softplus(logits)) * mask).sum()


def _at_fine_steps(attention: Tensor, batch: Batch, reduction: int) -> Tensor:
    """Stretch the coarse decoder's attention to the main decoder's steps, by nearest-neighbour interpolation."""
    mask = batch.steps.real
    nearest = ((mask.cumsum(1) - 1) * (coarse_steps(batch, reduction).real.sum(1) / mask.sum(1))[:, None]).long()
    return attention.gather(1, nearest[..., None].expand(-1, -1, attention.shape[2]))


def dissimilarity(mels: Tensor, batch: Batch) -> Tensor:
    """Return 1 minus the SSIM (Wang et al., 2004) of predicted and real mels, summed over all windows in time.

    Each clip's mean over its windows is capped at 1.
    """
    decoded = batch.decoded.real
    padding = max(0, SSIM_WINDOW - mels.shape[1])
    x, y = (
        F.pad(_min_max_normalised(each, batch.recorded, decoded), (0, 0, 0, padding)) for each in (mels, batch.mels)
    )
    mean, target_mean, squares, products = _blurred(torch.stack([x, y, x**2 + y**2, x * y]))
    mean_product = mean * target_mean
    squared_means = mean**2 + target_mean**2
    brightness = (2 * mean_product + 0.01**2) / (squared_means + 0.01**2)
    structure = (2 * (products - mean_product) + 0.03**2) / (squares - squared_means + 0.03**2)
    windows = F.pad(decoded, (0, padding))[:, SSIM_WINDOW - 1 :]
    return ((1 - brightness * structure).mean(2) * windows).sum(1).minimum(windows.sum(1)).sum()


def _min_max_normalised(mels: Tensor, recorded: Tensor, decoded: Tensor) -> Tensor:
    """Scale each clip's mel spectrogram to the range from 0 to 1 by its minimum and maximum, for the SSIM loss.

    As in Coqui, the zeros that pad a clip's last decoder step count for the maximum but not for the minimum.
    """
    lowest = mels.masked_fill(~recorded[..., None], torch.inf).amin((1, 2), keepdim=True)
    highest = mels.masked_fill(~decoded[..., None], -torch.inf).amax((1, 2), keepdim=True)
    return (mels - lowest) / (highest - lowest + 1e-8) * recorded[..., None]


def _blurred(images: Tensor) -> Tensor:
    """Blur the last two dimensions with a Gaussian window, without padding. Matrix products beat convolutions here."""

    def windows(size: int) -> Tensor:
        positions = torch.arange(size, device=images.device)
        offsets = positions - positions[: size - SSIM_WINDOW + 1, None] - SSIM_WINDOW // 2
        logits = -offsets.square() / (2 * SSIM_SIGMA**2)
        return logits.masked_fill(offsets.abs() > SSIM_WINDOW // 2, -torch.inf).softmax(1)

    return windows(images.shape[-2]) @ (images @ windows(images.shape[-1]).T)
