"""A voice is a style: the acoustic half, then the prosodic one."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.framing import with_silence
from dstts.families.styletts2.mels import Mels

VOICES = "voices.safetensors"
LONGEST_REFERENCE = 30  # seconds


@torch.no_grad()
def style_of(settings: Settings, encoder: nn.Module, audio: Tensor) -> Tensor:
    """One encoder's half, on the CPU. The audio is framed as in training."""
    mel = Mels(settings)(with_silence(settings, audio[: LONGEST_REFERENCE * settings.mel.sample_rate]))
    return encoder(mel[None].to(next(encoder.parameters()).device))[0].cpu()


def voice_of(settings: Settings, networks: Mapping[str, nn.Module], recordings: Sequence[Tensor]) -> Tensor:
    encoders = networks["style_encoder"], networks["predictor_encoder"]
    styles = [torch.cat([style_of(settings, encoder, audio) for encoder in encoders]) for audio in recordings]
    return torch.stack(styles).mean(0)
