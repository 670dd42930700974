"""Define the WaveRNN family, an autoregressive vocoder that turns a Tacotron's mel spectrograms into audio."""

from dstts.api import Family
from dstts.families.wavernn import bases, defaults, recipe, speak

FAMILY = Family(
    bases=bases.BASES,
    defaults=defaults.defaults,
    prepare=recipe.prepare,
    recipe=recipe.recipe,
    export=bases.export,
    vocoder=speak.WaveRnnVocoder,
    formats={"wavernn": bases.to_fatchord},
    first_config=defaults.first_config,
    path_keys=("mels_from",),
)
