"""What a Kokoro config gets for the keys that it leaves out, and the config that `dstts init` writes."""

from collections.abc import Mapping, Sequence
from typing import Any

from dstts.api.family import InitOptions, quoted
from dstts.api.styletts import evaluate_section
from dstts.config.defaults import Defaults
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig
from dstts.data.clips import Clip
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.config import Settings

# docs/measurements.md has the measurements behind these numbers.
_CLIPS = 2  # in a step
_STEPS = {"voice": 30, "tune": 90, "waveform": 40, "slm_adversarial": 40}
_LARGEST_BATCH = 32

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


def defaults(config: Config, settings: Settings) -> Defaults:
    listed = [phase.name for phase in config.phases or ()]
    adam = OptimizerConfig(betas=(0.8, 0.99), weight_decay=0)
    warm = "waveform" in listed[: listed.index("slm_adversarial")] if "slm_adversarial" in listed else False
    return Defaults(
        model=settings,
        batch=BatchSize(clips=_CLIPS, micro_seconds=config.auto_or(30)),
        optimizers=dict.fromkeys(_RATES["slm_adversarial"], adam),
        phases={name: _phase(name, bool(settings.base), warm) for name in _STEPS},
        recipe=({"name": "voice"}, {"name": "tune"}),
        best="mel",
    )


def _phase(name: str, pretrained: bool, discriminators_are_warm: bool) -> PhaseConfig:
    rates = _RATES[name]
    losses = dict[str, Any](_OF_SOUND | _OF_PROSODY)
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
            "steps": _STEPS[name],
            "lr": rates,
            "schedule": {"kind": "linear", "warmup": 5, "hold": 0.5, "floor": 0.02},
            "losses": losses,
            "freeze": (*_TEXT, *_FRAME_CONVOLUTIONS) if pretrained and name != "voice" else (),
        }
    )


def _eased_in(weights: Mapping[str, float]) -> dict[str, Any]:
    return {name: {"weight": weight} | _EASING_IN for name, weight in weights.items()}


def first_config(options: InitOptions, clips: Sequence[Clip], all_phases: bool = False) -> str:
    settings = BASES.settings({"base": options.required_base()})
    minutes = sum(clip.audio.seconds for clip in clips) / 60
    speakers = len({clip.speaker for clip in clips})
    # The defaults suit a few minutes of one voice. Each further voice needs as many clips again.
    growth = max(1.0, minutes / speakers / 5) ** 0.5
    batch = min(_LARGEST_BATCH, _CLIPS * round(growth * speakers))
    steps = {name: round(count * growth) for name, count in _STEPS.items()}
    off = "" if all_phases else "# "
    lines = [
        f"# {len(clips)} clips, {minutes:.1f} minutes. The batch and the steps are starting points for that size.",
        "family: kokoro",
        "model:",
        f"  base: {quoted(settings.base)}",
        *options.data_and_folder(),
        "batch:",
        f"  clips: {batch}  # per optimizer step, over all GPUs together. More GPUs than that would be idle",
        "  micro_seconds: auto  # the most in one forward pass on one GPU; auto is what fits",
        *evaluate_section(clips[0]),
        "phases:",
        f"  - {{name: voice, steps: {steps['voice']}}}  # only a style for each speaker",
        f"  - {{name: tune, steps: {steps['tune']}}}  # the predictor and the decoder too",
        f"  {off}- {{name: waveform, steps: {steps['waveform']}}}  # against waveform discriminators",
        f"  {off}- {{name: slm_adversarial, steps: {steps['slm_adversarial']}}}  # and against a speech language model",
    ]
    return "".join(f"{line}\n" for line in lines)
