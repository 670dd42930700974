"""Define the Tacotron2 family, as Coqui trains it. It reuses Tacotron's text, batches, attention and speaker."""

from functools import partial

from torch.optim import RAdam

from dstts.api import Family
from dstts.families.tacotron import bases, data, speak
from dstts.families.tacotron.recipe import make_recipe
from dstts.families.tacotron2 import convert, defaults, recipe

FAMILY = Family(
    bases=convert.BASES,
    defaults=defaults.defaults,
    prepare=partial(data.prepare, convert.BASES),
    recipe=partial(make_recipe, convert.BASES, RAdam, recipe.losses, recipe.counts),
    export=partial(bases.export, convert.BASES),
    speaker=partial(speak.TacotronSpeaker, convert.BASES),
    formats={"coqui": convert.to_coqui},
    first_config=defaults.first_config,
    translate_config=defaults.refuse_coqui_config,
)
