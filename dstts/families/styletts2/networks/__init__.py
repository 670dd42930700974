"""StyleTTS2's networks, under the names that its checkpoints give them. None draws a number or sees its padding."""

from collections.abc import Callable, Mapping

from torch import Tensor, nn

from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks.diffusion import StyleDiffusion, StyleSpread
from dstts.families.styletts2.networks.encoders import StyleEncoder
from dstts.families.styletts2.networks.pitch_extractor import PitchExtractor
from dstts.families.styletts2.networks.text_aligner import TextAligner
from dstts.nn.aligner import Aligner
from dstts.nn.styletts.decoder import Decoder
from dstts.nn.styletts.discriminators import build_discriminators
from dstts.nn.styletts.predictor import ProsodyPredictor
from dstts.nn.styletts.settings import MEL_BANDS
from dstts.nn.styletts.text_encoders import BertProjection, PlBert, TextEncoder


def _build_aligner(settings: Settings) -> nn.Module:
    if settings.aligner.kind == "asr":
        return TextAligner(settings)
    return Aligner(settings.tokens, MEL_BANDS, settings.aligner.width)


BUILDERS: dict[str, Callable[[Settings], nn.Module]] = {
    "text_encoder": TextEncoder,
    "style_encoder": StyleEncoder,
    "decoder": Decoder,
    "text_aligner": _build_aligner,
    "pitch_extractor": PitchExtractor,
    "bert": PlBert,
    "bert_encoder": BertProjection,
    "predictor": ProsodyPredictor,
    "predictor_encoder": StyleEncoder,
    "diffusion": StyleDiffusion,
    "style_spread": StyleSpread,
    "discriminators": build_discriminators,
}
ACOUSTIC = ("text_encoder", "style_encoder", "decoder")  # what stage 1 makes
PROSODIC = ("bert", "bert_encoder", "predictor", "predictor_encoder")  # what stage 2 adds
SPEAKING = (*ACOUSTIC, *PROSODIC, "diffusion")
FIRST_STAGE = (*ACOUSTIC, "text_aligner", "pitch_extractor")
# What a base or an export can hold. Of the SLM that is only the head, and `sigma_data` travels in the config.
STORED = (*FIRST_STAGE, *PROSODIC, "diffusion", "discriminators", "slm")


def networks_in(weights: Mapping[str, Tensor]) -> set[str]:
    return {name.split(".")[0] for name in weights}
