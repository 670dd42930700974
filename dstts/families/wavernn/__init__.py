"""WaveRNN: a vocoder that turns a Tacotron's mels into sound, one sample after another."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from dstts.api.family import InitOptions, quoted
from dstts.data.clips import Clip
from dstts.errors import UserError
from dstts.families._old import adapted, export_at
from dstts.families.fatchord.starter import hparams_starter
from dstts.families.single_starter import plain_starter
from dstts.families.wavernn import assets, defaults, recipe
from dstts.families.wavernn.bases import DESIGNS
from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.convert import config_of, to_original
from dstts.families.wavernn.networks import WaveRnn
from dstts.families.wavernn.origins import ORIGINS
from dstts.families.wavernn.speak import WaveRnnVocoder
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.tensors import with_weights


def _export(checkpoint: Checkpoint) -> Model:
    settings = Settings.model_validate(checkpoint.manifest.config["model"])
    network = with_weights(WaveRnn, settings, checkpoint.weights("wavernn"), str(checkpoint.folder))
    return Model({"model": settings.lasting()}, network.state_dict(), {})


def _starter(options: InitOptions, clips: Sequence[Clip]) -> str:
    """A Tacotron's export as the base means a new vocoder for it."""
    if options.base_is_script:
        return hparams_starter(ORIGINS, config_of, options, clips)
    if options.base and (export := export_at(Path(options.base))) and export.config["family"] in DESIGNS:
        teacher = f"  mels_from: {quoted(str(export.folder.absolute()))}  # It takes this model's mel settings too."
        return plain_starter(ORIGINS, [defaults.SCHEDULE], replace(options, base=None), clips, teacher)
    return plain_starter(
        ORIGINS, [defaults.SCHEDULE], options, clips, "  # mels_from: my-tacotron  # an export, whose mels it learns"
    )


def _cannot_speak(*_: object) -> NoReturn:
    raise UserError("this is a vocoder, which reads no text. Give a Tacotron as the model, and this as --vocoder.")


FAMILY = adapted(
    "wavernn",
    vocoder=lambda model, device: WaveRnnVocoder(str(model.source), device),
    defaults=defaults.defaults,
    check=defaults.check,
    assets=assets.make_assets,
    assets_for_new_clips=lambda config, clips, earlier: {},
    notes=assets.notes,
    objection=assets.objection,
    limits=assets.limits,
    recipe=recipe.make_recipe,
    export=_export,
    foreign_formats={"wavernn": to_original},
    starter=_starter,
    speaker=_cannot_speak,
    checkpoint_speaker=_cannot_speak,
    base_speaker=_cannot_speak,
)
