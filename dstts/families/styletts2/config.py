"""The `model` section of a StyleTTS2 config. The defaults are those of its LibriTTS model."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dstts.config.values import Place, Probability, Section, Share
from dstts.nn.styletts.settings import TINY_SIZES, NetworkSettings

FEWEST_FRAMES = 80  # of a mel that a style encoder can read
LONGEST_SENTENCE = 250  # characters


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


class Settings(NetworkSettings):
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
_TINY: dict[str, Any] = TINY_SIZES | {
    "style_channels": 2,
    "pitch": "yin",
    "mel": {"sample_rate": 16000, "fft": 1024, "window": 640, "hop": 160, "silence": 800},
    "decoder": TINY_SIZES["decoder"] | {"upsample_rates": [8, 4], "upsample_kernels": [16, 8]},
    "diffusion": {"layers": 1, "heads": 2, "head_width": 16},
    "aligner": {"kind": "forward_sum", "width": 64},
    "training": {"crop_frames": FEWEST_FRAMES},
    "adversarial": {"crop_frames": [40, 60], "shortest_text": 5, "discriminator_every": 2},
}
PRESETS: dict[str, dict[str, Any]] = {
    "libritts": {},
    "ljspeech": {"multispeaker": False, "decoder": ISTFTNET},
    "small": _TINY
    | {"width": 64, "style_width": 16, "decoder": _TINY["decoder"] | {"width": 96, "text_width": 16, "channels": 64}},
    "tiny": _TINY,
}
