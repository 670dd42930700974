"""StyleTTS2's objective: reconstructing a crop of each clip, and passing off speech from text alone to an SLM."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api.spec import Loss, Modules, Statistic, Terms
from dstts.audio.spectra import clip_means
from dstts.families.styletts2.batches import Batch, StyleDraws
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks.diffusion import RealStyles
from dstts.families.styletts2.phases import Switches
from dstts.nn.adversarial import discriminator_loss, feature_distance, generator_loss, relativistic_loss
from dstts.nn.aligner import forward_sum, occupancy
from dstts.nn.lengths import Lengths
from dstts.nn.monotonic import monotonic_path
from dstts.nn.styletts.decoder import harmonic_excitation
from dstts.nn.styletts.durations import duration_losses, masked_means

Sums = dict[str, Loss | Statistic]


@dataclass(frozen=True)
class Objective:
    """The updates that reconstruct: the generator's, and the waveform discriminators'."""

    settings: Settings
    on: Switches
    slm_layers: int  # the SLM's hidden states

    def generator(self, parts: Modules, batch: Batch) -> Terms:
        crops = batch.crops
        texts = batch.texts
        attention, path, terms = self._align(parts, batch)
        if not self.on.decodes:
            return terms | self._predict(parts, batch, path)[2]
        text = parts.text_encoder(texts.tokens, texts.lengths, batch.dropout) @ crops.of(attention)
        style = parts.style_encoder(crops.style_mels)
        pitch = crops.pitch
        energy = crops.energy
        batch.saved.update(text=text.detach(), style=style.detach())
        if self.on.prosody:
            pitch, energy, more = self._predict(parts, batch, path)
            terms |= more
        audio = parts.decoder(text, pitch, energy, style, harmonic_excitation(self.settings, pitch, crops.noise))
        # A frozen decoder cannot come closer to the recording than its own copy of it.
        target = crops.audio if self.on.trains_decoder else self.reconstruction(parts, batch)
        batch.saved["audio"] = torch.cat([target, audio.detach()])
        return self._compare(parts, audio, target) | terms

    def discriminators(self, parts: Modules, batch: Batch) -> Terms:
        both = parts.discriminators(batch.saved["audio"])
        recorded, generated = zip(*(scores.chunk(2) for scores in both.scores), strict=True)
        return _per_clip(discriminator=discriminator_loss(both) + relativistic_loss(recorded, generated))

    @torch.no_grad()
    def reconstruction(self, parts: Modules, batch: Batch, clips: Tensor | slice = slice(None)) -> Tensor:
        """The decoder's copy of the crops, from their real pitch and energy."""
        crops = batch.crops
        saved = batch.saved
        excitation = harmonic_excitation(self.settings, crops.pitch, crops.noise)
        inputs = saved["text"], crops.pitch, crops.energy, saved["style"], excitation
        return parts.decoder(*(each[clips] for each in inputs))

    def _align(self, parts: Modules, batch: Batch) -> tuple[Tensor, Tensor, Sums]:
        """What the decoder follows, and the monotonic path. Both are (clips, tokens, pairs)."""
        tokens = batch.texts.tokens
        lengths = batch.texts.lengths
        trains = self.on.trains_aligner
        utterances = batch.utterances
        if utterances:
            scores = parts.text_aligner(utterances)
            path = monotonic_path(occupancy(scores, utterances).mT, lengths.counts, batch.pairs.counts)
            return path, path, {"alignment": Loss(forward_sum(scores, utterances), per="pairs")} if trains else {}
        logits, attention = parts.text_aligner(batch.mels, batch.pairs, tokens, lengths, batch.hidden, batch.dropout)
        path = monotonic_path(attention, lengths.counts, batch.pairs.counts)
        terms = {}
        if trains:
            straying = (attention - path).abs().sum(2) / batch.pairs.real.sum(1, keepdim=True)
            terms = _per_clip(
                monotonic=10 * masked_means(straying, lengths.real),
                s2s=masked_means(F.cross_entropy(logits.mT, tokens, reduction="none"), lengths.real),
            )
        return torch.where(batch.soft[:, None, None], attention, path), path, terms

    def _predict(self, parts: Modules, batch: Batch, path: Tensor) -> tuple[Tensor, Tensor, Sums]:
        """The crops' pitch and energy."""
        crops = batch.crops
        lengths = batch.texts.lengths
        frames = tuple(2 * n for n in batch.pairs.counts)
        embeddings = parts.bert(batch.texts.tokens, lengths)
        prosody = parts.predictor_encoder(batch.mels, frames)
        projected = parts.bert_encoder(embeddings)
        logits, encoded = parts.predictor(prosody, text=projected, lengths=lengths, dropout=batch.dropout)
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
            terms |= self._diffuse(parts, batch, batch.styles, embeddings, styles)
        return pitch, energy, terms

    def _diffuse(self, parts: Modules, batch: Batch, draws: StyleDraws, embeddings: Tensor, styles: Tensor) -> Sums:
        saved = batch.saved
        saved["styles"] = styles
        mels = draws.reference_mels
        if mels is not None:
            with torch.no_grad():
                saved["reference"] = torch.cat([parts.style_encoder(mels), parts.predictor_encoder(mels)], dim=1)
        real_styles = RealStyles(parts.style_spread(), styles)
        result = parts.diffusion(
            embeddings, batch.texts.lengths, saved.get("reference"), real_styles, draws.sampling, draws.denoising
        )
        spread = torch.stack([styles.std(1).sum(), styles.new_ones(len(styles)).sum()])
        terms = _per_clip(style=clip_means((result.sampled - styles).abs()), diffusion=result.loss.sum())
        return terms | {"spread": Statistic(spread)}

    def _compare(self, parts: Modules, audio: Tensor, target: Tensor) -> Sums:
        totals = {"mel": parts.mel_distance(audio, target)}
        if self.on.gan:
            ours = parts.discriminators(audio)
            theirs = parts.discriminators(target)
            relative = relativistic_loss(ours.scores, theirs.scores)
            totals["generator"] = generator_loss(ours) + 2 * feature_distance(ours, theirs) + relative
        if self.on.slm_features:
            ours, theirs = (parts.slm(parts.slm_resampler(each)) for each in (audio, target))
            totals["slm_features"] = self.slm_layers * feature_distance(ours, theirs)
        return _per_clip(**totals)


@dataclass(frozen=True)
class SlmObjective:
    """The adversarial updates: the model says texts with its own durations, and the SLM's head judges them."""

    objective: Objective

    def generator(self, parts: Modules, batch: Batch) -> Terms:
        settings = self.objective.settings
        slm = batch.slm
        saved = batch.saved
        assert slm is not None
        tokens = slm.texts.tokens
        lengths = slm.texts.lengths
        embeddings = parts.bert(tokens, lengths)
        reference = saved["reference"][slm.clips] if settings.multispeaker else None
        real_styles = RealStyles(parts.style_spread())
        sampled = parts.diffusion(embeddings, lengths, reference, real_styles, slm.sampling).sampled
        style, prosody = torch.where(slm.own_style[:, None], saved["styles"][slm.clips], sampled).chunk(2, dim=1)

        projected = parts.bert_encoder(embeddings)
        logits, encoded = parts.predictor(prosody, text=projected, lengths=lengths, dropout=slm.dropout)
        attention, long_enough = differentiable_attention(
            logits, lengths, slm.position, slm.pairs, settings.adversarial.sigma
        )
        pitch, energy = parts.predictor(prosody, frames=encoded @ attention, dropout=slm.dropout)
        text = parts.text_encoder(tokens, lengths) @ attention
        audio = parts.decoder(text, pitch, energy, style, harmonic_excitation(settings, pitch, slm.noise))

        saved.update(generated=audio.detach(), judged=slm.weight * long_enough)
        return {
            "slm_adversarial": Loss((1 - _scores(parts, audio)).square().mean(1) @ saved["judged"], per="slm_clips"),
            # Nothing learns from this. It shows how much of the phase is wasted.
            "too_short": Loss((slm.weight * ~long_enough).sum(), per="slm_clips"),
        }

    def discriminator(self, parts: Modules, batch: Batch) -> Terms:
        slm = batch.slm
        generated = batch.saved["generated"]
        assert slm is not None
        if not slm.against_reconstruction:
            errors = _least_squares(_scores(parts, slm.recorded), _scores(parts, generated))
        else:
            sounds = [self.objective.reconstruction(parts, batch, slm.clips), generated]
            scores = [_scores(parts, sound) for sound in sounds]
            # The head should mind neither the decoder's artefacts nor the length of a crop.
            errors = (_scores(parts, batch.crops.audio[slm.clips]) - scores[0]).abs().mean(1)
            longer = int(slm.pairs >= batch.crops.pairs)
            cut = _scores(parts, sounds[longer][:, : sounds[1 - longer].shape[1]])
            errors = errors + (cut - scores[longer][:, : cut.shape[1]]).abs().mean(1)
            if slm.equal_lengths:
                scores[longer] = cut
            errors = errors + _least_squares(*scores)
        return {"slm_discriminator": Loss(errors @ batch.saved["judged"], per="slm_clips")}


def differentiable_attention(
    logits: Tensor, lengths: Lengths, position: Tensor, pairs: int, sigma: float
) -> tuple[Tensor, Tensor]:
    """Which token each pair of a crop belongs to, (clips, tokens, pairs), and whose speech is longer than the crop.

    Each token's logits are laid out from its centre on, and blurred by a Gaussian. Only the crop is computed.
    """
    durations = logits.sigmoid().sum(2) * lengths.real
    centres = durations.cumsum(1) - durations / 2
    spare = durations.detach().sum(1).round() - pairs
    times = (position * spare.clamp(min=0)).floor()[:, None] + torch.arange(pairs, device=logits.device)
    lag = times[:, None] - torch.arange(logits.shape[2], device=logits.device)[:, None]  # (clips, longest, pairs)
    # Far out, the bell would fall into subnormal numbers, which a CPU computes very slowly.
    distance = ((centres[..., None, None] - 1 - lag[:, None]) / sigma).clamp(-8, 8)
    scores = torch.einsum("ctk,ctkp->ctp", logits, (-0.5 * distance.square()).exp() * (lag >= 0)[:, None])
    return scores.masked_fill(~lengths.real[..., None], -torch.inf).softmax(1), spare > 0


def _per_clip(**totals: Tensor) -> Sums:
    return {name: Loss(total, per="clips") for name, total in totals.items()}


def _scores(parts: Modules, audio: Tensor) -> Tensor:
    """(clips, samples) to (clips, the SLM's frames)"""
    return parts.slm(parts.slm_resampler(audio)).scores[0].flatten(1)


def _least_squares(real: Tensor, generated: Tensor) -> Tensor:
    return (1 - real).square().mean(1) + generated.square().mean(1)
