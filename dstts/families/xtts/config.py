"""Define the `model` section of an XTTS config. The defaults are those of XTTS-v2."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dstts.api import Fraction, ModelSettings, PhaseConfig, Probability, Section, lm

STOP_TARGETS = 4  # XTTS is trained to predict the stop code this many times after the last audio code.
ARCHITECTURE = ("mel", "codec", "gpt", "vocoder", "speaker_encoder")  # Exported weights depend on these sections.

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class Mel(Section):
    """Configure the mel spectrograms that XTTS's codec and conditioning encoder read."""

    sample_rate: PositiveInt = 22050
    bands: PositiveInt = 80
    hop: PositiveInt = 256
    window: PositiveInt = 1024
    codec_fft: PositiveInt = 1024
    reference_fft: PositiveInt = 2048
    reference_hop: PositiveInt | None = None  # By default, the hop and window are the codec's.
    reference_window: PositiveInt | None = None
    f_max: PositiveFloat = 8000
    floor: PositiveFloat = 1e-5

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.window > self.codec_fft or (self.reference_window or self.window) > self.reference_fft:
            raise ValueError("a window must not exceed its FFT")
        if self.f_max > self.sample_rate / 2:
            raise ValueError("`f_max` must not exceed half of `sample_rate`")
        return self


class Codec(Section):
    codes: PositiveInt = 1024
    code_width: PositiveInt = 512
    channels: Sizes = (512, 1024)  # Each of these layers halves the frame rate.
    blocks: NonNegativeInt = 3


class Gpt(Section):
    layers: PositiveInt = 30
    width: PositiveInt = 1024
    heads: PositiveInt = 16
    text_tokens: PositiveInt = 6681
    text_positions: Annotated[int, Field(ge=8)] = 404
    code_positions: Annotated[int, Field(ge=8)] = 608
    encoder_layers: NonNegativeInt = 6
    perceiver_layers: NonNegativeInt = 2  # With 0, as in XTTS v1.1, every frame of the reference is a latent.
    perceiver_latents: PositiveInt = 32
    perceiver_heads: PositiveInt = 8
    perceiver_head_width: PositiveInt = 64
    # XTTS-v2 sees the text's stop token only at inference. A new model does better if it sees it in training too.
    trains_on_text_stop: bool = False

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.width % self.heads or self.width % 4:
            raise ValueError(f"`width` ({self.width}) must divide by 4 and by `heads` ({self.heads})")
        return self

    @property
    def max_tokens(self) -> int:
        """Return the maximum number of text tokens, including the language tag but not the start and stop tokens."""
        return self.text_positions - 2

    @property
    def max_codes(self) -> int:
        return self.code_positions - STOP_TARGETS


class Vocoder(Section):
    # `fourier` is not part of XTTS. It reads only `channels`, `block_kernels`, and the product of `upsample_rates`.
    kind: Literal["hifigan", "fourier"] = "hifigan"
    sample_rate: PositiveInt = 24000
    channels: PositiveInt = 512
    upsample_rates: Sizes = (8, 8, 2, 2)
    upsample_kernels: Sizes = (16, 16, 4, 4)
    block_kernels: Sizes = (3, 7, 11)
    block_dilations: Sizes = (1, 3, 5)

    @model_validator(mode="after")
    def _exact_lengths(self) -> Self:
        rates = self.upsample_rates
        kernels = self.upsample_kernels
        if len(rates) != len(kernels) or any(k < r or (k - r) % 2 for r, k in zip(rates, kernels, strict=True)):
            raise ValueError("each of `upsample_kernels` must be its `upsample_rates` entry plus an even number")
        if not all(kernel % 2 for kernel in self.block_kernels):
            raise ValueError("`block_kernels` must be odd")
        if self.channels < 2 ** len(rates):
            raise ValueError(f"`channels` is halved {len(rates)} times, so it must be at least {2 ** len(rates)}")
        return self

    @property
    def hop(self) -> int:
        return math.prod(self.upsample_rates)


class SpeakerEncoder(Section):
    bands: PositiveInt = 64
    channels: Sizes = (32, 64, 128, 256)
    blocks: Sizes = (3, 4, 6, 3)
    attention_width: PositiveInt = 128
    vector_width: PositiveInt = 512

    @model_validator(mode="after")
    def _same_length(self) -> Self:
        if len(self.channels) != len(self.blocks):
            raise ValueError("`channels` and `blocks` must be equally long")
        return self


class Discriminators(Section):
    periods: Sizes = (2, 3, 5, 7, 11)
    period_channels: Sizes = (32, 128, 512, 1024)
    fft_sizes: Sizes = (512, 1024, 2048)
    fft_channels: PositiveInt = 32


class Aligner(Section):
    width: PositiveInt = 256


class Guidance(Section):
    heads: PositiveInt = 4  # This many attention heads are guided, over all layers together.
    tolerance: NonNegativeInt = 2  # A head may attend this many tokens to either side of the alignment.


class Slm(Section):
    name: str = "microsoft/wavlm-base-plus"
    head_channels: PositiveInt = 64


class Training(Section):
    """Configure how XTTS's training crops clips and compares audio.

    No weight's shape depends on these settings, so they may change when a run is resumed.
    """

    reference_seconds: tuple[PositiveFloat, PositiveFloat] = (3.0, 6.0)  # These are the minimum and maximum.
    speaker_seconds: Annotated[float, Field(ge=0.1)] = 3.0
    codec_crop_codes: PositiveInt = 32
    codebook_decay: Probability = 0.99
    code_noise: Probability = 0.0
    crop_seconds: PositiveFloat = 0.35
    slm_crop_seconds: Annotated[float, Field(ge=0.1)] = 2.0
    loss_fft_sizes: Sizes = (512, 1024, 2048)
    loss_mel_fft: PositiveInt = 1024
    loss_mel_bands: PositiveInt = 80
    loss_floor: PositiveFloat = 1e-4
    # A quieter clip is amplified to this peak, or it would fall below the floors of the mels and losses.
    lowest_peak: Fraction = 0.0


class Decoding(Section):
    temperature: NonNegativeFloat = 0.75  # A temperature of 0 means greedy decoding.
    top_k: PositiveInt = 50
    top_p: Annotated[Fraction, Field(gt=0)] = 0.85
    repetition_penalty: Annotated[float, Field(ge=1)] = 5.0
    reference_chunk_seconds: Annotated[float, Field(ge=0.5)] = 4.0
    reference_seconds: Annotated[float, Field(ge=0.5)] = 30.0  # The GPT gets at most this much reference audio.


class Settings(ModelSettings):
    dropout: Probability = 0.1
    attention_dropout: Probability | None = None  # Any attention dropout rules out the fused kernels.
    lora: lm.Lora | None = None
    new_tokens: NonNegativeInt = 500  # At most this many BPE merges are learnt for languages that the base lacks.
    mel: Mel = Mel()
    codec: Codec = Codec()
    gpt: Gpt = Gpt()
    vocoder: Vocoder = Vocoder()
    speaker_encoder: SpeakerEncoder = SpeakerEncoder()
    discriminators: Discriminators = Discriminators()
    aligner: Aligner = Aligner()
    guidance: Guidance = Guidance()
    slm: Slm = Slm()
    training: Training = Training()
    decoding: Decoding = Decoding()

    @model_validator(mode="after")
    def _long_enough(self) -> Self:
        training = self.training
        widest = max(*training.loss_fft_sizes, training.loss_mel_fft, *self.discriminators.fft_sizes)
        if self.crop_frames(training.crop_seconds) * self.vocoder.hop <= widest // 2:
            raise ValueError(f"training.crop_seconds must cover more than half of the widest FFT, {widest} samples")
        if training.slm_crop_seconds < training.crop_seconds:
            raise ValueError("training.slm_crop_seconds must be at least training.crop_seconds")
        shortest, longest = training.reference_seconds
        if shortest > longest or longest * self.mel.sample_rate <= self.mel.reference_fft:
            raise ValueError("training.reference_seconds is [shortest, longest], and must cover mel.reference_fft")
        return self

    def lasting(self) -> dict[str, Any]:
        """Return the settings that a base model passes on to a run, without its dropout and LoRA adapters."""
        return {key: value for key, value in super().lasting().items() if isinstance(value, dict) and key != "lora"}

    @property
    def frames_per_code(self) -> int:
        return int(2 ** len(self.codec.channels))

    @property
    def samples_per_code(self) -> int:
        return self.mel.hop * self.frames_per_code

    @property
    def max_samples(self) -> int:
        return self.gpt.max_codes * self.samples_per_code

    @property
    def voice_latents(self) -> int:
        """Return how many conditioning vectors the GPT gets from a reference clip in training."""
        samples = round(self.training.reference_seconds[1] * self.mel.sample_rate)
        frames = samples // (self.mel.reference_hop or self.mel.hop) + 1
        return self.gpt.perceiver_latents if self.gpt.perceiver_layers else frames

    def crop_frames(self, seconds: float) -> int:
        return max(1, round(seconds * self.vocoder.sample_rate / self.vocoder.hop))


def uses_slm(phase: PhaseConfig) -> bool:
    return phase.name == "slm_adversarial" or (phase.name == "joint" and phase.losses["slm_features"].weight > 0)


def is_guided(phase: PhaseConfig) -> bool:
    return "guidance" in phase.losses and phase.losses["guidance"].weight > 0


PRESETS: dict[str, dict[str, Any]] = {
    "xtts-v2": {},
    "tiny": {
        "mel": {"sample_rate": 16000, "bands": 64, "hop": 160, "window": 512, "codec_fft": 512, "reference_fft": 512},
        "codec": {"codes": 64, "code_width": 16, "channels": [32, 64], "blocks": 1},
        "gpt": {
            "layers": 3,
            "width": 64,
            "heads": 4,
            "text_tokens": 256,
            "encoder_layers": 1,
            "perceiver_layers": 1,
            "perceiver_latents": 2,
            "perceiver_heads": 2,
            "perceiver_head_width": 16,
            "trains_on_text_stop": True,
        },
        "vocoder": {
            "sample_rate": 16000,
            "channels": 64,
            "upsample_rates": [10, 16],
            "upsample_kernels": [20, 32],
            "block_kernels": [3],
            "block_dilations": [1],
        },
        "speaker_encoder": {"bands": 16, "channels": [8], "blocks": [1], "attention_width": 8, "vector_width": 16},
        "discriminators": {"periods": [2, 5], "period_channels": [4, 8, 16], "fft_sizes": [256], "fft_channels": 4},
        "aligner": {"width": 64},
        "guidance": {"heads": 2},
        "slm": {"name": "random-tiny", "head_channels": 8},
        "training": {
            "reference_seconds": [0.6, 0.6],
            "speaker_seconds": 0.6,
            "codec_crop_codes": 16,
            "codebook_decay": 0.95,
            "crop_seconds": 0.16,
            "slm_crop_seconds": 0.4,
            "loss_fft_sizes": [128, 256, 512],
            "loss_mel_fft": 512,
            "loss_mel_bands": 64,
            "loss_floor": 0.01,
            "lowest_peak": 0.25,
        },
        # XTTS-v2's penalty would forbid most of a small codebook within a word.
        "decoding": {"temperature": 0, "repetition_penalty": 1, "reference_chunk_seconds": 0.6},
    },
}
