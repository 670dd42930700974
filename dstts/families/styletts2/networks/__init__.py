"""List StyleTTS2's networks under the names that its checkpoints use.

No network draws random numbers itself, and padding never affects a clip's result.
"""

from collections.abc import Callable, Mapping

from torch import Tensor, nn

from dstts.api.nn import Aligner
from dstts.api.styletts import (
    MEL_BANDS,
    BertProjection,
    Decoder,
    PlBert,
    ProsodyPredictor,
    TextEncoder,
    build_discriminators,
)
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import diffusion, encoders, pitch_extractor, text_aligner


def _build_aligner(settings: Settings) -> nn.Module:
    if settings.aligner.kind == "asr":
        return text_aligner.TextAligner(settings)
    return Aligner(settings.tokens, MEL_BANDS, settings.aligner.width)


BUILDERS: dict[str, Callable[[Settings], nn.Module]] = {
    "text_encoder": TextEncoder,
    "style_encoder": encoders.StyleEncoder,
    "decoder": Decoder,
    "text_aligner": _build_aligner,
    "pitch_extractor": pitch_extractor.PitchExtractor,
    "bert": PlBert,
    "bert_encoder": BertProjection,
    "predictor": ProsodyPredictor,
    "predictor_encoder": encoders.StyleEncoder,
    "diffusion": diffusion.StyleDiffusion,
    "style_spread": diffusion.StyleSpread,
    "discriminators": build_discriminators,
}
ACOUSTIC = ("text_encoder", "style_encoder", "decoder")  # Stage 1 trains these.
PROSODIC = ("bert", "bert_encoder", "predictor", "predictor_encoder")  # Stage 2 adds these.
SPEAKING = (*ACOUSTIC, *PROSODIC, "diffusion")
FIRST_STAGE = (*ACOUSTIC, "text_aligner", "pitch_extractor")
# A base or an export can hold these. It holds only the head of the SLM, and `sigma_data` is in its config.
STORED = (*FIRST_STAGE, *PROSODIC, "diffusion", "discriminators", "slm")


def networks_in(weights: Mapping[str, Tensor]) -> set[str]:
    """Return the names of the networks that have tensors in a model's weights."""
    return {name.split(".")[0] for name in weights}
