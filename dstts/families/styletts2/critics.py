"""The shared discriminators as StyleTTS2 shapes them, and the names that its checkpoints give their tensors."""

from itertools import pairwise
from typing import Any

from torch import nn

from dstts.families.styletts2.config import Networks
from dstts.families.styletts2.convert.names import their_name
from dstts.nn.discriminators import ConvCritic, WaveformDiscriminators
from dstts.nn.slm import SlmDiscriminator

_HEAD_LAYERS = ("pre", "convs.0", "convs.1", "convs.2", "conv_post")
_SPECTROGRAM_LAYERS = (*(f"discriminators.{index}" for index in range(5)), "out")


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
    return SlmDiscriminator(backbone, settings.slm.head_channels, _head)


def _head(inputs: int, channels: int) -> ConvCritic:
    widths = [channels * factor for factor in (1, 2, 4, 4)]
    middle = [nn.Conv1d(a, b, 5, padding=2) for a, b in pairwise(widths)]
    return ConvCritic([nn.Conv1d(inputs, channels, 1), *middle, nn.Conv1d(widths[-1], 1, 3, padding=1)], linear=1)


def discriminator_name(ours: str, settings: Networks) -> tuple[str, str]:
    """The checkpoint's key, `mpd` or `msd`, and the tensor's name under it."""
    kind, critic, _, layer, tensor = their_name(ours).split(".")
    period_layers = (*(f"convs.{i}" for i in range(len(settings.discriminators.period_channels) + 1)), "conv_post")
    key, layers = {"by_period": ("mpd", period_layers), "by_spectrogram": ("msd", _SPECTROGRAM_LAYERS)}[kind]
    return key, f"discriminators.{critic}.{layers[int(layer)]}.{tensor}"


def head_name(ours: str) -> str:
    """The name under the checkpoint's key `wd` of the SLM discriminator's tensor `head.*`."""
    layer, tensor = their_name(ours).removeprefix("head.layers.").split(".")
    return f"{_HEAD_LAYERS[int(layer)]}.{tensor}"
