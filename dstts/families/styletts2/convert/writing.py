"""Turning an export into a checkpoint and a config that StyleTTS2's own inference code loads."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import yaml
from torch import Tensor

from dstts.config.schema import overlay
from dstts.errors import UserError, dotted
from dstts.families.styletts2.config import BANDS, Settings
from dstts.families.styletts2.convert import keys
from dstts.families.styletts2.convert.layout import DENOISER, DENOISER_AGAIN, place_of
from dstts.nn import slm
from dstts.storage.export import Folder, Model
from dstts.storage.pickles import write_pickle

FORMAT = "dstts-styletts2-export"
FORMAT_VERSION = 1
CONFIG, SECOND_STAGE, FIRST_STAGE = "config.yml", "epoch_2nd_00000.pth", "first_stage.pth"

_STOCK = Settings()
# Its code has these sizes written in.
_FIXED = (
    ("width",),
    *(("decoder", key) for key in ("width", "text_width", "channels")),
    *(("mel", key) for key in ("sample_rate", "fft", "window", "hop")),
)
# It builds three networks from these files of its repository, and the checkpoint then replaces their weights.
_HELPERS = {
    "ASR_config": "Utils/ASR/config.yml",
    "ASR_path": "Utils/ASR/epoch_00080.pth",
    "F0_path": "Utils/JDC/bst.t7",
    "PLBERT_dir": "Utils/PLBERT/",
}
_NEVER_WRAPPED = ("mpd", "msd", "wd")  # The others have DataParallel's prefix in the published checkpoints.


def to_styletts2(content: Model, language_as: Mapping[str, str]) -> Folder:
    if language_as:
        raise UserError("--language-as is for Coqui's format. StyleTTS2 reads phonemes, and has no language tags.")
    settings = Settings.model_validate(content.config["model"])
    ours, stock = (dict(keys.leaves(each.model_dump(mode="json"))) for each in (settings, _STOCK))
    for key in _FIXED:
        if ours[key] != stock[key]:
            raise UserError(
                f"StyleTTS2's code cannot load this model: its model.{dotted(key)} is {ours[key]}, and that code's is "
                f"always {stock[key]}. Export it with --format dstts."
            )
    for section, theirs in (("bert", "PLBERT_dir"), ("aligner", "ASR_config and ASR_path")):
        if getattr(settings, section) != getattr(_STOCK, section) and ours.get((section, "kind")) != "forward_sum":
            warnings.warn(f"model.{section} is not of the published size. In {CONFIG}, correct {theirs}.", stacklevel=1)
    networks = _networks(content.weights, settings)
    name = SECOND_STAGE if "predictor" in networks else FIRST_STAGE
    if name == SECOND_STAGE and "diffusion" not in networks:
        warnings.warn("the style diffusion has not been trained yet, and StyleTTS2's inference needs it.", stacklevel=1)
    config = yaml.safe_dump(_config(ours, networks, content.config.get("slm_layers")), default_flow_style=None)
    checkpoint = {"net": networks, "epoch": 0, "iters": content.config["step"]}
    marker = {"format": FORMAT, "format_version": FORMAT_VERSION, "step": content.config["step"]}
    return Folder(marker, {CONFIG: config.encode(), name: partial(write_pickle, checkpoint)})


def _networks(weights: Mapping[str, Tensor], settings: Settings) -> dict[str, dict[str, Tensor]]:
    # Speaking needs neither, and its code has no place for these.
    foreign = {"text_aligner": settings.aligner.kind != "asr"}
    foreign["discriminators"] = settings.discriminators != _STOCK.discriminators
    networks: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in weights.items():
        component, _, inner = name.partition(".")
        if foreign.get(component):
            continue
        key, theirs = place_of(component, inner, settings)
        prefix = "" if key in _NEVER_WRAPPED else "module."
        networks[key][prefix + theirs] = tensor = tensor.detach()
        if key == "diffusion":
            networks[key][prefix + DENOISER_AGAIN + theirs.removeprefix(DENOISER)] = tensor
    return dict(networks)


def _config(ours: Mapping[Any, Any], networks: Mapping[str, Mapping[str, Tensor]], layers: int | None) -> Any:
    config = keys.nested({theirs: ours[own] for theirs, own in (keys.SIZES | keys.OPTIONS).items()})
    hidden, layers = (networks["wd"]["pre.weight_v"].shape[1] // layers, layers) if layers else (768, 13)
    heard = {"sr": slm.SAMPLE_RATE, "hidden": hidden, "nlayers": layers}
    return _HELPERS | overlay(config, {"model_params": {"n_mels": BANDS, "max_conv_dim": ours["width",], "slm": heard}})
