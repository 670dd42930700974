"""Tacotron2's network, losses and weights, as the code that it shares with Tacotron takes them."""

import torch

from dstts.families.seq2seq.design import Design
from dstts.families.single_network import Origins
from dstts.families.tacotron2.coqui.reading import read_model
from dstts.families.tacotron2.losses import counts, losses
from dstts.families.tacotron2.network import Tacotron2
from dstts.families.tacotron2.settings import PRESETS, SIZES, Settings

DESIGN = Design(
    Origins("tacotron2", Settings, PRESETS, SIZES, read_model), Tacotron2, torch.optim.RAdam, losses, counts
)
