"""What a Kokoro config gets for the keys that it leaves out. docs/measurements.md has the measurements behind them."""

from collections.abc import Mapping
from typing import Any

from dstts.config.defaults import Defaults
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig
from dstts.families.kokoro.bases import model_settings

CLIPS = 2  # in a step
STEPS = {"voice": 30, "tune": 90, "waveform": 40, "slm_adversarial": 40}

_TEXT = ("bert", "bert_encoder", "text_encoder")  # A few minutes of speech would only make them forget.
# Two thirds of the decoder's weights. Training them too brought the voice no nearer.
_FRAME_CONVOLUTIONS = ("decoder.encode.conv*", "decoder.decode.*.conv*")
_NETWORKS = {"styles": 0.01, "predictor": 2e-4, "decoder": 3e-5} | dict.fromkeys(_TEXT, 1e-5)
_GENTLE = {name: rate / 4 for name, rate in _NETWORKS.items()}  # for weights that are tuned already
_RATES = {
    "voice": {"styles": 0.04},
    "tune": _NETWORKS,
    "waveform": _GENTLE | {"discriminators": 2e-4},
    "slm_adversarial": _GENTLE | {"discriminators": 2e-4, "slm": 2e-4},
}
_OF_SOUND = {"mel": 1, "peaks": 3, "spectrum": 2, "variance": 0.6}
_OF_PROSODY = {"duration": 1, "duration_ce": 20, "pace": 3, "pitch": 0.1, "pitch_range": 1, "energy": 1}
_WAVEFORM = {"adversarial": 0.02, "features": 0.04}
_SLM = {"slm_adversarial": 0.05}
# A new discriminator learns alone at first, so that its noise never reaches the trained weights.
_EASING_IN = {"start": 10, "warmup": 5}


def defaults(config: Config, resumed: Mapping[str, Any] | None) -> Defaults:
    settings, listed = model_settings(config.model, resumed), [phase.name for phase in config.phases or ()]
    adam = OptimizerConfig(betas=(0.8, 0.99), weight_decay=0)
    warm = "waveform" in listed[: listed.index("slm_adversarial")] if "slm_adversarial" in listed else False
    return Defaults(
        model=settings,
        batch=BatchSize(clips=CLIPS, micro_seconds=30),
        optimizers=dict.fromkeys(_RATES["slm_adversarial"], adam),
        phases={name: _phase(name, bool(settings.base), warm) for name in STEPS},
        recipe=({"name": "voice"}, {"name": "tune"}),
        best="mel",
    )


def _phase(name: str, pretrained: bool, discriminators_are_warm: bool) -> PhaseConfig:
    rates, losses = _RATES[name], dict[str, Any](_OF_SOUND | _OF_PROSODY)
    if name == "voice":  # The published decoder does not blur, and this loss would only slow the style down.
        losses["variance"] = 0
    if "discriminators" in rates:
        warm = discriminators_are_warm and "slm" in rates
        losses |= (_WAVEFORM if warm else _eased_in(_WAVEFORM)) | {"discriminator": 1}
    if "slm" in rates:
        losses |= _eased_in(_SLM) | {"slm_features": 1, "slm_discriminator": 1}
    return PhaseConfig.model_validate(
        {
            "name": name,
            "steps": STEPS[name],
            "lr": rates,
            "schedule": {"kind": "linear", "warmup": 5, "hold": 0.5, "floor": 0.02},
            "losses": losses,
            "freeze": (*_TEXT, *_FRAME_CONVOLUTIONS) if pretrained and name != "voice" else (),
        }
    )


def _eased_in(weights: Mapping[str, float]) -> dict[str, Any]:
    return {name: {"weight": weight} | _EASING_IN for name, weight in weights.items()}
