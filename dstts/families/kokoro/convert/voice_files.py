"""Kokoro's voice files: `voices/NAME.pt` of the makers, `voices/NAME.bin` of the ONNX repository, and kokoro-onnx's."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dstts import files
from dstts.errors import UserError
from dstts.storage.pickles import read_pickle

ROWS = 510  # one for each number of phonemes
_FIRST = "af_heart"  # the makers' own default


def read_voices(folder: Path, width: int) -> dict[str, Tensor]:
    """Each is (rows, width)."""
    found: dict[str, tuple[Path, object]] = {}
    for path in sorted(folder.glob("voices*.bin")):
        found |= {name: (path, voice) for name, voice in _read_archive(path).items()}
    for path in sorted(folder.glob("voices/[!.]*.bin")):
        with files.reading(path):
            found[path.stem] = path, torch.from_numpy(np.fromfile(path, "<f4"))
    for path in sorted(folder.glob("voices/[!.]*.pt")):
        found[path.stem] = path, read_pickle(path)
    voices = {}
    for name in sorted(found, key=lambda name: name != _FIRST):
        path, voice = found[name]
        if not isinstance(voice, Tensor) or not voice.numel() or voice.numel() % width:
            raise UserError(f"{path} is no voice of this model. It may be cut short: download it again, or remove it.")
        voices[name] = voice.float().reshape(-1, width)
    return voices


def _read_archive(path: Path) -> dict[str, Tensor]:
    with files.reading(path):
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return {name: torch.from_numpy(voice) for name, voice in archive.items()}
        except (zipfile.BadZipFile, ValueError) as error:
            raise UserError(f"cannot read the voices in {path}. It may be cut short: download it again.") from error


def voice_packs(voices: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each as (ROWS, 1, width), under a name that is safe for a file. The `kokoro` package splits names at commas."""
    packs: dict[str, Tensor] = {}
    for speaker, voice in voices.items():
        name = re.sub(r"[^\w-]", "_", speaker)[:60]
        while name.casefold() in map(str.casefold, packs):
            name += "_"
        packs[name] = voice.expand(ROWS, -1)[:, None].clone()
    return packs
