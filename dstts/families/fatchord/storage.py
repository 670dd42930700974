"""Its weight files, and the audio settings that both of its models have."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dstts.errors import UserError
from dstts.families.fatchord.hparams import DEFAULTS, FILE, Hparams, as_source
from dstts.families.renaming import only_tensors
from dstts.storage.export import Folder
from dstts.storage.pickles import read_pickle, write_pickle

WEIGHTS = "latest_weights.pyt"
_MEL = {"sample_rate": "sample_rate", "fft": "n_fft", "window": "win_length", "hop": "hop_length", "bands": "num_mels"}
_MEL["lowest"] = "fmin"
MEL = {ours: DEFAULTS[theirs] for ours, theirs in _MEL.items()} | {"highest": None}


class Stored(NamedTuple):
    file: Path
    tensors: dict[str, Tensor]
    hparams: Hparams
    model: dict[str, Any]  # our audio settings
    notes: list[str]


def read_stored(path: Path, what: str) -> Stored:
    file = (path / WEIGHTS if path.is_dir() else path).absolute()
    if not file.is_file() or file.suffix.lower() == ".zip":
        raise UserError(
            f"{path} is no {what} of fatchord/WaveRNN. Give its {WEIGHTS}, unpacked, or that file's folder."
        )
    tensors = only_tensors(read_pickle(file), file, what)
    tensors.pop("step", None)
    # In a checkout, the weights are two folders down.
    found = next(filter(Path.is_file, (folder / FILE for folder in file.parents[:3])), None)
    hparams = Hparams(found)
    notes = [] if found else [f"there is no {FILE} near {file}, so the settings that it comes with are assumed."]
    return Stored(file, tensors, hparams, audio_settings(hparams), notes)


def audio_settings(hparams: Hparams) -> dict[str, Any]:
    return {
        "mel": {ours: hparams[theirs] for ours, theirs in _MEL.items()} | {"highest": None},
        "depth_db": hparams["min_level_db"],
        "audio": {"peak": 1 if hparams["peak_norm"] else None},
    }


def as_folder(
    settings: Any, tensors: Mapping[str, Tensor], hparams: Mapping[str, Any], config: Mapping[str, Any]
) -> Folder:
    """`config` is that of our own export."""
    mel = settings.mel
    if mel.preemphasis or mel.top != mel.sample_rate / 2:
        raise UserError(
            "fatchord/WaveRNN's mels have no pre-emphasis and reach to half the sample rate, and this model's differ. "
            "Use --format dstts."
        )
    audio = {theirs: getattr(mel, ours) for ours, theirs in _MEL.items()} | {"fft_bins": mel.fft // 2 + 1}
    audio |= {"min_level_db": settings.depth_db, "peak_norm": bool(settings.audio.peak)}
    state = {**tensors, "step": torch.tensor([config["step"]])}
    marker = {"format": f"dstts-fatchord-{config['family']}", "format_version": 1}
    return Folder(marker, {WEIGHTS: partial(write_pickle, state), FILE: as_source(audio | dict(hparams))})
