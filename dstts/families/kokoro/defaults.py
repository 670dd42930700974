"""Provide Kokoro's default config values, and the first config that `dstts init` writes for it."""

from collections.abc import Mapping, Sequence
from typing import Any

from dstts.api import BatchSize, Clip, Config, Defaults, FirstConfig, InitOptions, OptimizerConfig, PhaseConfig
from dstts.api.text import is_phonemes
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.config import Settings

# docs/measurements.md has the measurements behind these numbers.
_CLIPS = 2  # This is the default batch size.
_STEPS = {"voice": 30, "tune": 90, "waveform": 40, "slm_adversarial": 40}
_MAX_BATCH_CLIPS = 32

_TEXT_NETWORKS = ("bert", "bert_encoder", "text_encoder")  # A few minutes of speech would only make these forget.
# These are two thirds of the decoder's weights. Training them too did not improve speaker similarity.
_FRAME_CONVOLUTIONS = ("decoder.encode.conv*", "decoder.decode.*.conv*")
_TUNING_RATES = {"styles": 0.01, "predictor": 2e-4, "decoder": 3e-5} | dict.fromkeys(_TEXT_NETWORKS, 1e-5)
_LOW_RATES = {name: rate / 4 for name, rate in _TUNING_RATES.items()}  # These are for weights that are already tuned.
_RATES = {
    "voice": {"styles": 0.04},
    "tune": _TUNING_RATES,
    "waveform": _LOW_RATES | {"discriminators": 2e-4},
    "slm_adversarial": _LOW_RATES | {"discriminators": 2e-4, "slm": 2e-4},
}
_SPECTRAL_LOSSES = {"mel": 1, "peaks": 3, "spectrum": 2, "variance": 0.6}
_PROSODY_LOSSES = {"duration": 1, "duration_ce": 20, "pace": 3, "pitch": 0.1, "pitch_range": 1, "energy": 1}
_WAVEFORM_GAN_LOSSES = {"adversarial": 0.02, "features": 0.04}
_SLM_GAN_LOSSES = {"slm_adversarial": 0.05}
# A new discriminator learns alone at first, so that its noisy gradients never reach the pretrained weights.
_DELAYED_WARMUP = {"start": 10, "warmup": 5}


def defaults(config: Config, settings: Settings) -> Defaults:
    listed = [phase.name for phase in config.phases or ()]
    adam = OptimizerConfig(betas=(0.8, 0.99), weight_decay=0)
    warm = "slm_adversarial" in listed and "waveform" in listed[: listed.index("slm_adversarial")]
    return Defaults(
        model=settings,
        compiles=True,
        batch=BatchSize(clips=_CLIPS, micro_seconds=config.auto_or(30)),
        optimizers=dict.fromkeys(_RATES["slm_adversarial"], adam),
        phases={name: _phase(name, bool(settings.base), warm) for name in _STEPS},
        recipe=({"name": "voice"}, {"name": "tune"}),
        best="mel",
    )


def _phase(name: str, pretrained: bool, discriminators_are_warm: bool) -> PhaseConfig:
    rates = _RATES[name]
    losses = dict[str, Any](_SPECTRAL_LOSSES | _PROSODY_LOSSES)
    if name == "voice":  # The published decoder does not blur, and this loss would only slow the style down.
        losses["variance"] = 0
    if "discriminators" in rates:
        warm = discriminators_are_warm and "slm" in rates
        losses |= (_WAVEFORM_GAN_LOSSES if warm else _with_delayed_warmup(_WAVEFORM_GAN_LOSSES)) | {"discriminator": 1}
    if "slm" in rates:
        losses |= _with_delayed_warmup(_SLM_GAN_LOSSES) | {"slm_features": 1, "slm_discriminator": 1}
    return PhaseConfig.model_validate(
        {
            "name": name,
            "steps": _STEPS[name],
            "lr": rates,
            "schedule": {"kind": "linear", "warmup": 5, "hold": 0.5, "floor": 0.02},
            "losses": losses,
            "freeze": (*_TEXT_NETWORKS, *_FRAME_CONVOLUTIONS) if pretrained and name != "voice" else (),
        }
    )


def _with_delayed_warmup(weights: Mapping[str, float]) -> dict[str, Any]:
    return {name: {"weight": weight} | _DELAYED_WARMUP for name, weight in weights.items()}


def first_config(options: InitOptions, clips: Sequence[Clip], all_phases: bool = False) -> FirstConfig:
    """Return a Kokoro config whose batch size and steps suit the dataset's length and number of speakers."""
    settings = BASES.settings({"base": options.required_base()})
    minutes = sum(clip.audio.seconds for clip in clips) / 60
    speakers = len({clip.speaker for clip in clips})
    # The defaults suit a few minutes of one voice. Each further voice needs as many clips again.
    growth = max(1.0, minutes / speakers / 5) ** 0.5
    batch = min(_MAX_BATCH_CLIPS, _CLIPS * round(growth * speakers))
    comments = {
        "batch.clips": "This is the number of clips per optimizer step, over all GPUs. Any more GPUs would be idle.",
        "phases.0": "Train only a style vector for each speaker.",
        "phases.1": "Train the prosody predictor and the decoder too.",
        "phases.2": "Train against waveform discriminators.",
        "phases.3": "Train against a speech language model (SLM) too.",
    }
    recogniser: str | None = "openai/whisper-small"
    if is_phonemes(clips[0].text, clips[0].language):
        recogniser = None
        comments["evaluate.recogniser"] = "A recogniser's output cannot be compared with phonemes."
    values = {
        "model": {"base": settings.base},
        "batch": {"clips": batch, "micro_seconds": "auto"},
        "evaluate": {"recogniser": recogniser},
        "phases": [{"name": name, "steps": round(steps * growth)} for name, steps in _STEPS.items()],
    }
    return FirstConfig(values, comments, disabled=() if all_phases else ("phases.2", "phases.3"))
