"""The distances between two waveforms that Kokoro is trained on."""

import torch
from torch import Tensor, nn
from torchaudio.functional import create_dct

from dstts.audio.spectra import MelSpectrogram, clip_means, magnitude
from dstts.families.kokoro.config import LONGEST_FFT

# (FFT, hop, window, bands)
_VIEWS = ((LONGEST_FFT, 240, 1200, 128), (1024, 120, 600, 80), (512, 60, 240, 40))
_FLOOR = 3e-3  # of the magnitudes, so that the hiss in a recording's pauses is not worth learning
_CEPSTRA = 24
_SLOPE_FRAMES = 4


class _MelMagnitudes(MelSpectrogram):
    def forward(self, audio: Tensor) -> Tensor:
        return magnitude(super().forward(audio) * (600 / len(self.power.window)), _FLOOR)  # one level for any window


class SpectralDistances(nn.Module):
    """How far generated speech is from a recording.

    Compared frame by frame alone, a model blurs what it cannot know, and comes out too quiet and dull. So two
    statistics over time are compared as well.
    """

    to_cepstra: Tensor

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.views = nn.ModuleList(_MelMagnitudes(rate, *view) for view in _VIEWS)
        self.register_buffer("to_cepstra", create_dct(_CEPSTRA, _VIEWS[1][3], "ortho").T.contiguous(), persistent=False)

    def forward(self, generated: Tensor, recorded: Tensor) -> dict[str, Tensor]:
        """Both are (clips, samples). Each distance is a mean within a clip, summed over the clips."""
        ours = self._measures(generated)
        theirs = self._measures(recorded)
        errors = {name: [a - b for a, b in zip(ours[name], theirs[name], strict=True)] for name in ours}
        return {name: torch.stack([clip_means(each.abs()) for each in own]).mean() for name, own in errors.items()}

    def _measures(self, audio: Tensor) -> dict[str, list[Tensor]]:
        mels = [view(audio) for view in self.views]
        cepstra = self.to_cepstra @ mels[1].log()
        slopes = cepstra[..., _SLOPE_FRAMES:] - cepstra[..., :-_SLOPE_FRAMES]
        return {
            "mel": [mel.log() for mel in mels],
            "peaks": [mel.sqrt() for mel in mels],
            # The long-term spectrum is the colour of a voice, and blurring lowers the variance.
            "spectrum": [mel.norm(dim=2).log() for mel in mels],
            "variance": [(each.var(2) + 1e-3).log() for each in (cepstra, slopes)],
        }
