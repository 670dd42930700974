"""StyleTTS2's five phases are one objective, with more or fewer of its parts switched on."""

from collections.abc import Mapping
from dataclasses import dataclass

from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import PROSODIC

PHASES = ("stage1", "stage1_tma", "stage2", "diffusion", "slm_adversarial")


@dataclass(frozen=True)
class Switches:
    trains_text_encoder: bool
    trains_decoder: bool  # and the acoustic style encoder
    trains_aligner: bool
    soft_attention: bool  # Half of the clips follow the aligner's attention instead of its monotonic path.
    decodes: bool  # False saves the decoder, when no loss reads its audio.
    gan: bool
    slm_features: bool
    prosody: bool  # Pitch and energy are predicted, and durations are learnt.
    diffusion: bool
    slm_adversarial: bool

    @classmethod
    def of(cls, phase: str, settings: Settings) -> "Switches":
        tma, stage2, diffusion, slm_adversarial = (PHASES.index(phase) >= index for index in range(1, 5))
        acoustic = not stage2 or settings.training.fine_tune
        by_asr = settings.aligner.kind == "asr"
        return cls(
            trains_text_encoder=acoustic,
            trains_decoder=acoustic or slm_adversarial,
            trains_aligner=acoustic and (tma or not by_asr),
            soft_attention=acoustic and by_asr,
            decodes=True,
            gan=diffusion or (tma and acoustic),
            slm_features=tma,
            prosody=stage2,
            diffusion=diffusion,
            slm_adversarial=slm_adversarial,
        )


def chosen(groups: Mapping[tuple[str, ...], bool]) -> tuple[str, ...]:
    return tuple(name for names, on in groups.items() if on for name in names)


def generator_trains(on: Switches) -> tuple[str, ...]:
    return chosen(
        {
            ("text_encoder",): on.trains_text_encoder,
            ("style_encoder", "decoder"): on.trains_decoder,
            ("text_aligner",): on.trains_aligner,
            PROSODIC: on.prosody,
            ("diffusion",): on.diffusion,
        }
    )


def trained_in(phase: str, settings: Settings) -> tuple[str, ...]:
    on = Switches.of(phase, settings)
    return generator_trains(on) + chosen({("discriminators",): on.gan, ("slm",): on.slm_adversarial})


def losses_of(phase: str, settings: Settings) -> tuple[str, ...]:
    on = Switches.of(phase, settings)
    return chosen(
        {
            ("mel",): True,
            ("generator", "discriminator"): on.gan,
            ("slm_features",): on.slm_features,
            ("monotonic", "s2s") if settings.aligner.kind == "asr" else ("alignment",): on.trains_aligner,
            ("pitch", "energy", "duration", "duration_ce"): on.prosody,
            ("style", "diffusion"): on.diffusion,
            ("slm_adversarial", "slm_discriminator"): on.slm_adversarial,
        }
    )
