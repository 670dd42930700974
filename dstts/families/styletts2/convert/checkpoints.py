"""Read upstream StyleTTS2 checkpoints and its ASR, JDC and PL-BERT files, and write checkpoints in that format."""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from dstts.api import Clue, Folder, Model, UserError, files, merge_settings, styletts, text
from dstts.api.nn import submodule_tensors
from dstts.config.source import ConfigSource
from dstts.errors import Key, dotted
from dstts.families.styletts2.config import MAX_SENTENCE_LENGTH, Settings
from dstts.families.styletts2.convert import names
from dstts.families.styletts2.networks import ACOUSTIC, STORED
from dstts.nn import slm
from dstts.nn.styletts.names import leaves, nested

FORMAT = "dstts-styletts2-export"
FORMAT_VERSION = 1
CONFIG = "config.yml"
SECOND_STAGE = "epoch_2nd_00000.pth"
FIRST_STAGE = "first_stage.pth"

_PUBLISHED_METADATA = {"languages": ["en"], "voices": [], "longest_sentence": MAX_SENTENCE_LENGTH, "text": "auto"}
_NET_KEYS = [key for name in STORED for key in names.NET_KEYS.get(name, (name,))]

# Upstream stores the same denoiser under both of these prefixes.
_DENOISER = "unet."
_DENOISER_ALIAS = "diffusion.net."
_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")  # DataParallel, DDP and torch.compile add these prefixes.
# Older versions of transformers stored these buffers.
_BERT_INDICES = ("bert.embeddings.position_ids", "bert.embeddings.token_type_ids")
_BERT_HEADS = ("mask_predictor.", "word_predictor.")  # Only PL-BERT's pretraining uses these heads.
_FIRST_STAGE = re.compile(r"first_stage|epochs?_1st")

_LAYER = "bert.encoder.albert_layer_groups.0.albert_layers.0"
_GENERATOR = "decoder.generator"
# Each setting equals the size of a (tensor, axis).
_AXES: dict[Key, tuple[str, int]] = {
    ("tokens",): ("text_encoder.embedding.weight", 0),
    ("width",): ("text_encoder.embedding.weight", 1),
    ("style_width",): ("style_encoder.unshared.weight", 0),
    ("style_channels",): ("style_encoder.shared.0.weight_orig", 0),
    ("longest_duration",): ("predictor.duration_proj.linear_layer.weight", 0),
    ("bert", "positions"): ("bert.embeddings.position_embeddings.weight", 0),
    ("bert", "embedding_width"): ("bert.embeddings.position_embeddings.weight", 1),
    ("bert", "inner_width"): (f"{_LAYER}.ffn.weight", 0),
    ("bert", "width"): (f"{_LAYER}.ffn.weight", 1),
    ("decoder", "width"): ("decoder.encode.conv1.weight_v", 0),
    ("decoder", "text_width"): ("decoder.asr_res.0.weight_v", 0),
    ("decoder", "channels"): (f"{_GENERATOR}.ups.0.weight_v", 0),
    ("aligner", "width"): ("text_aligner.init_cnn.conv.weight", 0),
    ("aligner", "embedding_width"): ("text_aligner.asr_s2s.embedding.weight", 1),
    ("slm", "head_channels"): ("wd.pre.weight_v", 0),
}

_DEFAULTS = Settings()
# These sizes are hard-coded upstream.
_FIXED = (
    ("width",),
    *(("decoder", key) for key in ("width", "text_width", "channels")),
    *(("mel", key) for key in ("sample_rate", "fft", "window", "hop")),
)
# Upstream builds three networks from these files of its repository, and a checkpoint then replaces their weights.
_HELPERS = {
    "ASR_config": "Utils/ASR/config.yml",
    "ASR_path": "Utils/ASR/epoch_00080.pth",
    "F0_path": "Utils/JDC/bst.t7",
    "PLBERT_dir": "Utils/PLBERT/",
}
_NEVER_WRAPPED = ("mpd", "msd", "wd")  # In the published checkpoints, all other networks have DataParallel's prefix.


def recognises(clue: Clue) -> bool:
    return "model_params:" in clue.text or clue.has_tensor("net")


def is_first_stage(path: Path) -> bool:
    """Return whether a checkpoint's file name marks it as from stage 1.

    The contents cannot tell, because upstream saves the untrained networks too.
    """
    return bool(_FIRST_STAGE.match(path.name))


def is_unmeasured(sigma_data: object) -> bool:
    """Return whether a config's `sigma_data` is NaN, which upstream saves until the diffusion has been trained."""
    return str(sigma_data).lower() in (".nan", "nan")


def read_checkpoint(path: Path) -> Model:
    """Read an upstream StyleTTS2 checkpoint, or the newest one in a folder.

    The model's config holds only what the YAML file beside the checkpoint says, split into `model` options and `sizes`.
    """
    path = _newest_in(path) if path.is_dir() else path
    networks = _entry(path, "net")
    if not all(isinstance(networks.get(name), Mapping) for name in ACOUSTIC):
        raise UserError(f"{path} is not a StyleTTS2 checkpoint: its `net` must hold {text.short_list(ACOUSTIC)}.")
    if unknown := [str(key) for key in networks if key not in _NET_KEYS]:
        raise UserError(f"{path} has networks that StyleTTS2 lacks: {text.short_list(unknown)}. It may be from a fork.")
    tensors: dict[str, Tensor] = {}
    for key, stored in networks.items():
        state = _unwrapped(stored, path)
        tensors |= _prefixed(key, _one_denoiser(state, path) if key == "diffusion" else state)

    beside = _config_beside(path)
    tree = ConfigSource(beside).tree if beside else {}
    options = styletts.rename_keys(tree, names.OPTIONS)
    notes = []
    if beside is None:
        notes = [f"there is no config beside {path}, so its sizes come from its tensors, and sigma_data is unknown."]
    elif is_unmeasured(options.get("noise", {}).get("sigma_data")):
        del options["noise"]["sigma_data"]
        notes = [f"{beside} was saved before its run had trained the diffusion, so sigma_data is unknown."]
    config = _PUBLISHED_METADATA | {"model": options, "sizes": styletts.rename_keys(tree, names.SIZES)}
    return Model(config, names.to_dstts_names(tensors), source=path, published=True, notes=notes)


def read_helper(name: str, path: Path) -> Model:
    """Read a pretrained helper: the ASR file for `text_aligner`, JDC for `pitch_extractor`, or PL-BERT for `bert`."""
    sizes = {}
    if name == "bert":
        sizes = bert_sizes(path)
        if path.is_dir():
            steps = list(path.glob("step_*.t7"))
            if not steps:
                raise UserError(f"{path} has no PL-BERT checkpoint, such as step_1000000.t7.")
            path = max(steps, key=_number)
    state = _unwrapped(_entry(path, "model" if name == "text_aligner" else "net"), path)
    if name == "bert" and any(tensor.startswith("encoder.embeddings.") for tensor in state):
        others = {key: tensor for key, tensor in state.items() if not key.startswith(("encoder.", *_BERT_HEADS))}
        state = submodule_tensors("encoder", state) | others
    weights = names.to_dstts_names(_prefixed(name, state))
    return Model({"model": {}, "sizes": sizes}, weights, source=path, published=True)


def bert_sizes(path: Path) -> dict[str, Any]:
    """Read PL-BERT's sizes from its config file, because its tensors do not show its numbers of heads and layers."""
    config = (path if path.is_dir() else path.parent) / CONFIG
    return styletts.rename_keys(ConfigSource(config).tree, names.BERT) if config.is_file() else {}


def implied_settings(model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """Infer an upstream checkpoint's settings. Return the guessed ones, and those that its config and tensors prove."""
    tensors = names.to_upstream_names(
        model.weights
    )  # A missing tensor is reported later, when the weights are checked.

    def axis(name: str, number: int) -> int:
        return tensors[name].shape[number] if name in tensors and tensors[name].dim() > number else 0

    def series(pattern: str, number: int) -> list[int]:
        return list(takewhile(bool, (axis(pattern.format(index), number) for index in count())))

    known: dict[Key, Any] = {key: axis(*place) for key, place in _AXES.items()}
    guessed: dict[Key, Any] = {}
    known["layers",] = len(series("text_encoder.cnn.{}.0.weight_v", 0))
    kernels = series(_GENERATOR + ".ups.{}.weight_v", 2)
    if kernels:
        blocks = series(_GENERATOR + ".resblocks.{}.convs1.0.weight_v", 2)
        blocks = blocks[: len(blocks) // len(kernels)]
        rates = [max(1, kernel // 2) for kernel in kernels]
        hifigan = f"{_GENERATOR}.alphas.0" in tensors
        known["decoder", "kind"] = "hifigan" if hifigan else "istftnet"
        known["decoder", "upsample_kernels"] = kernels
        known["decoder", "block_kernels"] = blocks
        guessed["decoder", "upsample_rates"] = rates
        guessed["decoder", "block_dilations"] = [[1, 3, 5]] * len(blocks)
        if not hifigan:
            known["decoder", "istft_fft"] = max(0, axis(f"{_GENERATOR}.conv_post.weight_v", 0) - 2)
            guessed["decoder", "istft_hop"] = max(1, _DEFAULTS.mel.hop // math.prod(rates))
    known = {key: size for key, size in known.items() if size}
    feed_forward = "diffusion.unet.blocks.{}.feed_forward.0.weight"
    widths = series(feed_forward, 1)
    if widths:
        known["diffusion", "layers"] = len(widths)
        known["diffusion", "multiplier"] = axis(feed_forward.format(0), 0) // widths[0]
        known["multispeaker",] = "diffusion.unet.to_features.0.weight" in tensors
    return merge_settings(nested(guessed), model.config["model"]), merge_settings(model.config["sizes"], nested(known))


def _newest_in(folder: Path) -> Path:
    """Return the newest checkpoint of the latest stage in a folder, or in its subfolders as on the Hub."""
    found = list(folder.glob("*.pth")) or [path for path in folder.rglob("*.pth") if path.parent.name != "ASR"]
    if not found:
        raise UserError(f"{folder} is neither a dstts export nor a folder with a StyleTTS2 checkpoint (*.pth).")
    stages = (r"epochs?_2nd_\d+", "first_stage", r"epochs?_1st_\d+")
    by_stage = ([path for path in found if re.fullmatch(stage, path.stem)] for stage in stages)
    last = next(filter(None, by_stage), [])
    if len(found) > 1 and (not last or len({path.parent for path in found}) > 1):
        listed = sorted(str(path.relative_to(folder)) for path in found)
        raise UserError(f"{folder} holds several checkpoints: {text.short_list(listed)}. Give the path of one.")
    return max(last or found, key=_number)


def _config_beside(checkpoint: Path) -> Path | None:
    """Return the StyleTTS2 config in a checkpoint's folder that was modified closest in time to the checkpoint.

    Upstream's training rewrites its config at each checkpoint.
    """
    with files.reading(checkpoint.parent):
        configs = [path for path in sorted(checkpoint.parent.glob("*.yml")) if b"style_dim" in path.read_bytes()]
        return min(configs, key=lambda path: abs(path.stat().st_mtime - checkpoint.stat().st_mtime), default=None)


def _number(path: Path) -> int:
    return int("".join(re.findall(r"\d+$", path.stem)) or 0)


def _entry(path: Path, key: str) -> Mapping[str, Any]:
    """Return the weights that a pickled checkpoint file holds under the given key."""
    with files.reading(path):
        status = path.stat()
    content = _content(path.absolute(), status.st_mtime_ns, status.st_size)
    if not isinstance(content, Mapping) or not isinstance(content.get(key), Mapping):
        raise UserError(f"{path} is not the file that StyleTTS2 expects here: it has no weights under `{key}`.")
    return content[key]


@lru_cache(maxsize=4)  # Every network asks for the file again, and its tensors are only memory-mapped.
def _content(path: Path, modified: int, size: int) -> Any:
    return files.read_pickle(path)


def _unwrapped(state: Any, path: Path) -> dict[str, Tensor]:
    if not isinstance(state, Mapping) or not all(isinstance(tensor, Tensor) for tensor in state.values()):
        raise UserError(f"{path} is not the file that StyleTTS2 expects here: its weights are not plain tensors.")
    return {names.upstream_tensor_name(_WRAPPERS.sub("", str(name))): tensor for name, tensor in state.items()}


def _prefixed(key: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{key}.{name}": tensor for name, tensor in state.items() if f"{key}.{name}" not in _BERT_INDICES}


def _one_denoiser(state: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Merge the two copies of the denoiser in an upstream checkpoint, and raise an error if they differ."""
    merged: dict[str, Tensor] = {}
    for name, tensor in state.items():
        plain = _DENOISER + name.removeprefix(_DENOISER_ALIAS) if name.startswith(_DENOISER_ALIAS) else name
        other = merged.setdefault(plain, tensor)
        if not other.is_set_to(tensor) and not torch.equal(other, tensor):
            raise UserError(f"{path} holds two different denoisers, under `{_DENOISER}` and `{_DENOISER_ALIAS}`.")
    return merged


def to_styletts2(model: Model) -> Folder:
    settings = Settings.model_validate(model.config["model"])
    values, default_values = (dict(leaves(each.model_dump(mode="json"))) for each in (settings, _DEFAULTS))
    for key in _FIXED:
        if values[key] != default_values[key]:
            raise UserError(
                f"StyleTTS2's code cannot load this model: its model.{dotted(key)} is {values[key]}, and that code's "
                f"is always {default_values[key]}. Export it with --format dstts."
            )
    for section, upstream_keys in (("bert", "PLBERT_dir"), ("aligner", "ASR_config and ASR_path")):
        if getattr(settings, section) != getattr(_DEFAULTS, section) and values.get((section, "kind")) != "forward_sum":
            warnings.warn(
                f"model.{section} is not of the published size. In {CONFIG}, correct {upstream_keys}.", stacklevel=1
            )
    networks = _upstream_networks(model.weights, settings)
    name = SECOND_STAGE if "predictor" in networks else FIRST_STAGE
    if name == SECOND_STAGE and "diffusion" not in networks:
        warnings.warn("the style diffusion has not been trained yet, and StyleTTS2's inference needs it.", stacklevel=1)
    config = yaml.safe_dump(_upstream_config(values, networks, model.config.get("slm_layers")), default_flow_style=None)
    checkpoint = {"net": networks, "epoch": 0, "iters": model.config["step"]}
    marker = {"format": FORMAT, "format_version": FORMAT_VERSION, "step": model.config["step"]}
    return Folder(marker, {CONFIG: config.encode(), name: partial(files.write_pickle, checkpoint)})


def _upstream_networks(weights: Mapping[str, Tensor], settings: Settings) -> dict[str, dict[str, Tensor]]:
    # Upstream's code cannot load these two variants, and generation needs neither.
    unsupported = {"text_aligner": settings.aligner.kind != "asr"}
    unsupported["discriminators"] = settings.discriminators != _DEFAULTS.discriminators
    kept = {name: tensor.detach() for name, tensor in weights.items() if not unsupported.get(name.split(".")[0])}
    networks: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in names.to_upstream_names(kept).items():
        key, _, inner = name.partition(".")
        prefix = "" if key in _NEVER_WRAPPED else "module."
        networks[key][prefix + inner] = tensor
        if key == "diffusion":
            networks[key][prefix + _DENOISER_ALIAS + inner.removeprefix(_DENOISER)] = tensor
    return dict(networks)


def _upstream_config(
    values: Mapping[Any, Any], networks: Mapping[str, Mapping[str, Tensor]], layers: int | None
) -> Any:
    config = nested({upstream: values[key] for upstream, key in (names.SIZES | names.OPTIONS).items()})
    hidden, layers = (networks["wd"]["pre.weight_v"].shape[1] // layers, layers) if layers else (768, 13)
    slm_params = {"sr": slm.SAMPLE_RATE, "hidden": hidden, "nlayers": layers}
    fixed = {"n_mels": styletts.MEL_BANDS, "max_conv_dim": values["width",], "slm": slm_params}
    return _HELPERS | merge_settings(config, {"model_params": fixed})
