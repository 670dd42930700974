"""Define the settings of the networks that StyleTTS2 and Kokoro share, with the defaults of the LibriTTS model."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from dstts.api.bases import ModelSettings
from dstts.config.values import Probability, Section
from dstts.nn import slm

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]

MEL_BANDS = 80  # The style encoders and the pitch extractor work only with this number of bands.


class Mel(Section):
    """Configure the mel spectrogram, and the silence that is added to each training clip."""

    sample_rate: PositiveInt = 24000
    fft: PositiveInt = 2048
    window: PositiveInt = 1200
    hop: PositiveInt = 300
    silence: NonNegativeInt = 5000  # This many silent samples are added at each end of a clip.


class Bert(Section):
    """Configure the sizes of PL-BERT, the phoneme-level ALBERT encoder."""

    layers: PositiveInt = 12
    width: PositiveInt = 768
    heads: PositiveInt = 12
    inner_width: PositiveInt = 2048
    embedding_width: PositiveInt = 128
    positions: Annotated[int, Field(ge=8)] = 512


class DecoderSettings(Section):
    """Configure the sizes of the waveform decoder, whose generator is HiFi-GAN or iSTFTNet."""

    kind: Literal["hifigan", "istftnet"] = "hifigan"
    width: PositiveInt = 1024  # This is the width of the blocks before the upsampling.
    text_width: PositiveInt = 64  # Each of those blocks also gets the text features, projected to this width.
    channels: PositiveInt = 512
    upsample_rates: Sizes = (10, 5, 3, 2)
    upsample_kernels: Sizes = (20, 10, 6, 4)
    block_kernels: Sizes = (3, 7, 11)
    block_dilations: Annotated[tuple[Sizes, ...], Field(min_length=1)] = ((1, 3, 5),) * 3
    istft_fft: PositiveInt = 20
    istft_hop: PositiveInt = 5

    @property
    def hop(self) -> int:
        return math.prod(self.upsample_rates) * (self.istft_hop if self.kind == "istftnet" else 1)


class DiscriminatorSettings(Section):
    periods: Sizes = (2, 3, 5, 7, 11)
    period_channels: Sizes = (32, 128, 512, 1024)
    fft_channels: PositiveInt = 32
    # Each resolution is (FFT size, hop, window). The mel loss uses them too.
    resolutions: Annotated[tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...], Field(min_length=1)] = (
        (1024, 120, 600),
        (2048, 240, 1200),
        (512, 50, 240),
    )


class SlmSettings(Section):
    name: str = "microsoft/wavlm-base-plus"
    head_channels: PositiveInt = 64


class NetworkSettings(ModelSettings):
    """Configure the synthesis networks and discriminators that StyleTTS2 and Kokoro have in common."""

    dropout: Probability = 0.2
    tokens: PositiveInt = 178
    width: PositiveInt = 512
    layers: PositiveInt = 3  # The text encoder and the duration encoder both have this many layers.
    style_width: PositiveInt = 128
    longest_duration: PositiveInt = 50
    mel: Mel = Mel()
    bert: Bert = Bert()
    decoder: DecoderSettings = DecoderSettings()
    discriminators: DiscriminatorSettings = DiscriminatorSettings()
    slm: SlmSettings = SlmSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        decoder = self.decoder
        if decoder.hop != self.mel.hop:
            raise ValueError(f"the decoder makes {decoder.hop} samples of a frame, but mel.hop is {self.mel.hop}")
        if len(decoder.upsample_rates) != len(decoder.upsample_kernels):
            raise ValueError("decoder.upsample_rates and upsample_kernels must be equally long")
        if len(decoder.block_kernels) != len(decoder.block_dilations):
            raise ValueError("decoder.block_kernels and block_dilations must be equally long")
        if self.width % 2 or self.bert.width % self.bert.heads:
            raise ValueError("`width` must be even, and bert.width must divide by bert.heads")
        return self

    def fixed_dropout(self, rate: float) -> float:
        """Return a layer's hard-coded dropout rate, or 0 if the user has turned dropout off with `model.dropout: 0`."""
        return rate if self.dropout else 0.0


# These sizes give networks that are small enough for tests.
TINY_SIZES: dict[str, Any] = {
    "width": 16,
    "layers": 1,
    "style_width": 8,
    "longest_duration": 24,
    "bert": {"layers": 1, "width": 32, "heads": 2, "inner_width": 64, "embedding_width": 32},
    "decoder": {
        "kind": "istftnet",
        "width": 16,
        "text_width": 4,
        "channels": 16,
        "upsample_rates": [10, 6],
        "upsample_kernels": [20, 12],
        "block_kernels": [3],
        "block_dilations": [[1, 3]],
    },
    "discriminators": {
        "periods": [2, 5],
        "period_channels": [4, 8, 16],
        "fft_channels": 4,
        "resolutions": [[1024, 160, 640], [512, 80, 240]],
    },
    "slm": {"name": slm.RANDOM, "head_channels": 8},
}
