"""StyleTTS2: a decoder makes sound from aligned phonemes, pitch and energy, steered by a style that is diffused."""

from dstts.families._old import adapted
from dstts.families.styletts2 import data, defaults, export, limits, listening, recipe, speak, starter
from dstts.families.styletts2.convert.config import translate
from dstts.families.styletts2.convert.writing import to_styletts2

FAMILY = adapted(
    "styletts2",
    defaults=defaults.defaults,
    check=defaults.check,
    assets=data.make_assets,
    assets_for_new_clips=data.with_new_voices,
    notes=data.notes,
    objection=data.objection,
    limits=limits.limits,
    recipe=recipe.make_recipe,
    export=export.export,
    foreign_formats={"styletts2": to_styletts2},
    foreign_config=translate,
    starter=starter.starter,
    speaker=speak.of_export,
    checkpoint_speaker=speak.of_checkpoint,
    base_speaker=speak.of_base,
    listener=listening.listener,
)
