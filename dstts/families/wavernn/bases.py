"""Open and export WaveRNN models, and open the teacher: the Tacotron that `model.mels_from` names."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dstts.api import Checkpoint, ConfigError, Model, Published, UserError, merge_settings, validate_settings
from dstts.api.files import blaming, is_export
from dstts.api.nn import with_weights
from dstts.families import fatchord
from dstts.families.mel_models import HUB_FILES, MelBases
from dstts.families.tacotron.bases import TacotronBases, TacotronModel
from dstts.families.tacotron.convert import BASES as TACOTRON
from dstts.families.tacotron2.convert import BASES as TACOTRON2
from dstts.families.wavernn.config import PRESETS, SIZES, Settings
from dstts.families.wavernn.convert import read_published
from dstts.families.wavernn.networks import WaveRnn
from dstts.storage.export import read_config

TEACHERS: dict[str, TacotronBases[Any]] = {"tacotron": TACOTRON, "tacotron2": TACOTRON2}


def open_teacher(path: Path) -> TacotronModel[Any]:
    """Open the Tacotron whose mels a WaveRNN trains on, from a dstts export or from upstream's files."""
    if is_export(path):
        family = read_config(path)["family"]
    else:
        family = "tacotron" if path.suffix == ".pyt" or (path / fatchord.WEIGHTS).exists() else "tacotron2"
    if family not in TEACHERS:
        raise UserError(f"{path} is a model of the family {family}, and only the Tacotrons make mels.")
    return TEACHERS[family].view(TEACHERS[family].open(str(path)))


class WaveRnnBases(MelBases[Settings]):
    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        """Return a WaveRNN's settings, with the audio preprocessing of its teacher Tacotron if it has one.

        A vocoder that is trained from scratch also adopts the teacher's mel settings.
        """
        source = validate_settings(Settings, {"mels_from": given.get("mels_from")}, ("model",)).mels_from
        if source is None:
            return super().settings(given, resumed)
        with blaming("mels_from"):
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


_PUBLISHED = Published(read_published, HUB_FILES, partial(fatchord.recognises, "wavernn"))
BASES = WaveRnnBases("wavernn", Settings, PRESETS, SIZES, _PUBLISHED, meanings=("depth_db",))


def export(checkpoint: Checkpoint) -> Model:
    settings = checkpoint.config.settings(Settings)
    network = with_weights(WaveRnn, settings, checkpoint.weights("wavernn"), str(checkpoint.folder))
    return Model({"model": settings.lasting()}, network.state_dict(), source=checkpoint.folder)
