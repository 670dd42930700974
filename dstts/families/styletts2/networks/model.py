"""StyleTTS2's networks, under the names that its checkpoints give them."""

from collections.abc import Callable

from torch import nn

from dstts.families.styletts2.config import BANDS, Settings
from dstts.families.styletts2.networks.bert import BertProjection, PlBert
from dstts.families.styletts2.networks.decoder import Decoder
from dstts.families.styletts2.networks.diffusion import StyleDiffusion
from dstts.families.styletts2.networks.encoders import TextEncoder
from dstts.families.styletts2.networks.pitch_extractor import PitchExtractor
from dstts.families.styletts2.networks.predictor import Predictor
from dstts.families.styletts2.networks.spread import StyleSpread
from dstts.families.styletts2.networks.style_encoder import StyleEncoder
from dstts.families.styletts2.networks.text_aligner import TextAligner
from dstts.nn.aligner import Aligner


def _aligner(settings: Settings) -> nn.Module:
    if settings.aligner.kind == "asr":
        return TextAligner(settings)
    return Aligner(settings.tokens, BANDS, settings.aligner.width)


BUILDERS: dict[str, Callable[[Settings], nn.Module]] = {
    "text_encoder": TextEncoder,
    "style_encoder": StyleEncoder,
    "decoder": Decoder,
    "text_aligner": _aligner,
    "pitch_extractor": PitchExtractor,
    "bert": PlBert,
    "bert_encoder": BertProjection,
    "predictor": Predictor,
    "predictor_encoder": StyleEncoder,
    "diffusion": StyleDiffusion,
    "style_spread": StyleSpread,
}
ACOUSTIC = ("text_encoder", "style_encoder", "decoder")  # what stage 1 makes
PROSODIC = ("bert", "bert_encoder", "predictor", "predictor_encoder")  # what stage 2 adds
