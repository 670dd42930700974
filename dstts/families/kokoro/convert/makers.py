"""The makers' own form, which the PyPI package `kokoro` loads: a `.pth` file, `config.json` and `voices/NAME.pt`."""

from collections.abc import Mapping
from functools import partial, reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dstts import files
from dstts.config.schema import overlay, validate
from dstts.errors import UserError
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.convert.voice_files import voice_packs
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.networks import BUILDERS, Kokoro
from dstts.families.renaming import only_tensors
from dstts.families.styletts2.convert.names import their_name
from dstts.storage.export import Folder, Model
from dstts.storage.pickles import read_pickle, write_pickle
from dstts.storage.tensors import under

WEIGHTS = "kokoro-v1_0.pth"

_KEYS = {  # of config.json, and ours
    "n_token": "tokens",
    "hidden_dim": "width",
    "n_layer": "layers",
    "style_dim": "style_width",
    "max_dur": "longest_duration",
    "plbert.hidden_size": "bert.width",
    "plbert.num_attention_heads": "bert.heads",
    "plbert.intermediate_size": "bert.inner_width",
    "plbert.max_position_embeddings": "bert.positions",
    "plbert.num_hidden_layers": "bert.layers",
    "plbert.embedding_size": "bert.embedding_width",
    "istftnet.upsample_rates": "decoder.upsample_rates",
    "istftnet.upsample_kernel_sizes": "decoder.upsample_kernels",
    "istftnet.upsample_initial_channel": "decoder.channels",
    "istftnet.resblock_kernel_sizes": "decoder.block_kernels",
    "istftnet.resblock_dilation_sizes": "decoder.block_dilations",
    "istftnet.gen_istft_n_fft": "decoder.istft_fft",
    "istftnet.gen_istft_hop_size": "decoder.istft_hop",
}
_UNREAD = {"dim_in": 64, "max_conv_dim": 512, "n_mels": 80, "multispeaker": True}  # Loaders want them all the same.
_UNUSED = ("bert.pooler.", "bert.embeddings.position_ids")


def read_config(path: Path) -> tuple[Settings, dict[str, int] | None]:
    """The sizes and the vocabulary. What the file does not say, as in the ONNX repository, is as in Kokoro-82M."""
    config = files.read_json(path) if path.is_file() else {}
    sizes = overlay(config.get("dstts_model", {}), _renamed(config, _KEYS))  # Ours has sizes that theirs cannot say.
    vocabulary = config.get("vocab")
    return validate(Settings, sizes, (str(path),)), vocabulary if isinstance(vocabulary, dict) else None


def config_of(model: KokoroModel, format: str) -> dict[str, Any]:
    theirs = _renamed(model.settings.sizes(), {ours: theirs for theirs, ours in _KEYS.items()})
    fixed = _UNREAD | {"dropout": 0.2, "text_encoder_kernel_size": 5, "vocab": model.vocabulary}
    return {"format": format, "format_version": 1} | theirs | fixed | {"dstts_model": model.settings.sizes()}


def _renamed(tree: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for old, new in keys.items():
        value: Any = tree
        for key in old.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is not None:
            renamed = overlay(renamed, reduce(lambda inner, key: {key: inner}, reversed(new.split(".")), value))
    return renamed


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


def makers_name(ours: str) -> str:
    return their_name(ours).replace("bert.albert.", "bert.")


def with_our_names(tensors: Mapping[str, Tensor], settings: Settings, source: Path) -> dict[str, Tensor]:
    """Those that the networks lack keep their names, for the error."""
    with torch.device("meta"):
        ours = {makers_name(name): name for name in Kokoro(settings).state_dict()}
    named = {makers_name(name): tensor for name, tensor in tensors.items()}
    if 2 * len(ours.keys() & named.keys()) < len(ours):
        raise UserError(f"{source} is another model than Kokoro: most of Kokoro's tensors are not in it.")
    return {ours.get(name, name): tensor for name, tensor in named.items() if not name.startswith(_UNUSED)}


def to_kokoro(content: Model, language_as: Mapping[str, str]) -> Folder:
    model = KokoroModel.of_content(content, language_as)
    decoder, published = model.settings.decoder, Settings().decoder
    if any(getattr(decoder, key) != getattr(published, key) for key in ("width", "text_width", "channels")):
        raise UserError("the `kokoro` package builds its decoder at Kokoro-82M's widths only. Use --format onnx.")
    named = {makers_name(name): tensor for name, tensor in model.weights.items()}
    # The loader's strict attempt always fails, and its second one cuts this prefix off unseen.
    state = {network: {f"module.{name}": each for name, each in under(network, named).items()} for network in BUILDERS}
    voices = {f"voices/{name}.pt": partial(write_pickle, pack) for name, pack in voice_packs(model.voices).items()}
    return Folder(config_of(model, "dstts-kokoro"), {WEIGHTS: partial(write_pickle, state), **voices})
