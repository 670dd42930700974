"""Fine-tune any causal language model from transformers to continue a text with the audio tokens of a codec."""

from dstts import api
from dstts.families.llm import bases, data, defaults, export, recipe, speak

FAMILY = api.Family(
    bases=bases.BASES,
    defaults=defaults.defaults,
    prepare=data.prepare,
    recipe=recipe.recipe,
    export=export.export,
    speaker=speak.LlmSpeaker,
    formats={"transformers": export.to_transformers},
    first_config=defaults.first_config,
    check_requirements=recipe.check_codec,
    flags=("lora",),
    path_keys=("codec",),
)
