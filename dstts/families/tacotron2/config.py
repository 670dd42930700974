"""Define Tacotron2's `model` section and loss weights. The defaults are those of Coqui's LJSpeech recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dstts.api import Probability
from dstts.audio.mels import Scale
from dstts.families.mel_models import SMALL_MEL
from dstts.families.tacotron.config import SharedSettings

_SPECTRAL = tuple(f"{output}{kind}" for output in ("decoder", "postnet") for kind in ("", "_change", "_ssim"))
LOSS_WEIGHTS = dict.fromkeys(_SPECTRAL, 0.25) | {"stop": 1.0, "guidance": 5.0}
COARSE_LOSS_WEIGHTS = {"coarse": 0.25, "consistency": 0.25}


class Settings(SharedSettings):
    scale: Scale = Scale()
    encoder_width: Annotated[int, Field(gt=0, multiple_of=2)] = 512
    speaker_width: NonNegativeInt = 512  # This is used only with several speakers.
    prenet_width: PositiveInt = 256
    decoder_width: PositiveInt = 1024
    attention_width: PositiveInt = 128
    location_filters: PositiveInt = 32
    postnet_width: PositiveInt = 512
    coarse_reduction: NonNegativeInt = 6  # This is the second decoder's reduction factor. 0 removes that decoder.
    attention_norm: Literal["sigmoid", "softmax"] = "sigmoid"
    prenet_norm: bool = False
    prenet_dropout: Probability | None = None  # None means the same as `dropout`.
    speak_with_dropout: bool = False  # If True, the prenet's dropout stays on during generation.
    separate_stop_net: bool = True  # If True, the stop loss trains only the stop net.
    stop_weight: PositiveFloat = 0.2  # This weights the step that should stop, relative to each step that should not.
    equal_clips: bool = False  # If True, the mel losses weight every clip equally, instead of every frame.

    @model_validator(mode="after")
    def _statistics_fit(self) -> Self:
        if len(self.scale.mean) not in (0, self.mel.bands):
            raise ValueError(f"scale.mean has {len(self.scale.mean)} values, and mel.bands is {self.mel.bands}")
        return self

    @property
    def max_dropout_width(self) -> int:
        in_decoder = max(3 * self.decoder_width, self.decoder_width + self.mel.bands * self.max_reduction)
        return max(in_decoder, self.encoder_width, self.prenet_width, self.postnet_width)

    @property
    def dropout_in_prenet(self) -> float:
        return self.dropout if self.prenet_dropout is None else self.prenet_dropout


WIDTHS = (
    *("encoder_width", "speaker_width", "prenet_width", "decoder_width", "attention_width", "location_filters"),
    "postnet_width",
)
SIZES = (*WIDTHS, "max_reduction", "coarse_reduction", "prenet_norm")

_SMALL: dict[str, Any] = {"mel": SMALL_MEL, "scale": {"log": "log10", "gain": 20, "span": {}}, "stop_weight": 5}
PRESETS: dict[str, dict[str, Any]] = {
    "ljspeech": {"audio": {"trim_db": 60}, "text": {"phonemizer": "espeak"}},
    "small": _SMALL
    | dict(zip(WIDTHS, (64, 8, 64, 128, 32, 8, 64), strict=True))
    | {"dropout": 0.1, "prenet_dropout": 0.5},
    "tiny": _SMALL | dict(zip(WIDTHS, (16, 4, 12, 24, 8, 4, 16), strict=True)),
}
