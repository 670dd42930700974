"""Read and write WaveRNN models, also in fatchord/WaveRNN's format, and open the Tacotron that a vocoder trains on."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dstts.api import (
    Checkpoint,
    ConfigError,
    Folder,
    Model,
    Published,
    UserError,
    files,
    merge_settings,
    validate_settings,
)
from dstts.api.nn import build_on_meta, with_weights
from dstts.families import fatchord, mel_models, renaming
from dstts.families.tacotron.bases import TacotronBases, TacotronModel
from dstts.families.tacotron.convert import BASES as TACOTRON
from dstts.families.tacotron2.convert import BASES as TACOTRON2
from dstts.families.wavernn.config import PRESETS, SIZES, Settings
from dstts.families.wavernn.networks import Mixture, WaveRnn
from dstts.storage.export import read_config

TEACHERS: dict[str, TacotronBases[Any]] = {"tacotron": TACOTRON, "tacotron2": TACOTRON2}
_DESCRIPTION = "WaveRNN vocoder"
_SIZES = {
    **{"rnn_width": "voc_rnn_dims", "head_width": "voc_fc_dims", "resnet_width": "voc_compute_dims", "bits": "bits"},
    **{"resnet_blocks": "voc_res_blocks", "feature_width": "voc_res_out_dims", "context": "voc_pad"},
}


def _names(settings: Settings) -> renaming.Rules:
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


def _settings(hparams: fatchord.Hparams, is_mixture: bool) -> dict[str, Any]:
    samples = hparams["voc_seq_len"]
    hop = hparams["hop_length"]
    if not (isinstance(samples, int) and isinstance(hop, int) and hop > 0):
        raise UserError(f"voc_seq_len and hop_length must be numbers of samples, not {samples!r} and {hop!r}.")
    output = "mixture"
    if not is_mixture:
        output = "mu_law" if hparams["mu_law"] else "linear"
    return {
        **fatchord.audio_settings(hparams),
        **{key: hparams[upstream] for key, upstream in _SIZES.items()},
        "output": output,
        "upsampling": hparams["voc_upsample_factors"],
        "crop_frames": max(1, samples // hop),
        "decoding": {
            "piece": hparams["voc_target"] if hparams["voc_gen_batched"] else 0,
            "overlap": hparams["voc_overlap"],
        },
    }


def config_of(hparams: fatchord.Hparams) -> dict[str, Any]:
    """Translate the vocoder settings of a hparams.py into a config for training from scratch."""
    phase = {"name": "train", "steps": hparams["voc_total_steps"], "lr": hparams["voc_lr"]}
    return {
        "model": _settings(hparams, is_mixture=hparams["voc_mode"] == "MOL"),
        "batch": {"clips": hparams["voc_batch_size"]},
        "save": {"every": hparams["voc_checkpoint_every"]},
        "phases": [phase | {"clip_norm": hparams["voc_clip_grad_norm"] or 0}],
    }


def read_published(path: Path) -> Model:
    file, tensors, hparams, notes = fatchord.read_weights(path, _DESCRIPTION)
    # Weights often do not match the `voc_mode` that hparams.py was last set to, so the output layer decides.
    outputs = renaming.shape_of(tensors, "fc3.weight", 2, file, _DESCRIPTION)[0]
    settings = validate_settings(Settings, _settings(hparams, is_mixture=outputs == Mixture().width), (str(file),))
    weights = renaming.from_upstream_names(tensors, build_on_meta(lambda: WaveRnn(settings)), _names(settings))
    return Model({"model": settings.lasting()}, weights, source=file, published=True, notes=notes)


def to_fatchord(export: Model) -> Folder:
    settings = Settings.model_validate(export.config["model"])
    hparams = {upstream: getattr(settings, key) for key, upstream in _SIZES.items()} | {
        **{"voc_mode": "MOL" if settings.output == "mixture" else "RAW", "mu_law": settings.output != "linear"},
        **{"voc_upsample_factors": settings.factors, "voc_seq_len": settings.crop_frames * settings.mel.hop},
        **{"voc_gen_batched": bool(settings.decoding.piece), "voc_overlap": settings.decoding.overlap},
        **({"voc_target": settings.decoding.piece} if settings.decoding.piece else {}),
    }
    tensors = renaming.to_upstream_names(export.weights, _names(settings), export.config["step"])
    return fatchord.as_folder(settings, tensors, hparams, export.config)


def open_teacher(path: Path) -> TacotronModel[Any]:
    """Open the Tacotron whose mels a WaveRNN trains on, from a dstts export or from upstream's files."""
    if files.is_export(path):
        family = read_config(path)["family"]
    else:
        family = "tacotron" if path.suffix == ".pyt" or (path / fatchord.WEIGHTS).exists() else "tacotron2"
    if family not in TEACHERS:
        raise UserError(f"{path} is a model of the family {family}, and only the Tacotrons make mels.")
    return TEACHERS[family].view(TEACHERS[family].open(str(path)))


class WaveRnnBases(mel_models.MelBases[Settings]):
    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        """Return a WaveRNN's settings, with the audio preprocessing of its teacher Tacotron if it has one.

        A vocoder that is trained from scratch also adopts the teacher's mel settings.
        """
        source = validate_settings(Settings, {"mels_from": given.get("mels_from")}, ("model",)).mels_from
        if source is None:
            return super().settings(given, resumed)
        with files.blaming("mels_from"):
            teacher = open_teacher(source).settings
        adopted = teacher.model_dump(mode="json", include={"audio"} if given.get("base") else {"audio", "mel"})
        settings = super().settings(merge_settings(adopted, given), resumed)
        if differences := teacher.mel.differences(settings.mel):
            problem = f"the mel settings of {source} are not those of this vocoder: {', '.join(differences)}."
            raise ConfigError(("model", "mels_from"), problem)
        if settings.audio != teacher.audio:
            problem = f"the mels of {source} fit only the audio as it prepares it. Remove this."
            raise ConfigError(("model", "audio"), problem)
        return settings


_PUBLISHED = Published(read_published, mel_models.HUB_FILES, partial(fatchord.recognises, "wavernn"))
BASES = WaveRnnBases("wavernn", Settings, PRESETS, SIZES, _PUBLISHED, meanings=("depth_db",))


def export(checkpoint: Checkpoint) -> Model:
    settings = checkpoint.config.settings(Settings)
    network = with_weights(WaveRnn, settings, checkpoint.weights("wavernn"), str(checkpoint.folder))
    return Model({"model": settings.lasting()}, network.state_dict(), source=checkpoint.folder)
