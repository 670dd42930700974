"""Read and write WaveRNN vocoder weights and settings in the format of fatchord/WaveRNN."""

from pathlib import Path
from typing import Any

import torch

from dstts.api import Folder, Model, UserError, validate_settings
from dstts.families.fatchord import Hparams, as_folder, audio_settings, read_weights
from dstts.families.renaming import Rules, shape_of, to_ours, to_theirs
from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.networks import Mixture, WaveRnn

_DESCRIPTION = "WaveRNN vocoder"
_SIZES = {
    **{"rnn_width": "voc_rnn_dims", "head_width": "voc_fc_dims", "resnet_width": "voc_compute_dims", "bits": "bits"},
    **{"resnet_blocks": "voc_res_blocks", "feature_width": "voc_res_out_dims", "context": "voc_pad"},
}


def _names(settings: Settings) -> Rules:
    return {
        r"^resnet_(in|out)": r"upsample.resnet.conv_\1",
        r"^resnet_norm": "upsample.resnet.batch_norm",
        **{
            rf"^resnet\.(\d+)\.{index}\.": rf"upsample.resnet.layers.\1.{name}."
            for index, name in {0: "conv1", 1: "batch_norm1", 3: "conv2", 4: "batch_norm2"}.items()
        },
        **{rf"^upsamplers\.{n}\.": f"upsample.up_layers.{2 * n + 1}." for n in range(len(settings.factors))},
        r"^to_rnns": "I",
    }


def _settings(hparams: Hparams, is_mixture: bool) -> dict[str, Any]:
    samples = hparams["voc_seq_len"]
    hop = hparams["hop_length"]
    if not (isinstance(samples, int) and isinstance(hop, int) and hop > 0):
        raise UserError(f"voc_seq_len and hop_length must be numbers of samples, not {samples!r} and {hop!r}.")
    output = "mixture"
    if not is_mixture:
        output = "mu_law" if hparams["mu_law"] else "linear"
    return {
        **audio_settings(hparams),
        **{key: hparams[upstream] for key, upstream in _SIZES.items()},
        "output": output,
        "upsampling": hparams["voc_upsample_factors"],
        "crop_frames": max(1, samples // hop),
        "decoding": {
            "piece": hparams["voc_target"] if hparams["voc_gen_batched"] else 0,
            "overlap": hparams["voc_overlap"],
        },
    }


def config_of(hparams: Hparams) -> dict[str, Any]:
    """Translate the vocoder settings of a hparams.py into a config for training from scratch."""
    phase = {"name": "train", "steps": hparams["voc_total_steps"], "lr": hparams["voc_lr"]}
    return {
        "model": _settings(hparams, is_mixture=hparams["voc_mode"] == "MOL"),
        "batch": {"clips": hparams["voc_batch_size"]},
        "save": {"every": hparams["voc_checkpoint_every"]},
        "phases": [phase | {"clip_norm": hparams["voc_clip_grad_norm"] or 0}],
    }


def read_published(path: Path) -> Model:
    file, tensors, hparams, notes = read_weights(path, _DESCRIPTION)
    # Weights often do not match the `voc_mode` that hparams.py was last set to, so the output layer decides.
    outputs = shape_of(tensors, "fc3.weight", 2, file, _DESCRIPTION)[0]
    settings = validate_settings(Settings, _settings(hparams, is_mixture=outputs == Mixture().width), (str(file),))
    with torch.device("meta"):
        weights = to_ours(tensors, WaveRnn(settings), _names(settings))
    return Model({"model": settings.lasting()}, weights, source=file, published=True, notes=notes)


def to_fatchord(export: Model) -> Folder:
    settings = Settings.model_validate(export.config["model"])
    decoding = settings.decoding
    hparams = {upstream: getattr(settings, key) for key, upstream in _SIZES.items()} | {
        **{"voc_mode": "MOL" if settings.output == "mixture" else "RAW", "mu_law": settings.output != "linear"},
        **{"voc_upsample_factors": settings.factors, "voc_seq_len": settings.crop_frames * settings.mel.hop},
        **{"voc_gen_batched": bool(decoding.piece), "voc_overlap": decoding.overlap},
        **({"voc_target": decoding.piece} if decoding.piece else {}),
    }
    tensors = to_theirs(export.weights, _names(settings), export.config["step"])
    return as_folder(settings, tensors, hparams, export.config)
