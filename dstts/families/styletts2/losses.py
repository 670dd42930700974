"""The updates that reconstruct a crop of each clip: the generator's, and the waveform discriminators'."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api.spec import Loss, Modules, Statistic, Terms
from dstts.audio.spectra import clip_means
from dstts.families.styletts2.batch import Batch, StyleDraws
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.durations import duration_losses, token_means
from dstts.families.styletts2.networks.diffusion import Known
from dstts.families.styletts2.networks.excitation import excite
from dstts.families.styletts2.switches import Switches
from dstts.nn.adversarial import discriminator_loss, feature_distance, generator_loss, relativistic_loss
from dstts.nn.aligner import forward_sum, occupancy
from dstts.nn.monotonic import monotonic_path

Sums = dict[str, Loss | Statistic]


def _per_clip(**totals: Tensor) -> Sums:
    return {name: Loss(total, per="clips") for name, total in totals.items()}


@dataclass(frozen=True)
class Objective:
    settings: Settings
    on: Switches
    slm_layers: int  # the SLM's hidden states

    def generator(self, parts: Modules, batch: Batch) -> Terms:
        crops, texts = batch.crops, batch.texts
        attention, path, terms = self._align(parts, batch)
        if not self.on.decodes:
            return terms | self._predict(parts, batch, path)[2]
        text = parts.text_encoder(texts.tokens, texts.lengths, batch.dropout) @ crops.of(attention)
        style, pitch, energy = parts.style_encoder(crops.style_mels), crops.pitch, crops.energy
        batch.handed_on.update(text=text.detach(), style=style.detach())
        if self.on.prosody:
            pitch, energy, more = self._predict(parts, batch, path)
            terms |= more
        audio = parts.decoder(text, pitch, energy, style, excite(self.settings, pitch, crops.noise))
        # A frozen decoder cannot come closer to the recording than its own copy of it.
        target = crops.audio if self.on.trains_decoder else self.reconstruction(parts, batch)
        batch.handed_on["audio"] = torch.cat([target, audio.detach()])
        return self._compare(parts, audio, target) | terms

    def discriminators(self, parts: Modules, batch: Batch) -> Terms:
        both = parts.discriminators(batch.handed_on["audio"])
        recorded, generated = zip(*(scores.chunk(2) for scores in both.scores), strict=True)
        return _per_clip(discriminator=discriminator_loss(both) + relativistic_loss(recorded, generated))

    @torch.no_grad()
    def reconstruction(self, parts: Modules, batch: Batch, clips: Tensor | slice = slice(None)) -> Tensor:
        """The decoder's copy of the crops, from their real pitch and energy."""
        crops, kept = batch.crops, batch.handed_on
        excitation = excite(self.settings, crops.pitch, crops.noise)
        return parts.decoder(*(x[clips] for x in (kept["text"], crops.pitch, crops.energy, kept["style"], excitation)))

    def _align(self, parts: Modules, batch: Batch) -> tuple[Tensor, Tensor, Sums]:
        """What the decoder follows, and the monotonic path. Both are (clips, tokens, pairs)."""
        tokens, lengths, trains = batch.texts.tokens, batch.texts.lengths, self.on.trains_aligner
        if utterances := batch.utterances:
            scores = parts.text_aligner(utterances)
            path = monotonic_path(occupancy(scores, utterances).mT, lengths.counts, batch.pairs.counts)
            return path, path, {"alignment": Loss(forward_sum(scores, utterances), per="pairs")} if trains else {}
        logits, attention = parts.text_aligner(batch.mels, batch.pairs, tokens, lengths, batch.hidden, batch.dropout)
        path, terms = monotonic_path(attention, lengths.counts, batch.pairs.counts), {}
        if trains:
            straying = (attention - path).abs().sum(2) / batch.pairs.real.sum(1, keepdim=True)
            terms = _per_clip(
                monotonic=10 * token_means(straying, lengths.real),
                s2s=token_means(F.cross_entropy(logits.mT, tokens, reduction="none"), lengths.real),
            )
        return torch.where(batch.soft[:, None, None], attention, path), path, terms

    def _predict(self, parts: Modules, batch: Batch, path: Tensor) -> tuple[Tensor, Tensor, Sums]:
        """The crops' pitch and energy."""
        crops, lengths, frames = batch.crops, batch.texts.lengths, tuple(2 * n for n in batch.pairs.counts)
        meaning, prosody = parts.bert(batch.texts.tokens, lengths), parts.predictor_encoder(batch.mels, frames)
        logits, encoded = parts.predictor(
            prosody, text=parts.bert_encoder(meaning), lengths=lengths, dropout=batch.dropout
        )
        of_crop = parts.predictor_encoder(crops.style_mels)
        pitch, energy = parts.predictor(of_crop, frames=encoded @ crops.of(path), dropout=batch.dropout)
        terms = _per_clip(
            pitch=clip_means(F.smooth_l1_loss(pitch, crops.pitch, reduction="none")) / 10,
            energy=clip_means(F.smooth_l1_loss(energy, crops.energy, reduction="none")),
            **duration_losses(logits, path.sum(2), lengths),
        )
        if batch.styles:
            with torch.no_grad():
                styles = torch.cat([parts.style_encoder(batch.mels, frames), prosody], dim=1)
            terms |= self._diffuse(parts, batch, batch.styles, meaning, styles)
        return pitch, energy, terms

    def _diffuse(self, parts: Modules, batch: Batch, draws: StyleDraws, meaning: Tensor, styles: Tensor) -> Sums:
        kept = batch.handed_on
        kept["styles"] = styles
        if (mels := draws.reference_mels) is not None:
            with torch.no_grad():
                kept["reference"] = torch.cat([parts.style_encoder(mels), parts.predictor_encoder(mels)], dim=1)
        known = Known(parts.style_spread(), styles)
        result = parts.diffusion(
            meaning, batch.texts.lengths, kept.get("reference"), known, draws.sampling, draws.denoising
        )
        spread = torch.stack([styles.std(1).sum(), styles.new_ones(len(styles)).sum()])
        terms = _per_clip(style=clip_means((result.sampled - styles).abs()), diffusion=result.loss.sum())
        return terms | {"spread": Statistic(spread)}

    def _compare(self, parts: Modules, audio: Tensor, target: Tensor) -> Sums:
        totals = {"mel": parts.mel_distance(audio, target)}
        if self.on.gan:
            ours, theirs = parts.discriminators(audio), parts.discriminators(target)
            relative = relativistic_loss(ours.scores, theirs.scores)
            totals["generator"] = generator_loss(ours) + 2 * feature_distance(ours, theirs) + relative
        if self.on.slm_features:
            ours, theirs = (parts.slm(parts.slm_resampler(each)) for each in (audio, target))
            totals["slm_features"] = self.slm_layers * feature_distance(ours, theirs)
        return _per_clip(**totals)
