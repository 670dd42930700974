"""Kokoro: StyleTTS2's five speaking networks, with a stored style for each voice and nothing that makes one."""

from dstts.api.family import Family
from dstts.families.kokoro import bases, data, defaults, export, recipe, speak
from dstts.families.kokoro.convert import graph, makers

FAMILY = Family(
    bases=bases.BASES,
    defaults=defaults.defaults,
    prepare=data.prepare,
    recipe=recipe.make_recipe,
    export=export.export,
    speaker=speak.KokoroSpeaker,
    formats={"kokoro": makers.to_kokoro, "onnx": graph.to_onnx},
    first_config=defaults.first_config,
    flags=("all_phases",),
    auto_precision="fp32",  # In bf16 the decoder's gradient is noticeably off, and all quality figures are fp32's.
)
