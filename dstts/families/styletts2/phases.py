"""What each phase of StyleTTS2 trains, reads and loads."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from dstts.api.spec import Feature, Phase, Rescale, Update
from dstts.config.schema import PhaseConfig
from dstts.families.styletts2.adversarial import SlmGame
from dstts.families.styletts2.batches import Batches
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.losses import Objective
from dstts.families.styletts2.networks.spread import StyleSpread
from dstts.families.styletts2.networks.style_encoder import StyleEncoder
from dstts.families.styletts2.switches import Switches, chosen, generator_trains, weighs

_RECITAL_TRAINS = ("bert", "bert_encoder", "predictor", "diffusion")
# The SLM's gradient is far larger in these than in the rest.
_DAMPED = ("predictor.duration_proj", "predictor.lstm", "diffusion")
_SLM = ("slm_resampler", "slm")


def make_phase(phase: PhaseConfig, settings: Settings, batches: Batches, slm_layers: int) -> Phase:
    on = Switches.of(phase.name, settings)
    # A weight of 0 saves running these networks.
    on = replace(on, gan=weighs(phase, "generator"), slm_features=weighs(phase, "slm_features"))
    on = replace(on, decodes=on.trains_decoder or on.gan or on.slm_features or weighs(phase, "mel"))
    objective, trains = Objective(settings, on, slm_layers), generator_trains(on)
    used = chosen(
        {
            ("text_aligner",): True,
            ("style_encoder",): on.decodes or on.diffusion,
            ("text_encoder", "decoder", "mel_distance"): on.decodes,
            ("style_spread",): on.diffusion,
            ("discriminators",): on.gan,
            _SLM: on.slm_features,
        }
    )
    commit = _advance_spread if on.diffusion else None
    # Later phases leave the spectral norms alone, as the original does: the published ones would jump.
    if not on.prosody and "style_encoder" not in phase.freeze:
        commit = _advance_spectral_norms
    updates = [Update(trains, objective.generator, tuple(name for name in used if name not in trains), commit=commit)]
    if on.gan:
        updates.append(Update(("discriminators",), objective.discriminators))
    if on.recital:
        game, adversarial = SlmGame(objective), settings.adversarial
        updates += [
            Update(
                _RECITAL_TRAINS,
                game.generator,
                reads=("style_spread", "text_encoder", "decoder", *_SLM),
                rescale=Rescale(by="predictor", above=adversarial.norm_threshold),
                gradient_scales=dict.fromkeys(_DAMPED, adversarial.gradient_scale),
            ),
            Update(("slm",), game.discriminator, ("decoder", "slm_resampler"), every=adversarial.discriminator_every),
        ]

    framing = f"{settings.pitch} {settings.mel!r}"
    features = {
        "tokens": Feature(batches.tokenizer.version, batches.tokens, keys=batches.text_keys),
        "pitch": Feature(framing, batches.yin_pitch)
        if settings.pitch == "yin"
        else Feature(framing, batches.mel, "pitch_extractor", lambda extractor, mel: extractor(mel[None])[0]),
    }
    return Phase(tuple(updates), partial(batches.plan, on), features, scored=on.prosody)


def _advance_spectral_norms(modules: Mapping[str, nn.Module], totals: Mapping[str, Tensor]) -> None:
    encoder = modules["style_encoder"]
    assert isinstance(encoder, StyleEncoder)
    encoder.advance()


def _advance_spread(modules: Mapping[str, nn.Module], totals: Mapping[str, Tensor]) -> None:
    spread = modules["style_spread"]
    assert isinstance(spread, StyleSpread)
    spread.advance(*totals["spread"])
