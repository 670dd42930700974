"""Define the Kokoro family: StyleTTS2's five synthesis networks, with a stored style vector for each voice.

Unlike StyleTTS2, Kokoro has no style encoder or style diffusion, so it cannot make a style from a recording.
"""

from dstts.api import Family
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
    # In bf16 the decoder's gradient is noticeably inaccurate, and all quality measurements were made in fp32.
    auto_precision="fp32",
)
