"""Describe StyleTTS2's five training phases as one objective whose parts are switched on or off."""

from collections.abc import Mapping
from dataclasses import dataclass

from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import PROSODIC

PHASES = ("stage1", "stage1_tma", "stage2", "diffusion", "slm_adversarial")


@dataclass(frozen=True)
class Switches:
    """Record which networks a StyleTTS2 training phase updates, and which of its losses are active."""

    trains_text_encoder: bool
    trains_decoder: bool  # This includes the acoustic style encoder.
    trains_aligner: bool
    soft_attention: bool  # Half of the clips use the aligner's soft attention instead of its monotonic path.
    decodes: bool  # If False, the decoder is skipped, because no loss needs its audio.
    gan: bool
    slm_features: bool
    prosody: bool  # The predictors of pitch, energy and duration are trained.
    diffusion: bool
    slm_adversarial: bool

    @classmethod
    def of(cls, phase: str, settings: Settings) -> "Switches":
        tma, stage2, diffusion, slm_adversarial = (PHASES.index(phase) >= index for index in range(1, 5))
        acoustic = not stage2 or settings.training.fine_tune
        uses_asr = settings.aligner.kind == "asr"
        return cls(
            trains_text_encoder=acoustic,
            trains_decoder=acoustic or slm_adversarial,
            trains_aligner=acoustic and (tma or not uses_asr),
            soft_attention=acoustic and uses_asr,
            decodes=True,
            gan=diffusion or (tma and acoustic),
            slm_features=tma,
            prosody=stage2,
            diffusion=diffusion,
            slm_adversarial=slm_adversarial,
        )


def chosen(groups: Mapping[tuple[str, ...], bool]) -> tuple[str, ...]:
    """Return the names from every group that is switched on, given a map from tuples of names to booleans."""
    return tuple(name for names, on in groups.items() if on for name in names)


def generator_trains(on: Switches) -> tuple[str, ...]:
    """Return the components that a phase's generator update trains."""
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
    """Return all components that a phase trains, including the discriminators."""
    on = Switches.of(phase, settings)
    return generator_trains(on) + chosen({("discriminators",): on.gan, ("slm",): on.slm_adversarial})


def losses_of(phase: str, settings: Settings) -> tuple[str, ...]:
    """Return the names of the losses that a phase has."""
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
