"""What an XTTS config gets for the keys that it leaves out, and which configs cannot work."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dstts.api.bases import outlived
from dstts.config.defaults import Defaults
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig, overlay, validate
from dstts.errors import ConfigError, UserError
from dstts.families._old import check_preset
from dstts.families.xtts.bases import open_base
from dstts.families.xtts.config import ARCHITECTURE, PRESETS, Settings
from dstts.families.xtts.phases import is_guided

PHASES = ("codec", "pretrain", "joint", "slm_adversarial")


def defaults(config: Config, resumed: Mapping[str, Any] | None) -> Defaults:
    settings = _settings(config.model, resumed)
    tiny = settings.preset == "tiny"
    # A tiny model has gradients that are pure rounding, which Adam's usual epsilon would blow up into steps.
    eps = 1e-6 if tiny else 1e-8
    for_gans = OptimizerConfig(betas=(0.8, 0.99), eps=eps)
    return Defaults(
        model=settings,
        batch=BatchSize(seconds=40, micro_seconds=60) if tiny else BatchSize(seconds=240, micro_seconds=30),
        optimizers={
            "codec": OptimizerConfig(betas=(0.9, 0.99), eps=eps),
            "gpt": OptimizerConfig(betas=(0.9, 0.96), eps=eps),
            "aligner": OptimizerConfig(betas=(0.9, 0.99), eps=eps),
            **dict.fromkeys(("vocoder", "speaker_encoder", "discriminators", "slm"), for_gans),
        },
        phases={name: PhaseConfig(name=name, **keys) for name, keys in _phases(settings, config).items()},
        recipe=tuple({"name": name} for name in (("pretrain",) if settings.base else PHASES)),
        best="codes+mel",  # The first hears only the GPT, and the second the vocoder too.
        compiles=True,
    )


def _settings(given: Mapping[str, Any], resumed: Mapping[str, Any] | None) -> Settings:
    at = ("model",)
    check_preset(given, PRESETS)
    origin = validate(Settings, {key: value for key, value in given.items() if not isinstance(value, dict)}, at)
    if bool(origin.base) == bool(origin.preset):
        raise ConfigError(at, f"give either `base` (a model to fine-tune) or `preset` ({' or '.join(PRESETS)}).")

    if given.get("lora") is not None and not origin.base:
        raise ConfigError((*at, "lora"), "adapters need a pretrained `base`.")
    if resumed and outlived(origin.base, resumed):
        start = {key: value for key, value in resumed.items() if isinstance(value, dict) and key != "lora"}
        given = {**given, "base": resumed["base"]}
    else:
        start = _sections_of_base(origin.base) if origin.base else PRESETS[str(origin.preset)]
    if resumed:  # Its codec has learnt the clips at this level.
        start = overlay(start, {"training": {"lowest_peak": resumed["training"].get("lowest_peak", 0)}})
    settings = validate(Settings, overlay(start, given), at)

    if origin.base:
        now = settings.model_dump(mode="json")
        for section in ARCHITECTURE:
            for key, value in start[section].items():
                if now[section][key] != value:
                    raise ConfigError((*at, section, key), f"the base has {value}, and its weights depend on that.")
    return settings


def _sections_of_base(base: str) -> dict[str, Any]:
    try:
        return open_base(base).sections
    except UserError as error:
        raise ConfigError(("model", "base"), str(error)) from error


class _Scale(NamedTuple):
    lengths: tuple[dict[str, int], ...]  # of each phase
    warmup: int
    codec_lr: float
    gpt_lr: tuple[float, float]  # in pretrain, and after it
    sound_lr: tuple[float, float]
    critic_lr: float  # of the discriminators and the SLM's head


_FINE_TUNING = _Scale(({}, {"epochs": 10}, {"epochs": 5}, {"epochs": 2}), 0, 0, (5e-6, 5e-6), (2e-5, 2e-5), 2e-4)
_FROM_SCRATCH = {
    "tiny": _Scale(tuple({"steps": n} for n in (500, 2000, 50, 25)), 20, 3e-3, (8e-3, 1e-4), (4e-3, 1e-4), 1e-3),
    "xtts-v2": _Scale(
        tuple({"steps": n} for n in (50_000, 200_000, 100_000, 20_000)), 1000, 3e-4, (1e-4, 2e-5), (2e-4, 2e-4), 2e-4
    ),
}


def _phases(settings: Settings, config: Config) -> dict[str, dict[str, Any]]:
    scale = _FROM_SCRATCH[settings.preset] if settings.preset else _FINE_TUNING
    if settings.lora:
        scale = scale._replace(gpt_lr=(1e-4, 1e-4))
    same = {"aligner": 3e-3 if settings.preset == "tiny" else 1e-3, "discriminators": scale.critic_lr}
    first, later = (
        {"gpt": gpt, "vocoder": sound, "speaker_encoder": sound} | same
        for gpt, sound in zip(scale.gpt_lr, scale.sound_lr, strict=True)
    )
    schedule = {} if settings.base else {"kind": "linear", "warmup": scale.warmup, "hold": 0.5, "floor": 0.05}
    # A new discriminator or aligner learns alone at first, so that its noise never reaches pretrained weights.
    easing_in = {"start": 100, "warmup": 100} if settings.base else {"warmup": scale.warmup}

    pretrain: dict[str, Any] = {"codes": 1, "text": 0.01, "mel": 1, "stft": 0.5, "alignment": 1, "discriminator": 1}
    pretrain["guidance"] = {"weight": 0} | easing_in
    # HiFi-GAN's 45 : 1 : 2 for mel, adversarial and features, scaled so that they do not drown the GPT's own loss.
    gan = {"adversarial": 0.02, "features": 0.04}
    coupled = pretrain | gan | {"slm_features": 0.2}
    joint = coupled | {name: {"weight": weight} | easing_in for name, weight in gan.items()}
    gan_is_warm = any(phase.name == "joint" for phase in config.phases or ()) or not settings.base
    adversarial = (coupled if gan_is_warm else joint) | {
        "slm_adversarial": {"weight": 0.02} | easing_in,
        "slm_discriminator": 1,
    }
    phases: list[dict[str, Any]] = [
        {"lr": {"codec": scale.codec_lr}, "losses": {"codec": 1, "commitment": 0.25}},
        {"lr": first, "losses": pretrain, "freeze": ("vocoder", "aligner") if settings.base else ()},
        {"lr": later, "losses": joint},
        {"lr": later | {"slm": scale.critic_lr}, "losses": adversarial},
    ]
    return {
        name: keys | length | {"schedule": schedule, "clip_norm": dict.fromkeys(keys["lr"], 1.0)}
        for name, keys, length in zip(PHASES, phases, scale.lengths, strict=True)
    }


def check(config: Config) -> None:
    pretrained, names = config.model["base"] is not None, [phase.name for phase in config.phase_list]
    for index, name in enumerate(names):
        if name == "codec" and (pretrained or set(names[:index]) - {"codec"}):
            raise ConfigError(
                ("phases", index, "name"),
                "training the codec would change the codes that the GPT has learnt. "
                "The codec phase belongs first, and only in a run from scratch.",
            )
    aligner_is_trained = config.start_from is not None
    for index, phase in enumerate(config.phase_list):
        aligner_is_trained |= phase.name != "codec" and "aligner" not in phase.freeze
        if is_guided(phase) and not aligner_is_trained:
            raise ConfigError(
                ("phases", index, "losses", "guidance"),
                "it follows the aligner, which has not been trained by then. Take `aligner` out of `freeze`.",
            )
