"""What each phase of XTTS trains, reads and loads."""

from functools import partial

from torch import Tensor

from dstts.api.spec import Feature, Phase, Update
from dstts.config.schema import PhaseConfig
from dstts.families.xtts.batches import TRAILING_CODES, Batches
from dstts.families.xtts.config import Settings
from dstts.families.xtts.losses import Objective, advance_codebook, advance_guide, codec_losses
from dstts.families.xtts.networks.codec import Codec
from dstts.families.xtts.networks.speaker_encoder import SpeakerEncoder


def uses_slm(phase: PhaseConfig) -> bool:
    return phase.name == "slm_adversarial" or (phase.name == "joint" and phase.losses["slm_features"].weight > 0)


def is_guided(phase: PhaseConfig) -> bool:
    return "guidance" in phase.losses and phase.losses["guidance"].weight > 0


def make_phase(phase: PhaseConfig, settings: Settings, batches: Batches, mel_statistics: Tensor) -> Phase:
    if phase.name == "codec":
        commit = partial(advance_codebook, settings.training.codebook_decay)
        return Phase((Update(("codec",), codec_losses, commit=commit),), batches.plan_codec, scored=False)

    coupled, guided = phase.name != "pretrain", is_guided(phase)
    objective = Objective(
        settings,
        through_latents=coupled,
        guided=guided,
        waveform_gan=coupled,
        slm_features=uses_slm(phase),
        slm_gan=phase.name == "slm_adversarial",
        slm_backbone_trains=any(pattern.startswith("slm.") for pattern in phase.unfreeze),
    )
    trains_discriminators = coupled or "discriminators" in phase.unfreeze
    aligns = "aligner" not in phase.freeze
    vocodes = trains_discriminators or "vocoder" not in phase.freeze
    trains_speakers = "speaker_encoder" not in phase.freeze and (
        "speaker_encoder" in phase.unfreeze or not (settings.base or "vocoder" in phase.freeze)
    )

    trains = {"gpt": True, "aligner": aligns, "vocoder": vocodes, "speaker_encoder": vocodes and trains_speakers}
    reads = {
        "aligner": guided and not aligns,
        "guide": guided,
        "spectral_distance": vocodes,
        "discriminators": coupled,
        "slm_resampler": uses_slm(phase),
        "slm": uses_slm(phase),
    }
    updates = [Update(_chosen(trains), objective.generator, _chosen(reads), commit=advance_guide if guided else None)]
    if trains_discriminators:
        updates.append(Update(("discriminators",), objective.discriminators))
    if objective.slm_gan:
        updates.append(Update(("slm",), objective.slm))

    crop_seconds = settings.training.slm_crop_seconds if uses_slm(phase) else settings.training.crop_seconds
    crop_frames = settings.crop_frames(crop_seconds) if vocodes else None
    codec_settings = f"{settings.mel!r} {mel_statistics.tolist()} {TRAILING_CODES} {settings.training.lowest_peak}"
    features = {
        "tokens": Feature(batches.tokenizer.version, batches.tokens, keys=batches.text_keys),
        "codes": Feature(codec_settings, batches.codec_input, "codec", _encode),
    }
    if vocodes and not trains_speakers:
        features["speakers"] = Feature(
            f"the whole clip {settings.training.lowest_peak}", batches.speaker_input, "speaker_encoder", _speaker_vector
        )
    plan = partial(batches.plan_speech, crop_frames=crop_frames, aligned=aligns or guided)
    return Phase(tuple(updates), plan, features)


def _encode(codec: Codec, mel: Tensor) -> Tensor:
    return codec.encode(mel[None])[0, :-TRAILING_CODES].int()


def _speaker_vector(encoder: SpeakerEncoder, audio: Tensor) -> Tensor:
    return encoder(audio[None])[0]


def _chosen(switches: dict[str, bool]) -> tuple[str, ...]:
    return tuple(name for name, on in switches.items() if on)
