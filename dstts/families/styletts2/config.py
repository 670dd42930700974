"""Define the `model` section of a StyleTTS2 config. The defaults are those of the published LibriTTS model."""

from typing import Annotated, Any, Literal, Self

import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from dstts.api import Probability, Section, styletts
from dstts.config.values import AbsolutePath, Fraction

MIN_FRAMES = 80  # A style encoder cannot read a mel spectrogram with fewer frames.
# The aligner, the predictor and the decoder work on pairs of mel frames. A crop is at least one pair shorter than its
# clip, and must still be long enough for a style encoder.
MIN_PAIRS = MIN_FRAMES // 2 + 1
MAX_SENTENCE_LENGTH = 250  # Longer sentences, counted in characters, are split before generation.


class Diffusion(Section):
    layers: PositiveInt = 3
    heads: PositiveInt = 8
    head_width: PositiveInt = 64
    multiplier: PositiveInt = 2


class Noise(Section):
    """Configure the noise levels and text dropout of the style diffusion. These do not affect any weight's shape."""

    sigma_data: PositiveFloat = 0.2  # This is used until a training step has measured it.
    estimate_sigma_data: bool = True
    log_sigma_mean: float = -3.0
    log_sigma_std: PositiveFloat = 1.0
    text_dropout: Probability = 0.1


class Aligner(Section):
    # `asr` is upstream's aligner, which needs pretrained weights. `forward_sum` trains from scratch, and uses only
    # `width`.
    kind: Literal["asr", "forward_sum"] = "asr"
    width: PositiveInt = 256
    embedding_width: PositiveInt = 512


class Pretrained(Section):
    """Name the files of StyleTTS2's three pretrained helper networks. Weights in `model.base` take precedence."""

    aligner: AbsolutePath | None = None  # This is the text aligner's ASR checkpoint.
    pitch: AbsolutePath | None = None  # This is the pitch extractor's JDC checkpoint.
    bert: AbsolutePath | None = None  # This is PL-BERT's folder.


class Training(Section):
    fine_tune: bool = False  # If True, the phases from stage2 on also train the acoustic networks and the aligner.
    crop_frames: Annotated[int, Field(ge=MIN_FRAMES)] = 400


class Adversarial(Section):
    """Configure the `slm_adversarial` phase, in which a speech language model discriminates generated speech."""

    texts: AbsolutePath | None = (
        None  # This file holds out-of-distribution texts. With None, only the dataset's are used.
    )
    shortest_text: NonNegativeInt = 50
    crop_frames: tuple[PositiveInt, PositiveInt] = (400, 500)  # These are the shortest and the longest crop.
    batch_share: Annotated[Fraction, Field(gt=0)] = 0.5
    discriminator_every: PositiveInt = 10
    norm_threshold: PositiveFloat = 5.0
    gradient_scale: NonNegativeFloat = 0.01
    sigma: PositiveFloat = 1.5


class Decoding(Section):
    diffusion_steps: Annotated[int, Field(ge=2)] = 5
    guidance_scale: PositiveFloat = 1.0
    # For a multi-speaker model, these are the fractions of the style that are sampled. The rest comes from the voice.
    timbre: Fraction = 0.3
    prosody: Fraction = 0.7


class Settings(styletts.NetworkSettings):
    base_stage: Literal["all", "first"] = "all"  # `first` loads only the networks of stage 1 from `base`.
    pretrained: Pretrained = Pretrained()
    text: Literal["auto", "phonemes", "plain"] = "auto"  # This says how the dataset's transcripts are written.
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

    def pair_count(self, samples: int) -> int:
        """Return the number of mel frame pairs in a recording of this many samples, after padding it with silence."""
        return max(MIN_PAIRS, ((samples + 2 * self.mel.silence) // self.mel.hop + 1) // 2)

    def with_silence(self, audio: Tensor) -> Tensor:
        """Pad a waveform with equal silence at both ends, and with more at the end if it would still be too short."""
        silence = self.mel.silence
        shortest = (2 * MIN_PAIRS - 1) * self.mel.hop
        return F.pad(audio, (silence, max(silence, shortest - silence - len(audio))))

    def lasting(self) -> dict[str, Any]:
        run_specific: Any = dict.fromkeys(("base", "base_stage", "preset", "pretrained", "text"), True)
        run_specific |= {"training": {"fine_tune"}, "adversarial": {"texts"}}
        return self.model_dump(mode="json", exclude=run_specific)


# The exported weights depend on these keys.
ARCHITECTURE = (
    *("multispeaker", "tokens", "width", "layers", "style_width", "style_channels", "longest_duration"),
    *("mel", "bert", "decoder", "diffusion"),
)

ISTFTNET = {"kind": "istftnet", "upsample_rates": [10, 6], "upsample_kernels": [20, 12]}
_TINY: dict[str, Any] = styletts.TINY_SIZES | {
    "style_channels": 2,
    "pitch": "yin",
    "mel": {"sample_rate": 16000, "fft": 1024, "window": 640, "hop": 160, "silence": 800},
    "decoder": styletts.TINY_SIZES["decoder"] | {"upsample_rates": [8, 4], "upsample_kernels": [16, 8]},
    "diffusion": {"layers": 1, "heads": 2, "head_width": 16},
    "aligner": {"kind": "forward_sum", "width": 64},
    "training": {"crop_frames": MIN_FRAMES},
    "adversarial": {"crop_frames": [40, 60], "shortest_text": 5, "discriminator_every": 2},
}
PRESETS: dict[str, dict[str, Any]] = {
    "libritts": {},
    "ljspeech": {"multispeaker": False, "decoder": ISTFTNET},
    "small": _TINY
    | {"width": 64, "style_width": 16, "decoder": _TINY["decoder"] | {"width": 96, "text_width": 16, "channels": 64}},
    "tiny": _TINY,
}
