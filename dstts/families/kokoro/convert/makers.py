"""The makers' own form, which the PyPI package `kokoro` loads: a `.pth` file, `config.json` and `voices/NAME.pt`."""

import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dstts import files
from dstts.api.styletts import BERT_KEYS, GENERATOR_KEYS, key_table, rename_keys, upstream_tensor_name
from dstts.config.schema import overlay, validate
from dstts.errors import UserError
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.convert.voice_packs import voice_packs
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.networks import BUILDERS, Kokoro
from dstts.families.renaming import only_tensors
from dstts.storage.export import Folder, Model
from dstts.storage.pickles import read_pickle, write_pickle
from dstts.storage.tensors import under

WEIGHTS = "kokoro-v1_0.pth"

_FIRST_VOICE = "af_heart"  # the makers' own default

_KEYS = {  # from those of config.json to ours
    **key_table("", "", n_token="tokens", hidden_dim="width", n_layer="layers"),
    **key_table("", "", style_dim="style_width", max_dur="longest_duration"),
    **key_table("plbert", "bert", **BERT_KEYS),
    **key_table("istftnet", "decoder", **GENERATOR_KEYS),
}
_UNREAD = {"dim_in": 64, "max_conv_dim": 512, "n_mels": 80, "multispeaker": True}  # Loaders want them all the same.
_UNUSED = ("bert.pooler.", "bert.embeddings.position_ids")


def read_config(path: Path) -> tuple[Settings, dict[str, int] | None]:
    """The sizes and the vocabulary. What the file does not say, as in the ONNX repository, is as in Kokoro-82M."""
    config = files.read_json(path) if path.is_file() else {}
    sizes = overlay(config.get("dstts_model", {}), rename_keys(config, _KEYS))  # Ours has sizes that theirs cannot say.
    vocabulary = config.get("vocab")
    return validate(Settings, sizes, (str(path),)), vocabulary if isinstance(vocabulary, dict) else None


def read_weights(path: Path) -> dict[str, Tensor]:
    content = read_pickle(path)
    if not isinstance(content, Mapping) or set(content) != set(BUILDERS):
        raise UserError(f"{path} is another model than Kokoro, whose file holds just {', '.join(BUILDERS)}.")
    states = {network: only_tensors(content[network], path, "Kokoro") for network in BUILDERS}
    tensors = {f"{network}.{name}": tensor for network, state in states.items() for name, tensor in state.items()}
    if any(tensor.is_quantized or tensor.dtype in (torch.int8, torch.uint8) for tensor in tensors.values()):
        raise UserError(f"{path} is quantised, so its weights cannot be trained. Use the makers' own {WEIGHTS}.")
    # The package gives its instance norms a gain and a shift that it never loads or trains.
    idle = {".norm.weight": 1, ".norm.bias": 0}
    return {
        name: tensor.float()
        for name, tensor in tensors.items()
        if not any(name.endswith(ending) and (tensor == value).all() for ending, value in idle.items())
    }


def with_our_names(tensors: Mapping[str, Tensor], settings: Settings, source: Path) -> dict[str, Tensor]:
    """Those that the networks lack keep their names, for the error."""
    with torch.device("meta"):
        ours = {upstream_tensor_name(name): name for name in Kokoro(settings).state_dict()}
    named = {upstream_tensor_name(name): tensor for name, tensor in tensors.items()}
    if 2 * len(ours.keys() & named.keys()) < len(ours):
        raise UserError(f"{source} is another model than Kokoro: most of Kokoro's tensors are not in it.")
    return {ours.get(name, name): tensor for name, tensor in named.items() if not name.startswith(_UNUSED)}


def read_voices(folder: Path, width: int) -> dict[str, Tensor]:
    """Each is (rows, width). The ONNX repository has `voices/NAME.bin`, and kokoro-onnx one archive."""
    found: dict[str, tuple[Path, object]] = {}
    for path in sorted(folder.glob("voices*.bin")):
        found |= {name: (path, voice) for name, voice in _read_archive(path).items()}
    for path in sorted(folder.glob("voices/[!.]*.bin")):
        with files.reading(path):
            found[path.stem] = path, torch.from_numpy(np.fromfile(path, "<f4"))
    for path in sorted(folder.glob("voices/[!.]*.pt")):
        found[path.stem] = path, read_pickle(path)
    voices = {}
    for name in sorted(found, key=lambda name: name != _FIRST_VOICE):
        path, voice = found[name]
        if not isinstance(voice, Tensor) or not voice.numel() or voice.numel() % width:
            raise UserError(f"{path} is no voice of this model. It may be cut short: download it again, or remove it.")
        rows = voice.float().reshape(-1, width)
        voices[name] = rows[:1] if (rows == rows[0]).all() else rows  # A repeated row is a style for sentences only.
    return voices


def _read_archive(path: Path) -> dict[str, Tensor]:
    with files.reading(path):
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return {name: torch.from_numpy(voice) for name, voice in archive.items()}
        except (zipfile.BadZipFile, ValueError) as error:
            raise UserError(f"cannot read the voices in {path}. It may be cut short: download it again.") from error


def to_kokoro(export: Model) -> Folder:
    model = KokoroModel.of(export)
    decoder = model.settings.decoder
    published = Settings().decoder
    if any(getattr(decoder, key) != getattr(published, key) for key in ("width", "text_width", "channels")):
        raise UserError("the `kokoro` package builds its decoder at Kokoro-82M's widths only. Use --format onnx.")
    named = {upstream_tensor_name(name): tensor for name, tensor in model.weights.items()}
    # The loader's strict attempt always fails, and its second one cuts this prefix off unseen.
    state = {network: {f"module.{name}": each for name, each in under(network, named).items()} for network in BUILDERS}
    voices = {f"voices/{name}.pt": partial(write_pickle, pack) for name, pack in voice_packs(model).items()}
    return Folder(config_of(model, "dstts-kokoro"), {WEIGHTS: partial(write_pickle, state), **voices})


def config_of(model: KokoroModel, format: str) -> dict[str, Any]:
    theirs = rename_keys(model.settings.lasting(), {ours: theirs for theirs, ours in _KEYS.items()})
    fixed = _UNREAD | {"dropout": 0.2, "text_encoder_kernel_size": 5, "vocab": model.vocabulary}
    return {"format": format, "format_version": 1} | theirs | fixed | {"dstts_model": model.settings.lasting()}
