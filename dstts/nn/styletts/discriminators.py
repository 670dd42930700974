"""Build StyleTTS2's waveform discriminators and its speech language model (SLM) discriminator."""

from itertools import pairwise
from typing import Any

from torch import nn

from dstts.nn.discriminators import ConvDiscriminator, WaveformDiscriminators
from dstts.nn.slm import SlmDiscriminator, feature_width
from dstts.nn.styletts.settings import NetworkSettings


def build_discriminators(settings: NetworkSettings) -> WaveformDiscriminators:
    """Build StyleTTS2's multi-period and multi-resolution spectrogram discriminators."""
    sizes = settings.discriminators
    return WaveformDiscriminators(
        sizes.periods,
        sizes.period_channels,
        [fft for fft, _, _ in sizes.resolutions],
        sizes.fft_channels,
        framings=[(hop, window) for _, hop, window in sizes.resolutions],
        padding="reflect",
        # The published weights were trained on plain magnitudes. This floor only keeps the gradient finite in silence.
        floor=1e-9,
        scores_are_features=True,
    )


def build_slm(backbone: dict[str, Any], settings: NetworkSettings) -> SlmDiscriminator:
    """Build the SLM discriminator with StyleTTS2's head. `backbone` is the speech model's transformers config."""
    return SlmDiscriminator(backbone, settings.slm.head_channels, _build_slm_head)


def build_slm_head(backbone: dict[str, Any], settings: NetworkSettings) -> ConvDiscriminator:
    """Build only the head of the SLM discriminator, which needs nothing from transformers."""
    return _build_slm_head(feature_width(backbone), settings.slm.head_channels)


def _build_slm_head(inputs: int, channels: int) -> ConvDiscriminator:
    widths = [channels * factor for factor in (1, 2, 4, 4)]
    middle = [nn.Conv1d(a, b, 5, padding=2) for a, b in pairwise(widths)]
    return ConvDiscriminator(
        [nn.Conv1d(inputs, channels, 1), *middle, nn.Conv1d(widths[-1], 1, 3, padding=1)], linear=1
    )
