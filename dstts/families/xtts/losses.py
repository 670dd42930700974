"""Compute the training losses of XTTS's phases."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api import Loss, Modules, Statistic, Terms
from dstts.api.audio import crop_and_pad, low_pass, sum_clip_means
from dstts.api.nn import AdversarialLosses
from dstts.families.xtts.batches import CodecBatch, Crops, SpeechBatch
from dstts.families.xtts.config import Settings
from dstts.families.xtts.networks.guidance import AlignedPath
from dstts.families.xtts.networks.vocoder import to_vocoder_rate


def codec_losses(parts: Modules, batch: CodecBatch) -> Terms:
    """Return the codec's reconstruction and commitment losses, and the statistics that update its codebook."""
    mels = parts.codec_mel(batch.audio)
    mels = mels.narrow(2, 0, mels.shape[2] - 1)
    result = parts.codec(mels)
    vectors = result.vectors.detach().flatten(0, 1)
    chosen = F.one_hot(result.codes.flatten(), len(batch.candidate_indices)).float()  # (vectors, codes)
    candidates = vectors.index_select(0, batch.candidate_indices)
    jitter = batch.candidate_jitter * candidates.square().mean(dim=1, keepdim=True).sqrt()
    return {
        "codec": Loss(sum_clip_means((result.mels - mels).square()), per="clips"),
        "commitment": Loss(sum_clip_means((result.vectors - result.quantised).square()), per="clips"),
        "uses": Statistic(chosen.sum(dim=0)),
        "sums": Statistic(chosen.T @ vectors),
        "candidates": Statistic((candidates + jitter) * batch.candidate_here),
    }


def advance_codebook(decay: float, modules: Mapping[str, Any], totals: Mapping[str, Tensor]) -> None:
    modules["codec"].codebook.advance(totals["uses"], totals["sums"], totals["candidates"], decay)


def advance_guide(modules: Mapping[str, Any], totals: Mapping[str, Tensor]) -> None:
    modules["guide"].advance(totals["straying"])


def crop_latents(latents: Tensor, lengths: tuple[int, ...], crops: Crops, settings: Settings) -> Tensor:
    """Upsample the GPT's packed latents to the vocoder's frame rate, and cut out each clip's training crop.

    The result has shape (clips, width, frames), and lines up with `crops.audio`.
    """
    stretched = (to_vocoder_rate(clip, settings) for clip in latents.split(lengths))
    return torch.stack(
        [crop_and_pad(clip, start, crops.frames) for clip, start in zip(stretched, crops.starts, strict=True)]
    )


@dataclass(frozen=True)
class Objective:
    """Compute the losses of XTTS's GPT, aligner and vocoder, with switches for the terms that a phase uses."""

    settings: Settings
    coupled: bool  # If true, the waveform losses backpropagate into the GPT, and include the adversarial ones.
    guided: bool
    slm_features: bool
    slm_gan: bool
    gan: AdversarialLosses

    def generator(self, parts: Modules, batch: SpeechBatch) -> Terms:
        losses: dict[str, Loss | Statistic] = {}
        path = None
        crops = batch.crops
        if batch.aligner_audio:
            aligner_batch = batch.aligner_audio.to_batch(parts.codec_mel)
            scores = parts.aligner(aligner_batch)
            losses["alignment"] = Loss(aligner_batch.forward_sum_loss(scores), per="frames")
            if self.guided:
                alignment = aligner_batch.soft_alignment(scores)
                path = AlignedPath.of(
                    batch.sequences,
                    aligner_batch,
                    alignment,
                    self.settings.frames_per_code,
                    self.settings.guidance.tolerance,
                )
        predicted = parts.gpt(parts.reference_mel(batch.references), batch.sequences, batch.fold, path, batch.dropout)
        losses = {"codes": Loss(predicted.code_nll, "codes"), "text": Loss(predicted.text_nll, "tokens"), **losses}
        if path:
            losses["guidance"] = Loss(parts.guide(predicted.off_path), per="frames")
            losses["straying"] = Statistic(predicted.off_path)
        if crops:
            latents = predicted.latents if self.coupled else predicted.latents.detach()
            frames = crop_latents(latents, batch.sequences.codes.lengths, crops, self.settings)
            speakers = parts.speaker_encoder(crops.speaker_audio) if crops.speakers is None else crops.speakers
            audio = parts.vocoder(frames, speakers)  # (clips, samples)
            generated = low_pass(audio * crops.real, crops.band)
            recorded = low_pass(crops.audio, crops.band)
            distances = parts.spectral_distance(generated, recorded)._asdict()
            losses |= {name: Loss(total, per="clips") for name, total in distances.items()}
            # The SLM needs a long crop. The waveform discriminators judge fine detail, and would only be slower for it.
            samples = self.settings.crop_frames(self.settings.training.crop_seconds) * self.settings.vocoder.hop
            if self.coupled:
                losses |= self.gan.waveform_terms(parts, batch, generated[:, :samples], recorded[:, :samples])
            else:
                self.gan.save_waveforms(batch, generated[:, :samples], recorded[:, :samples])
            if self.slm_features:
                losses |= self.gan.slm_terms(parts, batch, generated, recorded, adversarial=self.slm_gan)
        return losses
