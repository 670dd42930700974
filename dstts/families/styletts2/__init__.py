"""StyleTTS2: a decoder makes sound from aligned phonemes, pitch and energy, steered by a style that is diffused."""

from dstts.api.family import Family
from dstts.families.styletts2 import bases, data, defaults, export, recipe, speak
from dstts.families.styletts2.convert.checkpoints import to_styletts2
from dstts.families.styletts2.convert.config import PATH_KEYS, translate

FAMILY = Family(
    bases=bases.BASES,
    defaults=defaults.defaults,
    prepare=data.prepare,
    recipe=recipe.make_recipe,
    export=export.export,
    speaker=speak.StyleSpeaker,
    quick_export=export.quick_export,
    aligner=speak.aligner,
    formats={"styletts2": to_styletts2},
    first_config=defaults.first_config,
    translate_config=translate,
    path_keys=("texts", *bases.HELPERS.values(), *PATH_KEYS),
    auto_precision="fp32",  # the original's. Its decoder is Kokoro's, whose gradient is noticeably off in bf16.
)
