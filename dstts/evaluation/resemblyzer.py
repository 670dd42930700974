"""Resemblyzer's speaker encoder: a GE2E model (Wan et al., 2018) by Resemble AI, under Apache-2.0.

Only its weights are used. The package itself would need a C compiler, and no longer imports under today's setuptools.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.audio.spectra import MelSpectrogram
from dstts.storage.packages import Release
from dstts.storage.pickles import read_pickle

RATE = 16_000

_RELEASE = Release(
    "resemblyzer",
    "0.1.4",
    "https://files.pythonhosted.org/packages/d9/b5/d897d5de5b2123a1ad5d32e8e007d83f76582f5c32c60992577263bd7c7e/"
    "Resemblyzer-0.1.4-py3-none-any.whl",
    "8f12eb2f1a9982d32e8db7856de754709b59c93a77bcf0ff536584b619a9dd1f",
)
_HOP = 160
_BANDS = 40
_WIDTH = 256
# frames that the encoder hears at once, and between two such windows
_WINDOW = 160
_STRIDE = 77
_QUIETEST = 10 ** (-30 / 20)  # RMS. Less is raised to this.
# A block this far below the RMS is a pause.
_BLOCK = 480
_KEPT_AROUND_SPEECH = 3
_PAUSE = 10 ** (-30 / 20)


class Resemblyzer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_BANDS, _WIDTH, 3, batch_first=True)
        self.linear = nn.Linear(_WIDTH, _WIDTH)
        stored = read_pickle(_weights())["model_state"]
        self.load_state_dict({name: stored[name] for name in self.state_dict()})
        self.mel = MelSpectrogram(RATE, 400, _HOP, 400, _BANDS, padding="constant", scale="slaney", equal_area=True)

    @torch.no_grad()
    def forward(self, audio: Tensor) -> Tensor:
        """From 16 kHz audio to a vector of length 1, on the CPU."""
        audio = _without_pauses(audio * (_QUIETEST / audio.square().mean().sqrt().clamp(min=1e-8)).clamp(min=1))
        # A last window counts if three quarters of it are there.
        audio = F.pad(audio, (0, max(_WINDOW * _HOP // 4, _WINDOW * _HOP - len(audio))))
        windows = self.mel(audio.to(self.linear.weight.device)).unfold(1, _WINDOW, _STRIDE).permute(1, 2, 0)
        return F.normalize(self.embed_windows(windows).mean(0), dim=0).cpu()

    def embed_windows(self, windows: Tensor) -> Tensor:
        """Return a unit vector for each mel spectrogram of (windows, frames, bands)."""
        return F.normalize(self.linear(self.lstm(windows)[0][:, -1]).relu(), dim=1)


def _without_pauses(audio: Tensor) -> Tensor:
    """The encoder was trained without long silences. These are told by their level."""
    blocks = F.pad(audio, (0, -len(audio) % _BLOCK)).view(-1, _BLOCK)
    heard = blocks.square().mean(1) >= audio.square().mean() * _PAUSE**2
    near = F.max_pool1d(heard[None].float(), 2 * _KEPT_AROUND_SPEECH + 1, 1, _KEPT_AROUND_SPEECH)[0]
    return blocks[near > 0].flatten()


def _weights() -> Path:
    return _RELEASE.file("resemblyzer/pretrained.pt", "Resemblyzer's weights")
