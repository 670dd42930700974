"""Sound from mels without a trained vocoder."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import griffinlim, lfilter

from dstts.audio.mels import Mel, filters

_LOUDEST = 10.0  # a level that no recording reaches. An untrained model's would overflow.


class GriffinLim:
    def __init__(self, mel: Mel, iterations: int, sharpening: float) -> None:
        """The magnitudes are raised to the power `sharpening`, which hides the hiss between the harmonics."""
        self.mel, self._iterations, self._sharpening = mel, iterations, sharpening
        self._to_bins = torch.linalg.pinv(filters(mel))

    def __call__(self, levels: Tensor, temperature: float | None, generator: torch.Generator) -> Tensor:
        """It runs on the CPU, and starts from the same phases every time."""
        mel, frames = self.mel, len(levels)
        plain = (levels.cpu().clamp(max=_LOUDEST).exp() @ self._to_bins).clamp(min=1e-10).T
        sharp = plain**self._sharpening
        sharp = F.pad(sharp * plain.norm() / sharp.norm().clamp(min=1e-20), (0, mel.fft // mel.hop + 1))
        window = torch.hann_window(mel.window)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            audio = griffinlim(sharp, window, mel.fft, mel.hop, mel.window, 1, self._iterations, 0.99, None, True)
        if mel.preemphasis:
            audio = lfilter(audio, torch.tensor([1, -mel.preemphasis]), torch.tensor([1.0, 0]), clamp=False)
        return audio[: frames * mel.hop] / audio.abs().max().clamp(min=1)
