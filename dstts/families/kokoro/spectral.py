"""How far generated speech is from a recording, by measures that do not reward blurring.

The alignment is a few frames off here and there, and the pitch a few per cent. Frame by frame, a model then does best
by smearing its formants and harmonics, and sounds dull. So only a coarse envelope is compared that way, and the rest
through statistics over time.
"""

import torch
from torch import Tensor, nn
from torchaudio.functional import create_dct, melscale_fbanks

from dstts.speech.spectra import PowerSpectrogram, clip_means, magnitude

LONGEST_FFT = 2048

# (FFT, hop, window, bands)
_ENVELOPE = (1024, 150, 1024, 24)
_VIEWS = ((LONGEST_FFT, 240, 1200, 128), (1024, 120, 600, 80), (512, 60, 240, 40))
_FLOOR = 3e-3  # of the magnitudes, so that the hiss in a recording's pauses is not worth learning
_CEPSTRA, _SLOPE_FRAMES = 24, 4


class _MelMagnitudes(nn.Module):
    filters: Tensor

    def __init__(self, rate: int, fft: int, hop: int, window: int, bands: int, floor: float = _FLOOR) -> None:
        super().__init__()
        self.power, self.floor = PowerSpectrogram(fft, hop, window), floor
        filters = melscale_fbanks(fft // 2 + 1, 0.0, rate / 2, bands, rate) * 600 / window  # one level for any window
        self.register_buffer("filters", filters.T.contiguous(), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        return magnitude(self.filters @ self.power(audio), self.floor)


class SpectralDistances(nn.Module):
    to_cepstra: Tensor

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.envelope = _MelMagnitudes(rate, *_ENVELOPE, floor=2 * _FLOOR)
        self.views = nn.ModuleList(_MelMagnitudes(rate, *view) for view in _VIEWS)
        self.register_buffer("to_cepstra", create_dct(_CEPSTRA, _VIEWS[1][3], "ortho").T.contiguous(), persistent=False)

    def forward(self, generated: Tensor, recorded: Tensor) -> dict[str, Tensor]:
        """Both are (clips, samples). Each distance is a mean within a clip, summed over the clips."""
        ours, theirs = self._measures(generated), self._measures(recorded)
        return {name: clip_means((ours[name] - theirs[name]).abs()) for name in ours}

    def _measures(self, audio: Tensor) -> dict[str, Tensor]:
        envelope, mels = self.envelope(audio), [view(audio) for view in self.views]
        cepstra = self.to_cepstra @ mels[1].log()
        slopes = cepstra[..., _SLOPE_FRAMES:] - cepstra[..., :-_SLOPE_FRAMES]
        return {
            "mel": envelope.log(),
            "peaks": envelope.sqrt(),
            # The long-term spectrum is the colour of a voice, and blurring lowers the variance.
            "spectrum": torch.cat([mel.norm(dim=2) for mel in mels], dim=1).log(),
            "variance": (torch.cat([cepstra.var(2), slopes.var(2)], dim=1) + 1e-3).log(),
        }
