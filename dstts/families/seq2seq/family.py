"""A `Family` from a `Design`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from dstts.api.family import Family, Vocoder
from dstts.config.schema import Config
from dstts.errors import ConfigError
from dstts.families._old import Export, adapted
from dstts.families.mel_models import Stage
from dstts.families.seq2seq.design import Design
from dstts.families.seq2seq.settings import Settings
from dstts.families.tacotron import data
from dstts.families.tacotron.bases import Trained
from dstts.families.tacotron.recipe import make_recipe
from dstts.families.tacotron.speak import MelSpeaker
from dstts.text.languages import primary_language


def make_family(design: Design, **own: Any) -> Family:
    def of_export(export: Export, device: torch.device) -> MelSpeaker:
        return MelSpeaker(Trained.of_base(design, design.origins.of_export(export)), device)

    def of_base(location: str, device: torch.device, vocoder: Vocoder | None = None) -> MelSpeaker:
        return MelSpeaker(Trained.of_base(design, design.origins.open(location)), device, vocoder)

    return adapted(
        design.name,
        check=partial(_check, design),
        assets=partial(data.make_assets, design),
        assets_for_new_clips=data.for_new_clips,
        notes=partial(data.notes, design),
        objection=partial(data.objection, design),
        limits=partial(data.limits, design),
        recipe=partial(make_recipe, design),
        export=lambda checkpoint: Trained.of_checkpoint(design, checkpoint).as_export(),
        speaker=of_export,
        paired_speaker=of_base,
        checkpoint_speaker=lambda checkpoint, device: MelSpeaker(Trained.of_checkpoint(design, checkpoint), device),
        base_speaker=of_base,
        **own,
    )


def settings_for(design: Design, config: Config, resumed: Mapping[str, Any] | None, for_english: str) -> Any:
    """The cleaner `auto` becomes the one that suits `data.language`. `for_english` is that for English letters."""
    settings = design.origins.settings(config.model, resumed)
    if (text := settings.text).cleaner != "auto":
        return settings
    phonemes, english = text.phonemizer != "none", primary_language(config.data.language) == "en"
    for_phonemes, for_letters = ("phoneme", for_english) if english else ("multilingual_phoneme", "multilingual")
    cleaner = for_phonemes if phonemes else for_letters
    return settings.model_copy(update={"text": text.model_copy(update={"cleaner": cleaner})})


def gradual(config: Config, settings: Settings, stages: Sequence[Stage]) -> tuple[dict[str, Any], ...]:
    """The phases of a config that lists none. Trained weights are past that. The user's `batch` stands in all."""
    if settings.base or config.start_from or config.model.get("reduction"):
        return ({"name": "train"},)
    own_batch = config.batch.clips or config.batch.seconds
    fitted = (stage._replace(reduction=min(stage.reduction, settings.max_reduction)) for stage in stages)
    return tuple(stage._replace(clips=0 if own_batch else stage.clips).as_phase() for stage in fitted)


def _check(design: Design, config: Config) -> None:
    most = data.settings_of(design, config).max_reduction
    for index, phase in enumerate(config.phase_list):
        if (reduction := dict(phase)["reduction"]) and reduction > most:
            problem = f"the decoder makes at most {most} frames a step (model.max_reduction), not {reduction}."
            raise ConfigError(("phases", index, "reduction"), problem)
