"""What a Tacotron config gets for the keys that it leaves out: the schedule of fatchord/WaveRNN."""

from collections.abc import Mapping
from typing import Any

from dstts.config.defaults import Defaults
from dstts.config.schema import BatchSize, Config, OptimizerConfig
from dstts.families.mel_models import WHOLE_STEP_SECONDS, Stage
from dstts.families.seq2seq.family import gradual, settings_for
from dstts.families.seq2seq.settings import Phase
from dstts.families.tacotron.design import DESIGN

GRADUAL = (Stage(7, 10_000, 32, 1e-3), Stage(5, 90_000, 32), Stage(2, 80_000, 16), Stage(2, 170_000, 8))
_SMALL_GRADUAL = (Stage(7, 1200, 16), Stage(5, 600, 16, 1e-3))


def defaults(config: Config, resumed: Mapping[str, Any] | None) -> Defaults:
    settings = settings_for(DESIGN, config, resumed, "english_ascii")
    small = settings.preset in ("tiny", "small")
    phase = {
        "name": "train",
        "steps": 1000 if small else 10_000,
        "reduction": settings.usual_reduction,
        "lr": {"tacotron": 3e-3 if small else 1e-4},
        "clip_norm": {"tacotron": 1.0},
        "losses": {"decoder": 1.0, "postnet": 1.0, "guidance": 10.0 if small else 0.0},
    }
    return Defaults(
        model=settings,
        batch=BatchSize(clips=16, micro_seconds=WHOLE_STEP_SECONDS),
        optimizers={"tacotron": OptimizerConfig(weight_decay=0)},
        phases={"train": Phase.model_validate(phase)},
        recipe=gradual(config, settings, _SMALL_GRADUAL if small else GRADUAL),
        best="postnet",
        fp32_only=True,
    )
