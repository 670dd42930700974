"""Compute StyleTTS2's losses: reconstructing a crop of each clip, and fooling an SLM discriminator."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api import Loss, Modules, Statistic, Terms, styletts
from dstts.api.audio import sum_clip_means
from dstts.api.nn import Lengths, monotonic_path
from dstts.families.styletts2 import batches, phases
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks.diffusion import RealStyles
from dstts.nn.adversarial import discriminator_loss, feature_matching_loss, generator_loss, relativistic_loss
from dstts.nn.styletts.mels import NormalisedLogMel

_LOSS_BANDS = 128
Sums = dict[str, Loss | Statistic]


@dataclass(frozen=True)
class Objective:
    """Compute the losses of StyleTTS2's generator and waveform discriminators on reconstructed training clips."""

    settings: Settings
    on: phases.Switches
    slm_layers: int  # This is the number of the SLM's hidden states.

    def generator(self, parts: Modules, batch: batches.Batch) -> Terms:
        crops = batch.crops
        attention, path, terms = self._align(parts, batch)
        if not self.on.decodes:
            return terms | self._predict(parts, batch, path)[2]
        text = parts.text_encoder(batch.texts.tokens, batch.texts.lengths, batch.dropout) @ crops.of(attention)
        style = parts.style_encoder(crops.style_mels)
        pitch = crops.pitch
        energy = crops.energy
        batch.saved.update(text=text.detach(), style=style.detach())
        if self.on.prosody:
            pitch, energy, prosody_terms = self._predict(parts, batch, path)
            terms |= prosody_terms
        audio = parts.decoder(
            text, pitch, energy, style, styletts.harmonic_excitation(self.settings, pitch, crops.noise)
        )
        # A frozen decoder cannot do better than its reconstruction from the real pitch and energy, so that is the
        # target.
        target = crops.audio if self.on.trains_decoder else self.reconstruction(parts, batch)
        batch.saved["audio"] = torch.cat([target, audio.detach()])
        return self._compare(parts, audio, target) | terms

    def discriminators(self, parts: Modules, batch: batches.Batch) -> Terms:
        both = parts.discriminators(batch.saved["audio"])
        recorded, generated = zip(*(scores.chunk(2) for scores in both.scores), strict=True)
        return _per_clip(discriminator=discriminator_loss(both) + relativistic_loss(recorded, generated))

    @torch.no_grad()
    def reconstruction(self, parts: Modules, batch: batches.Batch, clips: Tensor | slice = slice(None)) -> Tensor:
        """Generate the waveform of each clip's training crop from its recorded pitch and energy, without gradients."""
        excitation = styletts.harmonic_excitation(self.settings, batch.crops.pitch, batch.crops.noise)
        inputs = batch.saved["text"], batch.crops.pitch, batch.crops.energy, batch.saved["style"], excitation
        return parts.decoder(*(each[clips] for each in inputs))

    def _align(self, parts: Modules, batch: batches.Batch) -> tuple[Tensor, Tensor, Sums]:
        """Return the alignment that the decoder uses, the hard monotonic alignment, and the aligner's losses.

        Both alignments have the shape (clips, tokens, pairs).
        """
        tokens = batch.texts.tokens
        lengths = batch.texts.lengths
        terms: Sums = {}
        if batch.utterances:
            scores = parts.text_aligner(batch.utterances)
            path = monotonic_path(batch.utterances.soft_alignment(scores).mT, lengths.counts, batch.pairs.counts)
            if self.on.trains_aligner:
                terms["alignment"] = Loss(batch.utterances.forward_sum_loss(scores), per="pairs")
            return path, path, terms
        logits, attention = parts.text_aligner(batch.mels, batch.pairs, tokens, lengths, batch.hidden, batch.dropout)
        path = monotonic_path(attention, lengths.counts, batch.pairs.counts)
        if self.on.trains_aligner:
            deviation = (attention - path).abs().sum(2) / batch.pairs.real.sum(1, keepdim=True)
            terms = _per_clip(
                monotonic=10 * styletts.masked_means(deviation, lengths.real),
                s2s=styletts.masked_means(F.cross_entropy(logits.mT, tokens, reduction="none"), lengths.real),
            )
        return torch.where(batch.soft[:, None, None], attention, path), path, terms

    def _predict(self, parts: Modules, batch: batches.Batch, path: Tensor) -> tuple[Tensor, Tensor, Sums]:
        """Return the predicted pitch and energy of the crops, and the losses of the prosody and diffusion networks."""
        crops = batch.crops
        lengths = batch.texts.lengths
        frames = tuple(2 * n for n in batch.pairs.counts)
        embeddings = parts.bert(batch.texts.tokens, lengths)
        prosody = parts.predictor_encoder(batch.mels, frames)
        projected = parts.bert_encoder(embeddings)
        logits, encoded = parts.predictor(prosody, text=projected, lengths=lengths, dropout=batch.dropout)
        crop_prosody = parts.predictor_encoder(crops.style_mels)
        pitch, energy = parts.predictor(crop_prosody, frames=encoded @ crops.of(path), dropout=batch.dropout)
        terms = _per_clip(
            pitch=sum_clip_means(F.smooth_l1_loss(pitch, crops.pitch, reduction="none")) / 10,
            energy=sum_clip_means(F.smooth_l1_loss(energy, crops.energy, reduction="none")),
            **styletts.duration_losses(logits, path.sum(2), lengths),
        )
        if batch.styles:
            with torch.no_grad():
                styles = torch.cat([parts.style_encoder(batch.mels, frames), prosody], dim=1)
            terms |= self._diffuse(parts, batch, batch.styles, embeddings, styles)
        return pitch, energy, terms

    def _diffuse(
        self, parts: Modules, batch: batches.Batch, draws: batches.StyleDraws, embeddings: Tensor, styles: Tensor
    ) -> Sums:
        """Return the style diffusion's denoising loss, and the L1 loss between its sampled styles and the real ones.

        The real and the reference styles are also saved in the batch, for the SLM-adversarial update.
        """
        batch.saved["styles"] = styles
        mels = draws.reference_mels
        if mels is not None:
            with torch.no_grad():
                batch.saved["reference"] = torch.cat([parts.style_encoder(mels), parts.predictor_encoder(mels)], dim=1)
        real_styles = RealStyles(parts.style_spread(), styles)
        result = parts.diffusion(
            embeddings, batch.texts.lengths, batch.saved.get("reference"), real_styles, draws.sampling, draws.denoising
        )
        spread = torch.stack([styles.std(1).sum(), styles.new_ones(len(styles)).sum()])
        terms = _per_clip(style=sum_clip_means((result.sampled - styles).abs()), diffusion=result.loss.sum())
        return terms | {"spread": Statistic(spread)}

    def _compare(self, parts: Modules, audio: Tensor, target: Tensor) -> Sums:
        """Return the mel, adversarial and SLM feature losses between the generated and the target waveforms."""
        totals = {"mel": parts.mel_distance(audio, target)}
        if self.on.gan:
            fake = parts.discriminators(audio)
            real_output = parts.discriminators(target)
            relative = relativistic_loss(fake.scores, real_output.scores)
            totals["generator"] = generator_loss(fake) + 2 * feature_matching_loss(fake, real_output) + relative
        if self.on.slm_features:
            fake, real_output = (parts.slm(parts.slm_resampler(each)) for each in (audio, target))
            totals["slm_features"] = self.slm_layers * feature_matching_loss(fake, real_output)
        return _per_clip(**totals)


@dataclass(frozen=True)
class SlmObjective:
    """Compute the SLM-adversarial losses, on speech that the model generates from text with its own durations."""

    objective: Objective

    def generator(self, parts: Modules, batch: batches.Batch) -> Terms:
        settings = self.objective.settings
        slm = batch.slm
        assert slm is not None
        lengths = slm.texts.lengths
        embeddings = parts.bert(slm.texts.tokens, lengths)
        reference = batch.saved["reference"][slm.clips] if settings.multispeaker else None
        real_styles = RealStyles(parts.style_spread())
        sampled = parts.diffusion(embeddings, lengths, reference, real_styles, slm.sampling).sampled
        style, prosody = torch.where(slm.own_style[:, None], batch.saved["styles"][slm.clips], sampled).chunk(2, dim=1)

        projected = parts.bert_encoder(embeddings)
        logits, encoded = parts.predictor(prosody, text=projected, lengths=lengths, dropout=slm.dropout)
        attention, long_enough = differentiable_attention(
            logits, lengths, slm.position, slm.pairs, settings.adversarial.sigma
        )
        pitch, energy = parts.predictor(prosody, frames=encoded @ attention, dropout=slm.dropout)
        text = parts.text_encoder(slm.texts.tokens, lengths) @ attention
        audio = parts.decoder(text, pitch, energy, style, styletts.harmonic_excitation(settings, pitch, slm.noise))

        batch.saved.update(generated=audio.detach(), judged=slm.weight * long_enough)
        return {
            "slm_adversarial": Loss(
                (1 - _scores(parts, audio)).square().mean(1) @ batch.saved["judged"], per="slm_clips"
            ),
            # This term has no gradient. It reports the fraction of the generated speech that is too short to be used.
            "too_short": Loss((slm.weight * ~long_enough).sum(), per="slm_clips"),
        }

    def discriminator(self, parts: Modules, batch: batches.Batch) -> Terms:
        slm = batch.slm
        generated = batch.saved["generated"]
        assert slm is not None
        if not slm.against_reconstruction:
            errors = _least_squares(_scores(parts, slm.recorded), _scores(parts, generated))
        else:
            sounds = [self.objective.reconstruction(parts, batch, slm.clips), generated]
            scores = [_scores(parts, sound) for sound in sounds]
            # The discriminator should be invariant to the decoder's artefacts and to the length of a crop.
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
    """Turn duration logits into a differentiable alignment for a crop, and say which clips are longer than the crop.

    The alignment is (clips, tokens, pairs). Each token's logits are laid out in time from the token's centre, and
    blurred by a Gaussian. Only the crop is computed.
    """
    durations = logits.sigmoid().sum(2) * lengths.real
    centres = durations.cumsum(1) - durations / 2
    slack = durations.detach().sum(1).round() - pairs
    times = (position * slack.clamp(min=0)).floor()[:, None] + torch.arange(pairs, device=logits.device)
    lag = times[:, None] - torch.arange(logits.shape[2], device=logits.device)[:, None]  # (clips, longest, pairs)
    # Without the clamp, the Gaussian's tails would be subnormal numbers, which are very slow on a CPU.
    distance = ((centres[..., None, None] - 1 - lag[:, None]) / sigma).clamp(-8, 8)
    scores = torch.einsum("ctk,ctkp->ctp", logits, (-0.5 * distance.square()).exp() * (lag >= 0)[:, None])
    return scores.masked_fill(~lengths.real[..., None], -torch.inf).softmax(1), slack > 0


def _per_clip(**totals: Tensor) -> Sums:
    return {name: Loss(total, per="clips") for name, total in totals.items()}


def _scores(parts: Modules, audio: Tensor) -> Tensor:
    """Score (clips, samples) waveforms with the SLM discriminator, which gives one score for each of its frames."""
    return parts.slm(parts.slm_resampler(audio)).scores[0].flatten(1)


def _least_squares(real: Tensor, generated: Tensor) -> Tensor:
    return (1 - real).square().mean(1) + generated.square().mean(1)


class MelDistance(nn.Module):
    """Compute the L1 distance between log-mels relative to the recording's L1 norm, averaged over resolutions."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.transforms = nn.ModuleList(
            NormalisedLogMel(settings.mel.sample_rate, *resolution, _LOSS_BANDS)
            for resolution in settings.discriminators.resolutions
        )

    def forward(self, generated: Tensor, recorded: Tensor) -> Tensor:
        """Return the mel loss between two (clips, samples) waveforms, summed over the clips."""
        pairs = ((transform(generated), transform(recorded)) for transform in self.transforms)
        errors = [(mel - target).abs().sum((1, 2)) / target.abs().sum((1, 2)) for mel, target in pairs]
        return torch.stack(errors).mean(0).sum()
