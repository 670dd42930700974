"""Read and write the format of Kokoro's authors, which the package `kokoro` loads.

It consists of a `.pth` checkpoint, `config.json` and a file `voices/NAME.pt` for each voice.
"""

import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dstts.api import Folder, Model, UserError, files, merge_settings, styletts, validate_settings
from dstts.api.nn import submodule_tensors
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.convert.voice_packs import voice_packs
from dstts.families.kokoro.export import KokoroModel, network_on_meta
from dstts.families.kokoro.networks import BUILDERS

CONFIG = "config.json"
WEIGHTS = "kokoro-v1_0.pth"

_FIRST_VOICE = "af_heart"  # This is the authors' default voice.

_KEYS = {  # This maps the keys of the authors' config.json to dstts's settings.
    **styletts.key_table("", "", n_token="tokens", hidden_dim="width", n_layer="layers"),
    **styletts.key_table("", "", style_dim="style_width", max_dur="longest_duration"),
    **styletts.key_table("plbert", "bert", **styletts.BERT_KEYS),
    **styletts.key_table("istftnet", "decoder", **styletts.GENERATOR_KEYS),
}
# Other tools require these keys in config.json, although no network reads them.
_UNREAD = {"dim_in": 64, "max_conv_dim": 512, "n_mels": 80, "multispeaker": True}
_UNUSED = ("bert.pooler.", "bert.embeddings.position_ids")


def read_config(path: Path) -> tuple[Settings, dict[str, int] | None]:
    """Read the network sizes and the vocabulary from Kokoro's config.json. Missing sizes default to Kokoro-82M's."""
    config = files.read_json(path) if path.is_file() else {}
    # `dstts_model` holds the sizes that the authors' keys cannot express.
    sizes = merge_settings(config.get("dstts_model", {}), styletts.rename_keys(config, _KEYS))
    vocabulary = config.get("vocab")
    return validate_settings(Settings, sizes, (str(path),)), vocabulary if isinstance(vocabulary, dict) else None


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read the fp32 tensors from a Kokoro `.pth` checkpoint, and reject a quantised one or another model's."""
    content = files.read_pickle(path)
    if not isinstance(content, Mapping) or set(content) != set(BUILDERS):
        raise UserError(f"{path} is another model than Kokoro, whose file holds just {', '.join(BUILDERS)}.")
    tensors: dict[str, Tensor] = {}
    for network in BUILDERS:
        state = content[network]
        if not isinstance(state, Mapping) or not all(isinstance(each, Tensor) for each in state.values()):
            raise UserError(f"{path} does not hold the weights of a Kokoro.")
        tensors |= {f"{network}.{str(name).removeprefix('module.')}": tensor for name, tensor in state.items()}
    if any(tensor.is_quantized or tensor.dtype in (torch.int8, torch.uint8) for tensor in tensors.values()):
        raise UserError(f"{path} is quantised, so its weights cannot be trained. Use the makers' own {WEIGHTS}.")
    # The `kokoro` package gives its instance norms a gain and a shift that it never loads or trains.
    identity_values = {".norm.weight": 1, ".norm.bias": 0}
    return {
        name: tensor.float()
        for name, tensor in tensors.items()
        if not any(name.endswith(ending) and (tensor == value).all() for ending, value in identity_values.items())
    }


def with_dstts_names(tensors: Mapping[str, Tensor], settings: Settings, source: Path) -> dict[str, Tensor]:
    """Rename a published Kokoro's tensors to the names that dstts's networks use.

    Unknown tensors keep their names, so that a later error can list them.
    """
    dstts_names = {styletts.upstream_tensor_name(name): name for name in network_on_meta(settings).state_dict()}
    named = {styletts.upstream_tensor_name(name): tensor for name, tensor in tensors.items()}
    if 2 * len(dstts_names.keys() & named.keys()) < len(dstts_names):
        raise UserError(f"{source} is another model than Kokoro: most of Kokoro's tensors are not in it.")
    return {dstts_names.get(name, name): tensor for name, tensor in named.items() if not name.startswith(_UNUSED)}


def read_voices(folder: Path, width: int) -> dict[str, Tensor]:
    """Read all voices in a Kokoro model's folder, each as a matrix with one style vector per text length.

    The authors store `voices/NAME.pt`, the ONNX repository has `voices/NAME.bin`, and kokoro-onnx has one archive.
    """
    found: dict[str, tuple[Path, object]] = {}
    for path in sorted(folder.glob("voices*.bin")):
        found |= {name: (path, voice) for name, voice in _read_archive(path).items()}
    for path in sorted(folder.glob("voices/[!.]*.bin")):
        with files.reading(path):
            found[path.stem] = path, torch.from_numpy(np.fromfile(path, "<f4"))
    for path in sorted(folder.glob("voices/[!.]*.pt")):
        found[path.stem] = path, files.read_pickle(path)
    voices = {}
    for name in sorted(found, key=lambda name: name != _FIRST_VOICE):
        path, voice = found[name]
        if not isinstance(voice, Tensor) or not voice.numel() or voice.numel() % width:
            raise UserError(f"{path} is no voice of this model. It may be cut short: download it again, or remove it.")
        rows = voice.float().reshape(-1, width)
        # A pack that repeats one style was not fitted to short texts, so it is treated like a trained voice.
        voices[name] = rows[:1] if (rows == rows[0]).all() else rows
    return voices


def _read_archive(path: Path) -> dict[str, Tensor]:
    with files.reading(path):
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return {name: torch.from_numpy(voice) for name, voice in archive.items()}
        except (zipfile.BadZipFile, ValueError) as error:
            raise UserError(f"cannot read the voices in {path}. It may be cut short: download it again.") from error


def to_kokoro(export: Model) -> Folder:
    """Convert an exported Kokoro to the files that the package `kokoro` loads."""
    model = KokoroModel.of(export)
    decoder = model.settings.decoder
    if any(getattr(decoder, key) != getattr(Settings().decoder, key) for key in ("width", "text_width", "channels")):
        raise UserError("the `kokoro` package builds its decoder at Kokoro-82M's widths only. Use --format onnx.")
    named = {styletts.upstream_tensor_name(name): tensor for name, tensor in model.weights.items()}
    # The package's strict load always fails, and its second attempt strips this prefix without checking for it.
    state = {
        network: {f"module.{name}": each for name, each in submodule_tensors(network, named).items()}
        for network in BUILDERS
    }
    voices = {f"voices/{name}.pt": partial(files.write_pickle, pack) for name, pack in voice_packs(model).items()}
    return Folder(config_of(model, "dstts-kokoro"), {WEIGHTS: partial(files.write_pickle, state), **voices})


def config_of(model: KokoroModel, format: str) -> dict[str, Any]:
    """Return the content of the config.json that other tools need in order to load this Kokoro model."""
    sizes = styletts.rename_keys(model.settings.lasting(), {setting: key for key, setting in _KEYS.items()})
    fixed = _UNREAD | {"dropout": 0.2, "text_encoder_kernel_size": 5, "vocab": model.vocabulary}
    return {"format": format, "format_version": 1} | sizes | fixed | {"dstts_model": model.settings.lasting()}
