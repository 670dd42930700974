"""The `model` section of a StyleTTS2 config. The defaults are those of its LibriTTS model."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dstts.api.bases import ModelSettings
from dstts.config.values import Place, Probability, Section, Share
from dstts.nn import slm

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]

BANDS = 80  # The style encoders and the pitch extractor fit no other number.
FEWEST_FRAMES = 80  # of a mel that a style encoder can read
LONGEST_SENTENCE = 250  # characters


class Mel(Section):
    sample_rate: PositiveInt = 24000
    fft: PositiveInt = 2048
    window: PositiveInt = 1200
    hop: PositiveInt = 300
    silence: NonNegativeInt = 5000  # samples at each end of a clip


class Bert(Section):
    """PL-BERT, an ALBERT."""

    layers: PositiveInt = 12
    width: PositiveInt = 768
    heads: PositiveInt = 12
    inner_width: PositiveInt = 2048
    embedding_width: PositiveInt = 128
    positions: Annotated[int, Field(ge=8)] = 512


class Decoder(Section):
    kind: Literal["hifigan", "istftnet"] = "hifigan"
    width: PositiveInt = 1024  # of the blocks before the upsampling
    text_width: PositiveInt = 64  # of the text that each of those blocks sees again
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


class Diffusion(Section):
    layers: PositiveInt = 3
    heads: PositiveInt = 8
    head_width: PositiveInt = 64
    multiplier: PositiveInt = 2


class Noise(Section):
    """Of the style diffusion. No weight's shape depends on these."""

    sigma_data: PositiveFloat = 0.2  # until a step has measured it
    estimate_sigma_data: bool = True
    log_sigma_mean: float = -3.0
    log_sigma_std: PositiveFloat = 1.0
    text_dropout: Probability = 0.1


class Aligner(Section):
    # `asr` is StyleTTS2's, which needs pretrained weights. `forward_sum` learns from nothing, and reads only `width`.
    kind: Literal["asr", "forward_sum"] = "asr"
    width: PositiveInt = 256
    embedding_width: PositiveInt = 512


class Discriminators(Section):
    periods: Sizes = (2, 3, 5, 7, 11)
    period_channels: Sizes = (32, 128, 512, 1024)
    fft_channels: PositiveInt = 32
    # (FFT, hop, window), for the mel loss too
    resolutions: Annotated[tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...], Field(min_length=1)] = (
        (1024, 120, 600),
        (2048, 240, 1200),
        (512, 50, 240),
    )


class Slm(Section):
    name: str = "microsoft/wavlm-base-plus"
    head_channels: PositiveInt = 64


class Pretrained(Section):
    """StyleTTS2's three helper networks. A `base` that holds one of them wins."""

    aligner: Place | None = None  # the ASR checkpoint
    pitch: Place | None = None  # the JDC checkpoint
    bert: Place | None = None  # PL-BERT's folder


class Training(Section):
    fine_tune: bool = False  # True: the phases from stage2 on also train the acoustic networks and the aligner
    crop_frames: Annotated[int, Field(ge=FEWEST_FRAMES)] = 400


class Adversarial(Section):
    """The slm_adversarial phase."""

    texts: Place | None = None  # out-of-distribution texts. None: only the dataset's
    shortest_text: NonNegativeInt = 50
    crop_frames: tuple[PositiveInt, PositiveInt] = (400, 500)  # shortest and longest
    batch_share: Annotated[Share, Field(gt=0)] = 0.5
    discriminator_every: PositiveInt = 10
    norm_threshold: PositiveFloat = 5.0
    gradient_scale: NonNegativeFloat = 0.01
    sigma: PositiveFloat = 1.5


class Decoding(Section):
    diffusion_steps: Annotated[int, Field(ge=2)] = 5
    guidance_scale: PositiveFloat = 1.0
    # With many speakers: the share of the style that is sampled. The rest is the voice's own.
    timbre: Share = 0.3
    prosody: Share = 0.7


class Networks(ModelSettings):
    """What the networks that speak, and their discriminators, are built from. Kokoro has the same."""

    dropout: Probability = 0.2
    tokens: PositiveInt = 178
    width: PositiveInt = 512
    layers: PositiveInt = 3  # of the text encoder, and of the duration encoder
    style_width: PositiveInt = 128
    longest_duration: PositiveInt = 50
    mel: Mel = Mel()
    bert: Bert = Bert()
    decoder: Decoder = Decoder()
    discriminators: Discriminators = Discriminators()
    slm: Slm = Slm()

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
        """`dropout` is the predictor's rate. The others are fixed, but 0 turns them off too."""
        return rate if self.dropout else 0.0


class Settings(Networks):
    base_stage: Literal["all", "first"] = "all"  # `first` takes only the networks of stage 1 from `base`
    pretrained: Pretrained = Pretrained()
    text: Literal["auto", "phonemes", "plain"] = "auto"  # what the dataset's transcripts are
    multispeaker: bool = True
    style_channels: PositiveInt = 64
    pitch: Literal["jdc", "yin"] = "jdc"
    diffusion: Diffusion = Diffusion()
    noise: Noise = Noise()
    aligner: Aligner = Aligner()
    training: Training = Training()
    adversarial: Adversarial = Adversarial()
    decoding: Decoding = Decoding()

    @model_validator(mode="after")
    def _ordered_crops(self) -> Self:
        if self.adversarial.crop_frames[0] > self.adversarial.crop_frames[1]:
            raise ValueError("adversarial.crop_frames is [shortest, longest]")
        return self

    def lasting(self) -> dict[str, Any]:
        of_one_run: Any = dict.fromkeys(("base", "base_stage", "preset", "pretrained", "text"), True)
        of_one_run |= {"training": {"fine_tune"}, "adversarial": {"texts"}}
        return self.model_dump(mode="json", exclude=of_one_run)


# The keys that the exported weights depend on.
ARCHITECTURE = (
    *("multispeaker", "tokens", "width", "layers", "style_width", "style_channels", "longest_duration"),
    *("mel", "bert", "decoder", "diffusion"),
)

ISTFTNET = {"kind": "istftnet", "upsample_rates": [10, 6], "upsample_kernels": [20, 12]}
_SMALL: dict[str, Any] = {
    "width": 64,
    "layers": 1,
    "style_width": 16,
    "style_channels": 2,
    "longest_duration": 24,
    "pitch": "yin",
    "mel": {"sample_rate": 16000, "fft": 1024, "window": 640, "hop": 160, "silence": 800},
    "bert": {"layers": 1, "width": 32, "heads": 2, "inner_width": 64, "embedding_width": 32},
    "decoder": {
        "kind": "istftnet",
        "width": 96,
        "text_width": 16,
        "channels": 64,
        "upsample_rates": [8, 4],
        "upsample_kernels": [16, 8],
        "block_kernels": [3],
        "block_dilations": [[1, 3]],
    },
    "diffusion": {"layers": 1, "heads": 2, "head_width": 16},
    "aligner": {"kind": "forward_sum", "width": 64},
    "discriminators": {
        "periods": [2, 5],
        "period_channels": [4, 8, 16],
        "fft_channels": 4,
        "resolutions": [[1024, 160, 640], [512, 80, 240]],
    },
    "slm": {"name": slm.RANDOM, "head_channels": 8},
    "training": {"crop_frames": FEWEST_FRAMES},
    "adversarial": {"crop_frames": [40, 60], "shortest_text": 5, "discriminator_every": 2},
}
PRESETS: dict[str, dict[str, Any]] = {
    "libritts": {},
    "ljspeech": {"multispeaker": False, "decoder": ISTFTNET},
    "small": _SMALL,
    "tiny": _SMALL
    | {"width": 16, "style_width": 8, "decoder": _SMALL["decoder"] | {"width": 16, "text_width": 4, "channels": 16}},
}
