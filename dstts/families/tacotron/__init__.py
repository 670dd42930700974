"""Define the Tacotron family, as implemented in fatchord/WaveRNN. The Tacotron2 family reuses much of this package."""

from functools import partial

from torch.optim import Adam

from dstts.api import Family
from dstts.families.tacotron import bases, convert, data, defaults, recipe, speak

FAMILY = Family(
    bases=convert.BASES,
    defaults=defaults.defaults,
    prepare=partial(data.prepare, convert.BASES),
    recipe=partial(recipe.make_recipe, convert.BASES, Adam, recipe.losses, recipe.counts),
    export=partial(bases.export, convert.BASES),
    speaker=partial(speak.TacotronSpeaker, convert.BASES),
    formats={"wavernn": convert.to_fatchord},
    first_config=defaults.first_config,
)
