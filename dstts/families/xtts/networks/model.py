"""The networks that an export holds, and the prefix of each one's tensors there."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dstts.families.xtts.networks.codec import Codec
from dstts.families.xtts.networks.fourier_vocoder import FourierVocoder
from dstts.families.xtts.networks.gpt import Gpt
from dstts.families.xtts.networks.speaker_encoder import SpeakerEncoder
from dstts.families.xtts.networks.vocoder import Vocoder
from dstts.families.xtts.settings import Settings
from dstts.speech.aligner import Aligner
from dstts.tensors import check_tensors

BUILDERS: dict[str, Callable[[Settings], nn.Module]] = {
    "codec": lambda model: Codec(model.codec, model.mel.bands),
    "gpt": Gpt,
    "vocoder": lambda model: (Vocoder if model.vocoder.kind == "hifigan" else FourierVocoder)(model),
    "speaker_encoder": lambda model: SpeakerEncoder(model.speaker_encoder),
}
PREFIXES = {
    "codec": "dvae",
    "gpt": "gpt",
    "vocoder": "hifigan_decoder.waveform_decoder",
    "speaker_encoder": "hifigan_decoder.speaker_encoder",
}


def build_aligner(model: Settings) -> Aligner:
    return Aligner(model.gpt.text_tokens, model.mel.bands, model.aligner.width)


def with_weights(
    build: Callable[[Settings], nn.Module], settings: Settings, weights: Mapping[str, Tensor], source: str
) -> Any:
    """A network for inference around these tensors, after checking every name and shape."""
    with torch.device("meta"):  # Drawing first weights would take seconds.
        module = build(settings)
    check_tensors(module, weights, source)
    module.load_state_dict(weights, assign=True)
    return module.eval().requires_grad_(False)
