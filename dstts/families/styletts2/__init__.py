"""Define the StyleTTS2 family, which generates speech from phonemes and a style vector sampled by diffusion."""

from dstts.api import Family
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
    # Upstream trains in fp32. The decoder is the same as Kokoro's, whose gradient is noticeably wrong in bf16.
    auto_precision="fp32",
)
