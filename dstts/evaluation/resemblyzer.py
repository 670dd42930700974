"""Implement Resemblyzer's speaker encoder, a GE2E model (Wan et al., 2018) by Resemble AI, under Apache-2.0.

Only its weights are used. The package itself would need a C compiler, and no longer imports under today's setuptools.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.audio.spectra import MelSpectrogram
from dstts.storage.packages import PackageRelease
from dstts.storage.pickles import read_pickle

RATE = 16_000

_RELEASE = PackageRelease(
    "resemblyzer",
    "0.1.4",
    "https://files.pythonhosted.org/packages/d9/b5/d897d5de5b2123a1ad5d32e8e007d83f76582f5c32c60992577263bd7c7e/"
    "Resemblyzer-0.1.4-py3-none-any.whl",
    "8f12eb2f1a9982d32e8db7856de754709b59c93a77bcf0ff536584b619a9dd1f",
)
_HOP = 160
_BANDS = 40
_WIDTH = 256
# The encoder reads overlapping windows of this many frames, with this stride.
_WINDOW = 160
_STRIDE = 77
_MIN_RMS = 10 ** (-30 / 20)  # Quieter audio is amplified to this level.
_BLOCK = 480  # samples
_KEPT_AROUND_SPEECH = 3  # blocks
_PAUSE = 10 ** (-30 / 20)  # A block that is this far below the RMS of the whole clip is a pause.


class Resemblyzer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_BANDS, _WIDTH, 3, batch_first=True)
        self.linear = nn.Linear(_WIDTH, _WIDTH)
        stored = read_pickle(_RELEASE.file("resemblyzer/pretrained.pt", "Resemblyzer's weights"))["model_state"]
        self.load_state_dict({name: stored[name] for name in self.state_dict()})
        self.mel = MelSpectrogram(RATE, 400, _HOP, 400, _BANDS, padding="constant", scale="slaney", equal_area=True)

    @torch.no_grad()
    def forward(self, audio: Tensor) -> Tensor:
        """Compute the unit-length speaker embedding of 16 kHz audio, and return it on the CPU."""
        audio = _without_pauses(audio * (_MIN_RMS / audio.square().mean().sqrt().clamp(min=1e-8)).clamp(min=1))
        # Pad the end, so that a last window is used if audio fills three quarters of it.
        audio = F.pad(audio, (0, max(_WINDOW * _HOP // 4, _WINDOW * _HOP - len(audio))))
        windows = self.mel(audio.to(self.linear.weight.device)).unfold(1, _WINDOW, _STRIDE).permute(1, 2, 0)
        return F.normalize(self.embed_windows(windows).mean(0), dim=0).cpu()

    def embed_windows(self, windows: Tensor) -> Tensor:
        """Compute a unit-length speaker embedding for each window of a (windows, frames, bands) mel spectrogram."""
        return F.normalize(self.linear(self.lstm(windows)[0][:, -1]).relu(), dim=1)


def _without_pauses(audio: Tensor) -> Tensor:
    """Remove long silences, detected by their level, because the speaker encoder was trained without them."""
    blocks = F.pad(audio, (0, -len(audio) % _BLOCK)).view(-1, _BLOCK)
    is_speech = blocks.square().mean(1) >= audio.square().mean() * _PAUSE**2
    near = F.max_pool1d(is_speech[None].float(), 2 * _KEPT_AROUND_SPEECH + 1, 1, _KEPT_AROUND_SPEECH)[0]
    return blocks[near > 0].flatten()
