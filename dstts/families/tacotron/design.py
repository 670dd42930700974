"""Tacotron's losses, and all of it as the code that it shares with Tacotron2 takes it."""

import torch

from dstts.api.spec import Loss, Modules, Statistic, Terms
from dstts.families.mel_models import MOMENTS, Origins
from dstts.families.seq2seq.design import Design
from dstts.families.seq2seq.guidance import off_diagonal
from dstts.families.tacotron.batches import Batch
from dstts.families.tacotron.config import PRESETS, SIZES, Settings
from dstts.families.tacotron.convert import read_model
from dstts.families.tacotron.networks import Tacotron


def counts(tokens: int, frames: int, steps: int, reduction: int) -> dict[str, int]:
    return {"frames": steps * reduction, "cells": steps * tokens}


def losses(settings: Settings, parts: Modules, batch: Batch) -> Terms:
    taught = parts.tacotron(batch)
    decoder, postnet = (((mels - batch.mels).abs().mean(2) * batch.decoded.real).sum() for mels in taught[:2])
    return {
        "decoder": Loss(decoder, "frames"),
        "postnet": Loss(postnet, "frames"),
        "guidance": Loss(off_diagonal(taught.attention, batch), "cells"),
        MOMENTS: Statistic(taught.moments),
    }


DESIGN = Design(Origins("tacotron", Settings, PRESETS, SIZES, read_model), Tacotron, torch.optim.Adam, losses, counts)
