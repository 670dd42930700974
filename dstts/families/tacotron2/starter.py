"""The config that `dstts init` writes for Tacotron2: from a Coqui config, for trained weights, or from nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dstts.api.bases import local
from dstts.api.family import InitOptions, quoted
from dstts.data.clips import Clip
from dstts.errors import UserError
from dstts.families._old import export_at
from dstts.families.first_config import as_yaml, left_behind, remarks
from dstts.families.mel_models import HUB_FILES
from dstts.families.single_starter import model_section, opening, plain_starter
from dstts.families.tacotron2.convert import config_beside, find_weights, model_of
from dstts.families.tacotron2.coqui import training
from dstts.families.tacotron2.coqui.layout import CONFIG
from dstts.families.tacotron2.coqui_config import read_config, read_recipe
from dstts.families.tacotron2.defaults import GRADUAL
from dstts.families.tacotron2.design import DESIGN
from dstts.text.languages import primary_language


def starter(options: InitOptions, clips: Sequence[Clip]) -> str:
    if not options.base or export_at(path := local(options.base, HUB_FILES)):
        return plain_starter(
            DESIGN.origins, GRADUAL, options, clips, "  text: {phonemizer: espeak}  # or gruut; none reads the letters"
        )
    notes: list[str] = []
    if not options.base_is_script and (weights := find_weights(path)):
        config, source = config_beside(weights)
        settings = DESIGN.origins.settings({"base": options.base}, None)
        model: dict[str, Any] = {"base": settings.base}
        reduction = settings.usual_reduction
    else:
        source = path / CONFIG if path.is_dir() else path
        config, unread = read_recipe(source) if options.base_is_script else (read_config(source), [])
        given, notes = model_of(config, source)
        model, reduction = model_section(DESIGN.origins, given, source), None
        notes += left_behind(unread)
        notes.append("It trains from nothing, and takes its symbols from the data.")
        if find_weights(source.parent):
            notes.append("To fine-tune the weights beside that config, give their folder as --base.")
    if options.language_is_assumed and config.use_phonemes and config.phoneme_language:
        options = replace(options, language=primary_language(config.phoneme_language))
    phases, sentences = training.phases_of(config, len(clips), reduction), training.sentences_of(config)
    notes += training.remarks(config, sum(phase["steps"] for phase in phases))
    lines = [
        *opening("tacotron2", options, clips),
        *remarks([f"Converted from {source}.", *notes]),
        as_yaml({"model": model}),
        *options.data_and_folder(),
        as_yaml(training.run_keys(config) | {"phases": phases}),
        *(["evaluate:", "  sentences:", *(f"  - {quoted(text)}" for text in sentences)] if sentences else []),
    ]
    return "".join(f"{line}\n" for line in lines)


def refuse_coqui_config(tree: Mapping[str, Any]) -> None:
    if isinstance(kind := tree.get("model"), str) and kind.lower() == "tacotron2":
        raise UserError("this is Coqui's config. Convert it: dstts init --family tacotron2 --base CONFIG --data DATA")
