"""Find and trim the silence around generated speech."""

import torch
import torch.nn.functional as F
from torch import Tensor

_FRAME_SECONDS = 0.01
_DEPTH_DB = 45  # Frames this far below the loudest one are silent. A weak "f" or "th" lies about 38 dB below.
_FADE_SECONDS = 0.005


class Audible:
    """Mark which 10 ms frames of an utterance are loud enough to hear, relative to its loudest frame."""

    def __init__(self, audio: Tensor, rate: int) -> None:
        self._frame = round(_FRAME_SECONDS * rate)
        frames = F.pad(audio, (0, -len(audio) % self._frame)).view(-1, self._frame)
        power = frames.var(1, correction=0)  # A constant offset is not heard.
        self._is_audible = (power >= power.max() * 10 ** (-_DEPTH_DB / 10)).numpy()

    def within(self, start: int, end: int) -> tuple[int, int]:
        """Narrow a range of samples to its audible part, or return the range unchanged if all of it is silent."""
        first = start // self._frame
        audible = self._is_audible[first : -(-end // self._frame)].nonzero()[0] + first
        if not len(audible):
            return start, end
        return max(start, int(audible[0]) * self._frame), min(end, (int(audible[-1]) + 1) * self._frame)


def cut(audio: Tensor, start: int, end: int, rate: int) -> Tensor:
    """Return the samples from `start` to `end`, faded wherever audio was cut off, so that nothing clicks."""
    piece = audio[start:end].clone()
    fade = torch.linspace(0, 1, min(round(_FADE_SECONDS * rate), len(piece)))
    if start > 0:
        piece[: len(fade)] *= fade
    if end < len(audio):
        piece[len(piece) - len(fade) :] *= fade.flip(0)
    return piece
