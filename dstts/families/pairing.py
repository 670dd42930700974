"""An export, and the vocoder that it is to speak through."""

from pathlib import Path

import torch

from dstts.errors import UserError
from dstts.exported import Export
from dstts.families import Speaker, family_named

GRIFFIN_LIM = "griffin-lim"


def open_speaker(export: Export, device: torch.device, vocoder: str | None) -> Speaker:
    """`vocoder` is anything that a WaveRNN's `model.base` can name."""
    family = family_named(name := export.config["family"])
    if vocoder is not None and family.paired_speaker is None:
        raise UserError(f"only the Tacotrons take a vocoder, and {export.folder} is a model of the family {name}.")
    if vocoder in (None, GRIFFIN_LIM) or family.paired_speaker is None:
        return family.speaker(export, device)
    if not vocoder or (not Path(vocoder).exists() and vocoder.count("/") != 1):
        raise UserError(f"there is no vocoder at '{vocoder}'. Give a WaveRNN's export, or {GRIFFIN_LIM}.")
    from dstts.families.wavernn.vocoder import WaveRnnVocoder  # Families are imported when they are needed.

    return family.paired_speaker(export, device, WaveRnnVocoder(vocoder, device))
