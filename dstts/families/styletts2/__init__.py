"""StyleTTS2: a decoder makes sound from aligned phonemes, pitch and energy, steered by a style that is diffused."""

from dstts.families._old import adapted
from dstts.families.styletts2 import assets, defaults, export, limits, listening, recipe, speaker, starter
from dstts.families.styletts2.upstream.config import translate
from dstts.families.styletts2.upstream.writing import to_styletts2

FAMILY = adapted(
    "styletts2",
    defaults=defaults.defaults,
    check=defaults.check,
    assets=assets.make_assets,
    assets_for_new_clips=assets.with_new_voices,
    notes=assets.notes,
    objection=assets.objection,
    limits=limits.limits,
    recipe=recipe.make_recipe,
    export=export.export,
    foreign_formats={"styletts2": to_styletts2},
    foreign_config=translate,
    starter=starter.starter,
    speaker=speaker.of_export,
    checkpoint_speaker=speaker.of_checkpoint,
    base_speaker=speaker.of_base,
    listener=listening.listener,
)
