"""Kokoro: StyleTTS2's five speaking networks, with a stored style for each voice and nothing that makes one."""

from dstts.families._old import adapted
from dstts.families.kokoro import assets, defaults, model, recipe, speaker, starter
from dstts.families.kokoro.convert.graph_writing import to_onnx
from dstts.families.kokoro.convert.makers import to_kokoro

FAMILY = adapted(
    "kokoro",
    ("all_phases",),
    defaults=defaults.defaults,
    check=lambda config: None,
    assets=assets.make_assets,
    assets_for_new_clips=assets.with_new_speakers,
    notes=assets.notes,
    objection=assets.objection,
    limits=assets.limits,
    recipe=recipe.make_recipe,
    export=lambda checkpoint: model.KokoroModel.of_checkpoint(checkpoint).as_export(),
    foreign_formats={"kokoro": to_kokoro, "onnx": to_onnx},
    starter=starter.starter,
    speaker=speaker.of_export,
    checkpoint_speaker=speaker.of_checkpoint,
    base_speaker=speaker.of_base,
)
