"""Run the two models that screening uses: Silero's voice activity detector and Resemblyzer's speaker encoder."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dstts.audio.files import resample
from dstts.errors import UserError
from dstts.evaluation.resemblyzer import RATE, Resemblyzer
from dstts.tools.screening.profile import HOP_SECONDS, WINDOW_SECONDS, Profile
from dstts.tools.segment.cuts import SPEECH_BEGINS
from dstts.tools.segment.recording import Detector, Recording, in_16_bits

_FRAMES_PER_SECOND = 100
_WINDOW = round(WINDOW_SECONDS * _FRAMES_PER_SECOND)
_HOP = round(HOP_SECONDS * _FRAMES_PER_SECOND)
_LEVEL = 0.02  # the mean mel power of speech at -26 dB of full scale
_PITCH_RATIOS = (0.82, 1.2, 1.45)
_VARIANT_WINDOWS = 2
_HALL_FRAMES = 60  # the reverberation time of the simulated hall
_LATE_REVERB = 0.15  # This fraction of the power from 40 to 80 ms earlier is subtracted.
_AROUND_SPEECH = 6  # frames


class WindowEncoder(Resemblyzer):
    """Compute speaker embeddings for short windows of a clip, with Resemblyzer's network.

    That network mistakes another room or another pitch for another person. So noise and reverberation are subtracted
    first, and the clip is also embedded as it would sound at other pitches and in a hall.
    """

    @torch.no_grad()
    def embed(self, audio: Tensor) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return a speaker embedding for each window of 16 kHz audio, and how pitch shifts and reverb move them."""
        power = self.mel.power(audio)
        speech = _speech_frames(self.mel.filters @ power)
        windows = self._windows(power, speech)
        count = min(len(windows), _VARIANT_WINDOWS)
        chosen = ((np.arange(count) + 0.5) * len(windows) / count).astype(np.int64)  # evenly spaced
        variants = [*(_shift_pitch(power, ratio) for ratio in _PITCH_RATIOS), _add_reverb(power)]
        batch = torch.cat([windows, *(self._windows(variant, speech)[chosen] for variant in variants)])
        batch = batch * _LEVEL / batch.mean(dim=(1, 2), keepdim=True).clamp(min=1e-20)
        vectors = self.embed_windows(batch)
        plain = vectors[: len(windows)]
        shifts = vectors[len(windows) :].view(len(variants), len(chosen), -1) - plain[chosen]
        return plain.numpy(), shifts.mean(dim=1).numpy()

    def _windows(self, power: Tensor, speech: Tensor) -> Tensor:
        """Return overlapping windows (windows, frames, bands) of the denoised mel spectrogram without its pauses."""
        mel = self.mel.filters @ power
        late = F.avg_pool1d(F.pad(mel, (8, 0)), 5, 1)[:, : mel.shape[1]]
        mel = torch.maximum(mel - 1.5 * _noise_floor(mel) - _LATE_REVERB * late, 0.02 * mel)[:, speech]
        windows = mel.unfold(1, min(_WINDOW, mel.shape[1]), 1).permute(1, 2, 0)
        return windows[np.linspace(0, len(windows) - 1, 1 + round(len(windows) / _HOP)).astype(int)]


def _noise_floor(mel: Tensor) -> Tensor:
    return 1.6 * F.avg_pool1d(mel, min(8, mel.shape[1]), 1).quantile(0.03, dim=1, keepdim=True)


def _speech_frames(mel: Tensor) -> Tensor:
    floor = _noise_floor(mel)
    level = (mel - floor).clamp(min=0).sum(dim=0)
    threshold = torch.maximum(level.mean() / 300, floor.sum()).clamp(max=level.max())
    return F.max_pool1d((level >= threshold).float()[None], 2 * _AROUND_SPEECH + 1, 1, _AROUND_SPEECH)[0] > 0


def _shift_pitch(power: Tensor, ratio: float) -> Tensor:
    """Shift the pitch of a (bins, frames) spectrogram by moving its harmonics and keeping its spectral envelope."""
    kernel = torch.hann_window(15, periodic=False)[None, None, 1:-1] / 7
    envelope = F.conv1d(F.pad(power.T[:, None].sqrt(), (6, 6), mode="reflect"), kernel)[:, 0].T.square() + 1e-12
    harmonics = power / envelope
    source = (torch.arange(len(power)) / ratio).clamp(max=len(power) - 1.001)
    lower = source.long()
    return envelope * torch.lerp(harmonics[lower], harmonics[lower + 1], source.frac()[:, None])


def _add_reverb(power: Tensor) -> Tensor:
    decay = torch.logspace(-6, 0, _HALL_FRAMES)
    tail = F.conv1d(F.pad(power[:, None], (_HALL_FRAMES - 1, 0)), (decay / decay.sum())[None, None])[:, 0]
    fading = torch.empty_like(tail).exponential_(generator=torch.Generator().manual_seed(0))
    return power + 0.7 * tail * fading


class Models:
    def __init__(self, report: Callable[[str], None]) -> None:
        """Load the voice activity detector and the speaker encoder, and pass `report` a warning if one is missing."""
        self._detector: Detector | None = None
        self._encoder: WindowEncoder | None = None
        try:
            self._detector = Detector()
        except UserError:
            report("sounds that are neither speech nor music were not looked for. Install dstts[segment] for that.")
        try:
            self._encoder = WindowEncoder()
        except UserError as error:
            report(f"other speakers were not looked for: {error}")

    def complete(self, profile: Profile, samples: NDArray[np.float32], rate: int) -> Profile:
        """Add the measurements that need a model to a clip's profile: its fraction of speech and speaker embeddings."""
        audio = resample(torch.from_numpy(samples), rate, RATE)
        audio = audio / audio.abs().max().clamp(min=1e-8)
        if self._detector:
            profile = replace(profile, speech=_speech_fraction(self._detector, audio.numpy()))
        if self._encoder and profile.may_be_speech:
            profile = profile.with_voice(*self._encoder.embed(audio))
        return profile


def _speech_fraction(detector: Detector, audio: NDArray[np.float32]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        recording = Recording(Path(folder, "samples"), RATE, len(audio), peak=1)
        in_16_bits(audio).tofile(recording.scratch)
        activity = detector(recording, lambda seconds: None)
    return float((activity.speech >= SPEECH_BEGINS).mean())
