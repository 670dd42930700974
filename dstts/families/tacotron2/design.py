"""Tacotron2's network, losses and weights, as the code that it shares with Tacotron takes them."""

import torch

from dstts.families.mel_models import Origins
from dstts.families.seq2seq.design import Design
from dstts.families.tacotron2.config import PRESETS, SIZES, Settings
from dstts.families.tacotron2.convert import read_model
from dstts.families.tacotron2.networks import Tacotron2
from dstts.families.tacotron2.recipe import counts, losses

DESIGN = Design(
    Origins("tacotron2", Settings, PRESETS, SIZES, read_model), Tacotron2, torch.optim.RAdam, losses, counts
)
