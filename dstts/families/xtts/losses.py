"""The losses of XTTS's phases."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.spec import Loss, Modules, Statistic, Terms
from dstts.audio.files import window
from dstts.audio.spectra import clip_means, keep_band
from dstts.families.xtts.batches import CodecBatch, Crops, SpeechBatch
from dstts.families.xtts.config import Settings
from dstts.families.xtts.networks.codec import Codec
from dstts.families.xtts.networks.guidance import AlignedPath, Guide
from dstts.families.xtts.networks.vocoder import to_vocoder_rate
from dstts.nn.adversarial import discriminator_loss, feature_distance, generator_loss
from dstts.nn.aligner import forward_sum, occupancy


def codec_losses(parts: Modules, batch: CodecBatch) -> Terms:
    mels = parts.codec_mel(batch.audio)
    mels = mels.narrow(2, 0, mels.shape[2] - 1)
    result = parts.codec(mels)
    vectors = result.vectors.detach().flatten(0, 1)
    chosen = F.one_hot(result.codes.flatten(), len(batch.candidate_places)).float()  # (vectors, codes)
    candidates = vectors.index_select(0, batch.candidate_places)
    jitter = batch.candidate_jitter * candidates.square().mean(dim=1, keepdim=True).sqrt()
    return {
        "codec": Loss(clip_means((result.mels - mels).square()), per="clips"),
        "commitment": Loss(clip_means((result.vectors - result.quantised).square()), per="clips"),
        "uses": Statistic(chosen.sum(dim=0)),
        "sums": Statistic(chosen.T @ vectors),
        "candidates": Statistic((candidates + jitter) * batch.candidate_here),
    }


def advance_codebook(decay: float, modules: Mapping[str, nn.Module], totals: Mapping[str, Tensor]) -> None:
    codec = modules["codec"]
    assert isinstance(codec, Codec)
    codec.codebook.advance(totals["uses"], totals["sums"], totals["candidates"], decay)


def advance_guide(modules: Mapping[str, nn.Module], totals: Mapping[str, Tensor]) -> None:
    guide = modules["guide"]
    assert isinstance(guide, Guide)
    guide.advance(totals["straying"])


def crop_latents(latents: Tensor, lengths: tuple[int, ...], crops: Crops, settings: Settings) -> Tensor:
    """The packed latents of all clips -> (clips, width, frames), lined up with `crops.audio`."""
    stretched = (to_vocoder_rate(clip, settings) for clip in latents.split(lengths))
    return torch.stack([window(clip, start, crops.frames) for clip, start in zip(stretched, crops.starts, strict=True)])


@dataclass(frozen=True)
class Objective:
    """The pretrain, joint and slm_adversarial phases differ only in these switches."""

    settings: Settings
    coupled: bool  # The waveform losses reach the GPT, and the discriminators add theirs.
    guided: bool
    slm_features: bool
    slm_gan: bool
    slm_backbone_trains: bool

    def generator(self, parts: Modules, batch: SpeechBatch) -> Terms:
        losses: dict[str, Loss | Statistic] = {}
        path = None
        crops = batch.crops
        if batch.utterances:
            utterances = batch.utterances.heard(parts.codec_mel)
            scores = parts.aligner(utterances)
            losses["alignment"] = Loss(forward_sum(scores, utterances), per="frames")
            if self.guided:
                per_code = self.settings.frames_per_code
                tolerance = self.settings.guidance.tolerance
                path = AlignedPath.of(batch.rows, utterances, occupancy(scores, utterances), per_code, tolerance)
        predicted = parts.gpt(parts.reference_mel(batch.references), batch.rows, batch.folding, path, batch.dropout)
        losses = {"codes": Loss(predicted.code_nll, "codes"), "text": Loss(predicted.text_nll, "tokens"), **losses}
        if path:
            losses["guidance"] = Loss(parts.guide(predicted.straying), per="frames")
            losses["straying"] = Statistic(predicted.straying)
        if crops:
            latents = predicted.latents if self.coupled else predicted.latents.detach()
            frames = crop_latents(latents, batch.rows.codes.lengths, crops, self.settings)
            speakers = parts.speaker_encoder(crops.speaker_audio) if crops.speakers is None else crops.speakers
            audio = parts.vocoder(frames, speakers)  # (clips, samples)
            generated = keep_band(audio * crops.real, crops.band)
            recorded = keep_band(crops.audio, crops.band)
            totals = parts.spectral_distance(generated, recorded)._asdict()
            totals |= self._against_discriminators(parts, batch, generated, recorded)
            if self.slm_features or self.slm_gan:
                totals |= self._against_slm(parts, batch, generated, recorded)
            losses |= {name: Loss(total, per="clips") for name, total in totals.items()}
        return losses

    def _against_discriminators(
        self, parts: Modules, batch: SpeechBatch, generated: Tensor, recorded: Tensor
    ) -> dict[str, Tensor]:
        # The SLM needs a long crop. These judge fine detail, and would only be slower for it.
        samples = self.settings.crop_frames(self.settings.training.crop_seconds) * self.settings.vocoder.hop
        generated = generated[:, :samples]
        recorded = recorded[:, :samples]
        batch.for_discriminators["audio"] = torch.cat([recorded, generated.detach()])
        if not self.coupled:
            return {}
        ours = parts.discriminators(generated)
        theirs = parts.discriminators(recorded)
        return {"adversarial": generator_loss(ours), "features": feature_distance(ours, theirs)}

    def _against_slm(
        self, parts: Modules, batch: SpeechBatch, generated: Tensor, recorded: Tensor
    ) -> dict[str, Tensor]:
        generated = parts.slm_resampler(generated)
        recorded = parts.slm_resampler(recorded)
        ours = parts.slm(generated)
        theirs = parts.slm(recorded)
        totals = {"slm_features": feature_distance(ours, theirs)}
        if self.slm_gan:
            totals["slm_adversarial"] = generator_loss(ours)
            # A frozen backbone would only compute the same features again.
            pair = (recorded, generated) if self.slm_backbone_trains else (theirs.features[0], ours.features[0])
            batch.for_discriminators["slm"] = torch.cat(pair).detach()
        return totals

    def discriminators(self, parts: Modules, batch: SpeechBatch) -> Terms:
        return {
            "discriminator": Loss(
                discriminator_loss(parts.discriminators(batch.for_discriminators["audio"])), per="clips"
            )
        }

    def slm(self, parts: Modules, batch: SpeechBatch) -> Terms:
        both = batch.for_discriminators["slm"]
        judged = parts.slm(audio=both) if self.slm_backbone_trains else parts.slm(features=both)
        return {"slm_discriminator": Loss(discriminator_loss(judged), per="clips")}
