"""XTTS: a GPT writes a codec's codes from text and a reference clip, and HiFi-GAN turns its latents into sound."""

from dstts.families._old import adapted
from dstts.families.xtts import data, defaults, export, limits, listening, recipe, speak, starter
from dstts.families.xtts.coqui.writing import to_coqui

FAMILY = adapted(
    "xtts",
    ("lora", "all_phases", "language_as"),
    defaults=defaults.defaults,
    check=defaults.check,
    assets=data.make_assets,
    assets_for_new_clips=data.with_new_voices,
    notes=data.notes,
    objection=data.objection,
    limits=limits.limits,
    recipe=recipe.make_recipe,
    export=export.export,
    foreign_formats={"coqui": to_coqui},
    starter=starter.starter,
    speaker=speak.of_export,
    checkpoint_speaker=speak.of_checkpoint,
    base_speaker=speak.of_base,
    listener=listening.listener,
)
