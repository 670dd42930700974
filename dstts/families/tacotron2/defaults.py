"""What a Tacotron2 config gets for the keys that it leaves out: Coqui's LJSpeech recipe."""

from collections.abc import Mapping
from typing import Any

from dstts.config.defaults import Defaults
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig
from dstts.families.mel_models import WHOLE_STEP_SECONDS, Stage
from dstts.families.seq2seq.family import gradual, settings_for
from dstts.families.seq2seq.settings import Phase
from dstts.families.tacotron2.config import Settings
from dstts.families.tacotron2.design import DESIGN

OPTIMIZER = OptimizerConfig(betas=(0.9, 0.998), weight_decay=1e-6)
SPECTRAL = tuple(f"{stage}{kind}" for stage in ("decoder", "postnet") for kind in ("", "_change", "_ssim"))
WEIGHTS = dict.fromkeys(SPECTRAL, 0.25) | {"stop": 1.0, "guidance": 5.0}
OF_THE_COARSE_DECODER = {"coarse": 0.25, "consistency": 0.25}
GRADUAL = (Stage(6, 10_000, 64), Stage(4, 40_000, 32), Stage(3, 50_000, 32), Stage(2, 300_000, 32))
_SMALL_GRADUAL = (Stage(6, 600, 16), Stage(4, 1000, 16))


def defaults(config: Config, resumed: Mapping[str, Any] | None) -> Defaults:
    settings = settings_for(DESIGN, config, resumed, "english")
    small = settings.preset in ("tiny", "small")
    return Defaults(
        model=settings,
        batch=BatchSize(clips=16 if small else 32, micro_seconds=WHOLE_STEP_SECONDS),
        optimizers={"tacotron2": OPTIMIZER},
        phases={"train": _phase(settings, small)},
        recipe=gradual(config, settings, _SMALL_GRADUAL if small else GRADUAL),
        best="postnet",
        fp32_only=True,
    )


def _phase(settings: Settings, small: bool) -> PhaseConfig:
    return Phase.model_validate(
        {
            "name": "train",
            "steps": 1000 if small else 10_000,
            "reduction": settings.usual_reduction,
            "lr": {"tacotron2": 5e-3 if small else 1e-4},
            "schedule": {"kind": "noam", "warmup": 200 if small else 4000},
            "clip_norm": {"tacotron2": 5.0},
            "losses": WEIGHTS | (OF_THE_COARSE_DECODER if settings.coarse_reduction else {}),
        }
    )
