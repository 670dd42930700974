"""Build XTTS's networks, whose tensor names and layouts match the published weights."""

from collections.abc import Callable

from torch import nn

from dstts.api.nn import Aligner
from dstts.families.xtts.config import Settings
from dstts.families.xtts.networks.codec import Codec
from dstts.families.xtts.networks.gpt import Gpt
from dstts.families.xtts.networks.speaker_encoder import SpeakerEncoder
from dstts.families.xtts.networks.vocoder import FourierVocoder, HifiGan

# An export holds these networks, and stores each one's tensors under its prefix.
BUILDERS: dict[str, Callable[[Settings], nn.Module]] = {
    "codec": lambda model: Codec(model.codec, model.mel.bands),
    "gpt": Gpt,
    "vocoder": lambda model: (HifiGan if model.vocoder.kind == "hifigan" else FourierVocoder)(model),
    "speaker_encoder": lambda model: SpeakerEncoder(model.speaker_encoder),
}
PREFIXES = {
    "codec": "dvae",
    "gpt": "gpt",
    "vocoder": "hifigan_decoder.waveform_decoder",
    "speaker_encoder": "hifigan_decoder.speaker_encoder",
}
INFERENCE_NETWORKS = ("gpt", "vocoder", "speaker_encoder")


def build_aligner(model: Settings) -> Aligner:
    return Aligner(model.gpt.text_tokens, model.mel.bands, model.aligner.width)
