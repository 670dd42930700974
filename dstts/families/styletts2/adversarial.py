"""The SLM-adversarial updates: the model recites texts with its own durations, and the SLM's head judges them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dstts.api.spec import Loss, Modules, Terms
from dstts.families.styletts2.batch import Batch
from dstts.families.styletts2.durations import differentiable_attention
from dstts.families.styletts2.losses import Objective
from dstts.families.styletts2.networks.diffusion import Known
from dstts.families.styletts2.networks.excitation import excite


@dataclass(frozen=True)
class SlmGame:
    objective: Objective

    def generator(self, parts: Modules, batch: Batch) -> Terms:
        settings, recital, kept = self.objective.settings, batch.recital, batch.handed_on
        assert recital is not None
        tokens, lengths = recital.texts.tokens, recital.texts.lengths
        meaning = parts.bert(tokens, lengths)
        reference = kept["reference"][recital.clips] if settings.multispeaker else None
        sampled = parts.diffusion(meaning, lengths, reference, Known(parts.style_spread()), recital.sampling).sampled
        style, prosody = torch.where(recital.own_style[:, None], kept["styles"][recital.clips], sampled).chunk(2, dim=1)

        logits, encoded = parts.predictor(
            prosody, text=parts.bert_encoder(meaning), lengths=lengths, dropout=recital.dropout
        )
        attention, long_enough = differentiable_attention(
            logits, lengths, recital.position, recital.pairs, settings.adversarial.sigma
        )
        pitch, energy = parts.predictor(prosody, frames=encoded @ attention, dropout=recital.dropout)
        text = parts.text_encoder(tokens, lengths) @ attention
        audio = parts.decoder(text, pitch, energy, style, excite(settings, pitch, recital.noise))

        kept.update(recited=audio.detach(), judged=recital.weight * long_enough)
        return {
            "slm_adversarial": Loss((1 - _scores(parts, audio)).square().mean(1) @ kept["judged"], per="reciters"),
            # Nothing learns from this. It shows how much of the phase is wasted.
            "too_short": Loss((recital.weight * ~long_enough).sum(), per="reciters"),
        }

    def discriminator(self, parts: Modules, batch: Batch) -> Terms:
        recital, recited = batch.recital, batch.handed_on["recited"]
        assert recital is not None
        if not recital.against_reconstruction:
            errors = _least_squares(_scores(parts, recital.recorded), _scores(parts, recited))
        else:
            sounds = [self.objective.reconstruction(parts, batch, recital.clips), recited]
            scores = [_scores(parts, sound) for sound in sounds]
            # The head should mind neither the decoder's artefacts nor the length of a crop.
            errors = (_scores(parts, batch.crops.audio[recital.clips]) - scores[0]).abs().mean(1)
            longer = int(recital.pairs >= batch.crops.pairs)
            cut = _scores(parts, sounds[longer][:, : sounds[1 - longer].shape[1]])
            errors = errors + (cut - scores[longer][:, : cut.shape[1]]).abs().mean(1)
            if recital.equal_lengths:
                scores[longer] = cut
            errors = errors + _least_squares(*scores)
        return {"slm_discriminator": Loss(errors @ batch.handed_on["judged"], per="reciters")}


def _scores(parts: Modules, audio: Tensor) -> Tensor:
    """(clips, samples) to (clips, the SLM's frames)"""
    return parts.slm(parts.slm_resampler(audio)).scores[0].flatten(1)


def _least_squares(real: Tensor, generated: Tensor) -> Tensor:
    return (1 - real).square().mean(1) + generated.square().mean(1)
