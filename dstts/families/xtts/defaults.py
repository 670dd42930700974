"""Provide XTTS's default config values, reject configs that cannot work, and make the config for `dstts init`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dstts.api import (
    BatchSize,
    Clip,
    Config,
    ConfigError,
    Defaults,
    FirstConfig,
    InitOptions,
    OptimizerConfig,
    PhaseConfig,
    files,
)
from dstts.families.xtts.bases import BASES
from dstts.families.xtts.config import Settings, is_guided
from dstts.families.xtts.convert import convert_recipe
from dstts.families.xtts.normalisation import language_tag

PHASES = ("codec", "pretrain", "joint", "slm_adversarial")
LICENCE = "Coqui's published weights, and what is trained from them, are for non-commercial use only (CPML)."


def defaults(config: Config, settings: Settings) -> Defaults:
    if settings.lora and not settings.base:
        raise ConfigError(("model", "lora"), "adapters need a pretrained `base`.")
    tiny = settings.preset == "tiny"
    # Some of a tiny model's gradients are pure rounding error, which Adam's usual epsilon would turn into full steps.
    eps = 1e-6 if tiny else 1e-8
    gan_optimizer = OptimizerConfig(betas=(0.8, 0.99), eps=eps)
    return Defaults(
        model=settings,
        batch=BatchSize(seconds=40 if tiny else 240, micro_seconds=config.auto_or(60 if tiny else 30)),
        optimizers={
            "codec": OptimizerConfig(betas=(0.9, 0.99), eps=eps),
            "gpt": OptimizerConfig(betas=(0.9, 0.96), eps=eps),
            "aligner": OptimizerConfig(betas=(0.9, 0.99), eps=eps),
            **dict.fromkeys(("vocoder", "speaker_encoder", "discriminators", "slm"), gan_optimizer),
        },
        phases={name: PhaseConfig(name=name, **keys) for name, keys in _phases(settings, config).items()},
        recipe=tuple({"name": name} for name in (("pretrain",) if settings.base else PHASES)),
        best="codes+mel",  # The `codes` loss measures only the GPT, and `mel` measures the vocoder too.
        compiles=True,
        check=_check,
    )


class _PhaseDefaults(NamedTuple):
    """Hold the default lengths and learning rates of XTTS's four phases, for fine-tuning or for one preset."""

    lengths: tuple[dict[str, int], ...]  # There is one for each phase.
    warmup: int
    codec_lr: float
    gpt_lr: tuple[float, float]  # The first rate is for `pretrain`, and the second for the later phases.
    vocoder_lr: tuple[float, float]
    discriminator_lr: float  # This also applies to the SLM's head.


_FINE_TUNING = _PhaseDefaults(
    ({}, {"epochs": 10}, {"epochs": 5}, {"epochs": 2}), 0, 0, (5e-6, 5e-6), (2e-5, 2e-5), 2e-4
)
_FROM_SCRATCH = {
    "tiny": _PhaseDefaults(
        tuple({"steps": n} for n in (500, 2000, 50, 25)), 20, 3e-3, (8e-3, 1e-4), (4e-3, 1e-4), 1e-3
    ),
    "xtts-v2": _PhaseDefaults(
        tuple({"steps": n} for n in (50_000, 200_000, 100_000, 20_000)), 1000, 3e-4, (1e-4, 2e-5), (2e-4, 2e-4), 2e-4
    ),
}


def _phases(settings: Settings, config: Config) -> dict[str, dict[str, Any]]:
    scale = _FROM_SCRATCH[settings.preset] if settings.preset else _FINE_TUNING
    if settings.lora:
        scale = scale._replace(gpt_lr=(1e-4, 1e-4))
    shared_rates = {"aligner": 3e-3 if settings.preset == "tiny" else 1e-3, "discriminators": scale.discriminator_lr}
    first, later = (
        {"gpt": gpt, "vocoder": vocoder, "speaker_encoder": vocoder} | shared_rates
        for gpt, vocoder in zip(scale.gpt_lr, scale.vocoder_lr, strict=True)
    )
    schedule = {} if settings.base else {"kind": "linear", "warmup": scale.warmup, "hold": 0.5, "floor": 0.05}
    # A new discriminator or aligner learns alone at first, so that its noisy gradients never reach pretrained weights.
    warmup = {"start": 100, "warmup": 100} if settings.base else {"warmup": scale.warmup}

    pretrain: dict[str, Any] = {"codes": 1, "text": 0.01, "mel": 1, "stft": 0.5, "alignment": 1, "discriminator": 1}
    pretrain["guidance"] = {"weight": 0} | warmup
    # This is HiFi-GAN's ratio of 45:1:2 for mel, adversarial and features, scaled so as not to drown the GPT's loss.
    gan = {"adversarial": 0.02, "features": 0.04}
    coupled = pretrain | gan | {"slm_features": 0.2}
    joint = coupled | {name: {"weight": weight} | warmup for name, weight in gan.items()}
    gan_is_warm = any(phase.name == "joint" for phase in config.phases or ()) or not settings.base
    adversarial = (coupled if gan_is_warm else joint) | {
        "slm_adversarial": {"weight": 0.02} | warmup,
        "slm_discriminator": 1,
    }
    phases: list[dict[str, Any]] = [
        {"lr": {"codec": scale.codec_lr}, "losses": {"codec": 1, "commitment": 0.25}},
        {"lr": first, "losses": pretrain, "freeze": ("vocoder", "aligner") if settings.base else ()},
        {"lr": later, "losses": joint},
        {"lr": later | {"slm": scale.discriminator_lr}, "losses": adversarial},
    ]
    return {
        name: keys | length | {"schedule": schedule, "clip_norm": dict.fromkeys(keys["lr"], 1.0)}
        for name, keys, length in zip(PHASES, phases, scale.lengths, strict=True)
    }


def _check(config: Config) -> None:
    aligner_is_trained = config.start_from is not None
    gpt_is_trained = config.settings(Settings).base is not None
    for index, phase in enumerate(config.phase_list):
        if phase.name == "codec" and gpt_is_trained:
            raise ConfigError(
                ("phases", index, "name"),
                "training the codec would change the codes that the GPT has learnt. "
                "The codec phase belongs first, and only in a run from scratch.",
            )
        gpt_is_trained |= phase.name != "codec"
        aligner_is_trained |= phase.name != "codec" and "aligner" not in phase.freeze
        if is_guided(phase) and not aligner_is_trained:
            raise ConfigError(
                ("phases", index, "losses", "guidance"),
                "it follows the aligner, which has not been trained by then. Take `aligner` out of `freeze`.",
            )


def first_config(
    options: InitOptions, clips: Sequence[Clip], lora: bool | None = None, all_phases: bool = False
) -> FirstConfig:
    """Return an XTTS config whose batch size, epochs and use of LoRA suit the dataset's length and languages."""
    if options.base_is_script:
        return _from_recipe(options, bool(lora), all_phases)
    location = files.located(options.required_base())
    base = BASES.open(location)
    minutes = sum(clip.audio.seconds for clip in clips) / 60
    known = set(base.config["languages"])
    languages = {language_tag(clip.language) for clip in clips}
    new_language = bool(languages - known)
    notes = []
    if lora is None and languages.isdisjoint(known):
        lora = True
        notes.append(
            "The data has none of the base's languages, so only adapters and the text embeddings are trained, and the "
            "base's own weights stay. --no-lora trains all of them, which makes it forget those languages unless a "
            "second --data has some."
        )
    # These range from 30 s and 10 epochs for ten minutes of data, to Coqui's batch and 2 epochs for a thousand hours.
    size = max(1.0, minutes / 10)
    seconds = min(1600, 10 * round(3 * math.sqrt(size)))
    epochs = max(2, round(10 / size**0.2)) * (3 if new_language else 1)
    steps = math.ceil(epochs * minutes * 60 / seconds)
    # Discriminators need 200 steps to warm up, however small the dataset.
    later = [max(epochs // divisor, math.ceil(400 * seconds / (minutes * 60))) for divisor in (2, 4)]
    values = {
        "model": {"base": location, "lora": {"rank": 16}},
        "batch": {"seconds": seconds, "micro_seconds": "auto"},
        "save": {"every": min(1000, max(10, steps // 5)), "keep": 5},
        "evaluate": {"recogniser": "openai/whisper-small"},
        "phases": [{"name": name, "epochs": count} for name, count in zip(PHASES[1:], [epochs, *later], strict=True)],
    }
    comments = {
        "data.language": "This language is new to the model. Its tokens are learnt from the data." * new_language,
        "phases.0": f"Train only the GPT, for about {steps} steps.",
        "phases.1": "Train the vocoder too, against waveform discriminators.",
        "phases.2": "Train against a speech language model (SLM) too.",
    }
    enabled = {"model.lora": lora, "phases.1": all_phases, "phases.2": all_phases}
    disabled = [key for key, on in enabled.items() if not on]
    return FirstConfig(values, comments, disabled, header=[LICENCE] if base.published else [], warnings=notes)


def _from_recipe(options: InitOptions, lora: bool, all_phases: bool) -> FirstConfig:
    config, notes = convert_recipe(Path(options.required_base()))
    if lora:
        config["model"]["lora"] = {"rank": 16}
    if all_phases:
        config["phases"] += [{"name": "joint"}, {"name": "slm_adversarial"}]
    return FirstConfig(config, header=[LICENCE], warnings=notes)
