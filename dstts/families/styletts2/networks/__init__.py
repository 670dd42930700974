"""StyleTTS2's networks, under the names that its checkpoints give them. None draws a number or sees its padding."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from dstts.families.styletts2.config import BANDS, Networks, Settings
from dstts.families.styletts2.networks.decoder import Decoder
from dstts.families.styletts2.networks.diffusion import StyleDiffusion, StyleSpread
from dstts.families.styletts2.networks.encoders import BertProjection, PlBert, StyleEncoder, TextEncoder
from dstts.families.styletts2.networks.pitch_extractor import PitchExtractor
from dstts.families.styletts2.networks.predictor import Predictor
from dstts.families.styletts2.networks.text_aligner import TextAligner
from dstts.nn.aligner import Aligner
from dstts.nn.discriminators import ConvCritic, WaveformDiscriminators
from dstts.nn.slm import SlmDiscriminator


def _build_aligner(settings: Settings) -> nn.Module:
    if settings.aligner.kind == "asr":
        return TextAligner(settings)
    return Aligner(settings.tokens, BANDS, settings.aligner.width)


def build_discriminators(settings: Networks) -> WaveformDiscriminators:
    sizes = settings.discriminators
    return WaveformDiscriminators(
        sizes.periods,
        sizes.period_channels,
        [fft for fft, _, _ in sizes.resolutions],
        sizes.fft_channels,
        framings=[(hop, window) for _, hop, window in sizes.resolutions],
        padding="reflect",
        floor=1e-9,  # The published weights saw plain magnitudes. This only keeps the gradient finite in silence.
        scores_are_features=True,
    )


def build_slm(backbone: dict[str, Any], settings: Networks) -> SlmDiscriminator:
    return SlmDiscriminator(backbone, settings.slm.head_channels, _build_slm_head)


def _build_slm_head(inputs: int, channels: int) -> ConvCritic:
    widths = [channels * factor for factor in (1, 2, 4, 4)]
    middle = [nn.Conv1d(a, b, 5, padding=2) for a, b in pairwise(widths)]
    return ConvCritic([nn.Conv1d(inputs, channels, 1), *middle, nn.Conv1d(widths[-1], 1, 3, padding=1)], linear=1)


BUILDERS: dict[str, Callable[[Settings], nn.Module]] = {
    "text_encoder": TextEncoder,
    "style_encoder": StyleEncoder,
    "decoder": Decoder,
    "text_aligner": _build_aligner,
    "pitch_extractor": PitchExtractor,
    "bert": PlBert,
    "bert_encoder": BertProjection,
    "predictor": Predictor,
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
