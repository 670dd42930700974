"""Compute the spectral losses between generated and recorded audio that Kokoro is trained on."""

import torch
from torch import Tensor, nn
from torchaudio.functional import create_dct

from dstts.api.audio import soft_magnitude, sum_clip_means
from dstts.api.nn import MelSpectrogram
from dstts.families.kokoro.config import MAX_FFT

# Each entry is the FFT size, hop, window and number of bands of one mel spectrogram.
_VIEWS = ((MAX_FFT, 240, 1200, 128), (1024, 120, 600, 80), (512, 60, 240, 40))
_FLOOR = 3e-3  # This floor on the magnitudes keeps the model from learning the hiss in a recording's pauses.
_CEPSTRA = 24
_SLOPE_FRAMES = 4


class _MelMagnitudes(MelSpectrogram):
    def forward(self, audio: Tensor) -> Tensor:
        # The scaling gives every window length the same level.
        return soft_magnitude(super().forward(audio) * (600 / len(self.power.window)), _FLOOR)


class SpectralDistances(nn.Module):
    """Measure how far generated speech is from a recording, on mel spectrograms at three resolutions.

    With a frame-by-frame loss alone, a model blurs what it cannot predict, and sounds too quiet and dull. So two
    statistics over time are compared as well: the long-term spectrum and the variance.
    """

    to_cepstra: Tensor

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.views = nn.ModuleList(_MelMagnitudes(rate, *view) for view in _VIEWS)
        self.register_buffer("to_cepstra", create_dct(_CEPSTRA, _VIEWS[1][3], "ortho").T.contiguous(), persistent=False)

    def forward(self, generated: Tensor, recorded: Tensor) -> dict[str, Tensor]:
        """Return the L1 spectral losses between generated and recorded audio, by name.

        Each is averaged within a clip and summed over the clips.
        """
        fake = self._measures(generated)
        real = self._measures(recorded)
        errors = {name: [a - b for a, b in zip(fake[name], real[name], strict=True)] for name in fake}
        return {
            name: torch.stack([sum_clip_means(each.abs()) for each in views]).mean() for name, views in errors.items()
        }

    def _measures(self, audio: Tensor) -> dict[str, list[Tensor]]:
        mels = [view(audio) for view in self.views]
        cepstra = self.to_cepstra @ mels[1].log()
        slopes = cepstra[..., _SLOPE_FRAMES:] - cepstra[..., :-_SLOPE_FRAMES]
        return {
            "mel": [mel.log() for mel in mels],
            "peaks": [mel.sqrt() for mel in mels],
            # The long-term spectrum is a voice's timbre, and blurring lowers the variance.
            "spectrum": [mel.norm(dim=2).log() for mel in mels],
            "variance": [(each.var(2) + 1e-3).log() for each in (cepstra, slopes)],
        }
