"""Define the XTTS family, in which a GPT predicts audio codes from text and a reference clip of the voice.

A HiFi-GAN vocoder turns the GPT's hidden states, called latents, into audio.
"""

from functools import partial

from dstts.api import Family
from dstts.families.xtts import bases, convert, data, defaults, export, recipe, speak

FAMILY = Family(
    bases=bases.BASES,
    defaults=defaults.defaults,
    prepare=data.prepare,
    recipe=recipe.recipe,
    export=export.export,
    speaker=speak.XttsSpeaker,
    quick_export=partial(export.export, quick=True),
    aligner=speak.aligner,
    formats={"coqui": convert.to_coqui},
    first_config=defaults.first_config,
    flags=("lora", "all_phases", "language_as"),
    notice="All that is trained from Coqui's XTTS is under the Coqui Public Model License: non-commercial use only.",
)
