"""Compute, store and load XTTS voices, which condition the GPT and the vocoder on a speaker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from dstts.api import Model, UserError
from dstts.api.audio import raise_peak, resample
from dstts.families.xtts.config import Settings
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks import speaker_encoder
from dstts.families.xtts.networks.gpt import Gpt

VOICES = "voices.safetensors"
LONGEST_REFERENCE = 30.0
SHORTEST_REFERENCE = 0.3
SHORTEST_CHUNK = 0.33


class Voice(NamedTuple):
    """Hold an XTTS voice: the conditioning latents for the GPT, and the speaker embedding for the vocoder."""

    latents: Tensor  # (latents, width)
    speaker: Tensor  # (width,)


@dataclass(frozen=True)
class Cloner:
    """Clone a voice from reference recordings, using XTTS's conditioning encoder and speaker encoder."""

    settings: Settings
    mels: Mels
    gpt: Gpt
    speaker_encoder: torch.nn.Module

    @torch.no_grad()
    def __call__(self, recordings: Sequence[Tensor]) -> Voice:
        """Compute a voice from recordings at the mel sample rate.

        The GPT's latents are averaged over chunks of the audio, and the speaker embedding over the recordings.
        """
        rate = self.settings.mel.sample_rate
        device = self.gpt.mel_head.weight.device
        longest = round(LONGEST_REFERENCE * rate)
        decoding = self.settings.decoding
        recordings = [raise_peak(recording, self.settings.training.lowest_peak) for recording in recordings]
        audio = torch.cat(list(recordings))[: round(decoding.reference_seconds * rate)]
        # Without a perceiver, chunks of unequal length give unequally many latents, which cannot be averaged.
        chunk = round(decoding.reference_chunk_seconds * rate) if self.settings.gpt.perceiver_layers else len(audio)
        first, *rest = audio.split(chunk)
        chunks = [first, *(piece for piece in rest if len(piece) >= SHORTEST_CHUNK * rate)]
        mels = [self.mels.for_reference(piece[None]) for piece in chunks]
        sounds = [resample(recording[None, :longest], rate, speaker_encoder.SAMPLE_RATE) for recording in recordings]
        return Voice(
            torch.cat([self.gpt.voice(mel.to(device)) for mel in mels]).mean(dim=0),
            torch.cat([self.speaker_encoder(sound.to(device)) for sound in sounds]).mean(dim=0),
        )


def serialise_voices(voices: Mapping[str, Voice]) -> bytes:
    return save(
        {f"{name}/{part}": tensor for name, voice in voices.items() for part, tensor in voice._asdict().items()}
    )


def exported_voices(model: Model) -> dict[str, Voice]:
    try:
        tensors = load(model.file(VOICES))
    except SafetensorError as error:
        raise UserError(f"cannot read {model.source / VOICES}: {error}. The file is damaged.") from error
    return {name: Voice(*(tensors[f"{name}/{part}"] for part in Voice._fields)) for name in model.config["voices"]}
