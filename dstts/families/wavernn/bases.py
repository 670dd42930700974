"""Where a WaveRNN comes from: its base, and its teacher, the Tacotron that `model.mels_from` names."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dstts.api.bases import Published, blaming
from dstts.config.schema import overlay, validate
from dstts.errors import ConfigError, UserError
from dstts.families import fatchord
from dstts.families.mel_models import HUB_FILES, MelBases
from dstts.families.tacotron.bases import TacotronBases, TacotronModel
from dstts.families.tacotron.convert import BASES as TACOTRON
from dstts.families.tacotron2.convert import BASES as TACOTRON2
from dstts.families.wavernn.config import PRESETS, SIZES, Settings
from dstts.families.wavernn.convert import read_published
from dstts.families.wavernn.networks import WaveRnn
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model, is_export, read_config
from dstts.storage.meta_init import with_weights

TEACHERS: dict[str, TacotronBases[Any]] = {"tacotron": TACOTRON, "tacotron2": TACOTRON2}


def open_teacher(path: Path) -> TacotronModel[Any]:
    """An export, or the files of either original."""
    if is_export(path):
        family = read_config(path)["family"]
    else:
        family = "tacotron" if path.suffix == ".pyt" or (path / fatchord.WEIGHTS).exists() else "tacotron2"
    if family not in TEACHERS:
        raise UserError(f"{path} is a model of the family {family}, and only the Tacotrons make mels.")
    return TEACHERS[family].view(TEACHERS[family].open(str(path)))


class WaveRnnBases(MelBases[Settings]):
    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        """A new vocoder takes the mel settings of its teacher. Any vocoder gets the recordings as its teacher does."""
        source = validate(Settings, {"mels_from": given.get("mels_from")}, ("model",)).mels_from
        if source is None:
            return super().settings(given, resumed)
        with blaming("mels_from"):
            teacher = open_teacher(source).settings
        adopted = teacher.model_dump(mode="json", include={"audio"} if given.get("base") else {"audio", "mel"})
        settings = super().settings(overlay(adopted, given), resumed)
        if differences := teacher.mel.differences(settings.mel):
            problem = f"the mel settings of {source} are not those of this vocoder: {', '.join(differences)}."
            raise ConfigError(("model", "mels_from"), problem)
        if settings.audio != teacher.audio:
            problem = f"the mels of {source} fit only the audio as it prepares it. Remove this."
            raise ConfigError(("model", "audio"), problem)
        return settings


_PUBLISHED = Published(read_published, HUB_FILES, partial(fatchord.recognises, "wavernn"))
BASES = WaveRnnBases("wavernn", Settings, PRESETS, SIZES, _PUBLISHED, meanings=("depth_db",))


def export(checkpoint: Checkpoint) -> Model:
    settings = Settings.model_validate(checkpoint.manifest.config["model"])
    network = with_weights(WaveRnn, settings, checkpoint.weights("wavernn"), str(checkpoint.folder))
    return Model({"model": settings.lasting()}, network.state_dict(), source=checkpoint.folder)
