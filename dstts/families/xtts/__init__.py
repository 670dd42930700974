"""XTTS: a GPT writes a codec's codes from text and a reference clip, and HiFi-GAN turns its latents into sound."""

from dstts.families._old import adapted
from dstts.families.xtts import assets, defaults, export, limits, listening, recipe, speaker, starter
from dstts.families.xtts.coqui.writing import to_coqui

FAMILY = adapted(
    "xtts",
    ("lora", "all_phases", "language_as"),
    defaults=defaults.defaults,
    check=defaults.check,
    assets=assets.make_assets,
    assets_for_new_clips=assets.with_new_voices,
    notes=assets.notes,
    objection=assets.objection,
    limits=limits.limits,
    recipe=recipe.make_recipe,
    export=export.export,
    foreign_formats={"coqui": to_coqui},
    starter=starter.starter,
    speaker=speaker.of_export,
    checkpoint_speaker=speaker.of_checkpoint,
    base_speaker=speaker.of_base,
    listener=listening.listener,
)
