"""WaveRNN: a vocoder that turns a Tacotron's mels into sound, one sample after another."""

from dstts.api.family import Family
from dstts.families.wavernn import bases, convert, defaults, recipe, speak

FAMILY = Family(
    bases=bases.BASES,
    defaults=defaults.defaults,
    prepare=recipe.prepare,
    recipe=recipe.recipe,
    export=bases.export,
    vocoder=speak.WaveRnnVocoder,
    formats={"wavernn": convert.to_fatchord},
    first_config=defaults.first_config,
    path_keys=("mels_from",),
)
