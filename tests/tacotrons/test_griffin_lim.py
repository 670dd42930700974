"""Compare dstts's Griffin-Lim with torchaudio's."""

import pytest
import torch
import torch.nn.functional as F
from torchaudio.functional import griffinlim

from dstts.audio.griffin_lim import griffin_lim


@pytest.mark.parametrize(("fft", "width", "hop"), [(64, 64, 16), (128, 70, 25), (63, 50, 20)])
def test_griffin_lim_gives_the_audio_of_torchaudio(fft, width, hop):
    torch.manual_seed(0)
    magnitudes = torch.rand(fft // 2 + 1, 12)
    window = torch.hann_window(width)
    generator = torch.Generator().manual_seed(1)
    torch.manual_seed(1)
    expected = griffinlim(magnitudes, window, fft, hop, width, 1, 5, 0.99, None, True)
    padded = F.pad(window, ((fft - width) // 2, (fft - width + 1) // 2))
    torch.testing.assert_close(griffin_lim(magnitudes.T, padded, hop, 5, generator), expected)
