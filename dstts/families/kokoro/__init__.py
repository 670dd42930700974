"""Kokoro: StyleTTS2's five speaking networks, with a stored style for each voice and nothing that makes one."""

from dstts.families._old import adapted
from dstts.families.kokoro import data, defaults, export, recipe, speak, starter
from dstts.families.kokoro.convert.graph_writing import to_onnx
from dstts.families.kokoro.convert.makers import to_kokoro

FAMILY = adapted(
    "kokoro",
    ("all_phases",),
    defaults=defaults.defaults,
    check=lambda config: None,
    assets=data.make_assets,
    assets_for_new_clips=data.with_new_speakers,
    notes=data.notes,
    objection=data.objection,
    limits=data.limits,
    recipe=recipe.make_recipe,
    export=lambda checkpoint: export.KokoroModel.of_checkpoint(checkpoint).as_export(),
    foreign_formats={"kokoro": to_kokoro, "onnx": to_onnx},
    starter=starter.starter,
    speaker=speak.of_export,
    checkpoint_speaker=speak.of_checkpoint,
    base_speaker=speak.of_base,
)
