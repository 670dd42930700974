"""Reading StyleTTS2's checkpoints, and its ASR, JDC and PL-BERT files."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dstts.config.schema import overlay
from dstts.config.source import ConfigSource
from dstts.errors import UserError, some
from dstts.families.styletts2.base import Base
from dstts.families.styletts2.convert import keys
from dstts.families.styletts2.convert.layout import DENOISER, DENOISER_AGAIN, STORED, keys_of
from dstts.families.styletts2.convert.names import their_name
from dstts.families.styletts2.convert.shapes import sizes_of
from dstts.families.styletts2.networks.model import ACOUSTIC
from dstts.files import reading
from dstts.storage.pickles import read_pickle
from dstts.storage.tensors import under

FILES = ("*.pth", "*.yml")
BERT_CONFIG = "config.yml"

_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")  # of DataParallel and DDP, and of torch.compile
_BERT_INDICES = ("bert.embeddings.position_ids", "bert.embeddings.token_type_ids")  # Older transformers stored them.
_BERT_HEADS = ("mask_predictor.", "word_predictor.")  # PL-BERT's own training objectives
_FIRST_STAGE = re.compile(r"first_stage|epochs?_1st")


def is_first_stage(path: Path) -> bool:
    """Such a file holds every network, the untrained ones too, so only its name tells."""
    return bool(_FIRST_STAGE.match(path.name))


def is_unmeasured(sigma_data: object) -> bool:
    """StyleTTS2 saves NaN until the diffusion has trained."""
    return str(sigma_data).lower() in (".nan", "nan")


def read_checkpoint(path: Path, ignored: Collection[str] = ()) -> Base:
    """`ignored` are components to leave out."""
    path = newest_in(path) if path.is_dir() else path
    networks = _entry(path, "net")
    if not all(isinstance(networks.get(name), Mapping) for name in ACOUSTIC):
        raise UserError(f"{path} is not a StyleTTS2 checkpoint: its `net` must hold {some(ACOUSTIC)}.")
    if strangers := [str(key) for key in networks if not any(key in keys_of(name) for name in STORED)]:
        raise UserError(f"{path} has networks that StyleTTS2 lacks: {some(strangers)}. It may be from a fork.")
    tensors: dict[str, Tensor] = {}
    for key in (key for name in STORED if name not in ignored for key in keys_of(name) if key in networks):
        state = _unwrapped(networks[key], path)
        tensors |= _prefixed(key, _one_denoiser(state, path) if key == "diffusion" else state)
    sizes, likely = sizes_of(tensors)
    if (config := _config_beside(path)) is None:
        note = f"there is no config beside {path}, so its sizes come from its tensors, and its sigma_data is unknown."
        return Base(path, tensors, sizes, likely, notes=(note,))
    tree = ConfigSource(config, None).tree
    options = keys.renamed(tree, keys.OPTIONS)
    notes = []
    if is_unmeasured(options.get("noise", {}).get("sigma_data")):
        del options["noise"]["sigma_data"]
        notes.append(f"{config} was saved before its run had trained the diffusion, so sigma_data is unknown.")
    sizes = overlay(keys.renamed(tree, keys.SIZES), sizes)
    return Base(path, tensors, sizes, overlay(likely, options), notes=tuple(notes))


def newest_in(folder: Path) -> Path:
    """The last checkpoint of the last stage. A Hub repository keeps it some folders down."""
    found = list(folder.glob("*.pth")) or [path for path in folder.rglob("*.pth") if path.parent.name != "ASR"]
    if not found:
        raise UserError(f"{folder} is neither a dstts export nor a folder with a StyleTTS2 checkpoint (*.pth).")
    stages = (r"epochs?_2nd_\d+", "first_stage", r"epochs?_1st_\d+")
    last = next(filter(None, ([path for path in found if re.fullmatch(stage, path.stem)] for stage in stages)), [])
    if len(found) > 1 and (not last or len({path.parent for path in found}) > 1):
        names = sorted(str(path.relative_to(folder)) for path in found)
        raise UserError(f"{folder} holds several checkpoints: {some(names)}. Give the path of one.")
    return max(last or found, key=_number)


def read_helper(name: str, path: Path) -> Base:
    """The ASR file for `text_aligner`, the JDC file for `pitch_extractor`, or PL-BERT's folder for `bert`."""
    told = {}
    if name == "bert":
        told = bert_sizes(path)
        if path.is_dir():
            if not (steps := list(path.glob("step_*.t7"))):
                raise UserError(f"{path} has no PL-BERT checkpoint, such as step_1000000.t7.")
            path = max(steps, key=_number)
    state = _unwrapped(_entry(path, "model" if name == "text_aligner" else "net"), path)
    if name == "bert" and any(tensor.startswith("encoder.embeddings.") for tensor in state):
        others = {key: tensor for key, tensor in state.items() if not key.startswith(("encoder.", *_BERT_HEADS))}
        state = under("encoder", state) | others
    tensors = _prefixed(name, state)
    return Base(path, tensors, overlay(told, sizes_of(tensors)[0]))


def bert_sizes(path: Path) -> dict[str, Any]:
    """No tensor shows how many heads PL-BERT has, or how often it repeats its one layer."""
    config = (path if path.is_dir() else path.parent) / BERT_CONFIG
    return keys.renamed(ConfigSource(config, None).tree, keys.BERT) if config.is_file() else {}


def _config_beside(checkpoint: Path) -> Path | None:
    """Of several, the one saved with it: training rewrites its config at each checkpoint."""
    with reading(checkpoint.parent):
        configs = [path for path in sorted(checkpoint.parent.glob("*.yml")) if b"style_dim" in path.read_bytes()]
        return min(configs, key=lambda path: abs(path.stat().st_mtime - checkpoint.stat().st_mtime), default=None)


def _number(path: Path) -> int:
    return int("".join(re.findall(r"\d+$", path.stem)) or 0)


def _entry(path: Path, key: str) -> Mapping[str, Any]:
    with reading(path):
        status = path.stat()
    content = _content(path.absolute(), status.st_mtime_ns, status.st_size)
    if not isinstance(content, Mapping) or not isinstance(content.get(key), Mapping):
        raise UserError(f"{path} is not the file that StyleTTS2 expects here: it has no weights under `{key}`.")
    return content[key]


@lru_cache(maxsize=4)  # Every network asks for the file again. Its tensors are only mapped.
def _content(path: Path, modified: int, size: int) -> Any:
    return read_pickle(path)


def _unwrapped(state: Any, path: Path) -> dict[str, Tensor]:
    if not isinstance(state, Mapping) or not all(isinstance(tensor, Tensor) for tensor in state.values()):
        raise UserError(f"{path} is not the file that StyleTTS2 expects here: its weights are not plain tensors.")
    return {their_name(_WRAPPERS.sub("", str(name))): tensor for name, tensor in state.items()}


def _prefixed(key: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{key}.{name}": tensor for name, tensor in state.items() if f"{key}.{name}" not in _BERT_INDICES}


def _one_denoiser(state: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for name, tensor in state.items():
        plain = DENOISER + name.removeprefix(DENOISER_AGAIN) if name.startswith(DENOISER_AGAIN) else name
        other = merged.setdefault(plain, tensor)
        if not other.is_set_to(tensor) and not torch.equal(other, tensor):
            raise UserError(f"{path} holds two different denoisers, under `{DENOISER}` and `{DENOISER_AGAIN}`.")
    return merged
