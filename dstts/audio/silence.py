"""Where the sound in an utterance begins and ends."""

import torch
import torch.nn.functional as F
from torch import Tensor

_FRAME_SECONDS = 0.01
_DEPTH_DB = 45  # below the loudest frame. A weak "f" or "th" lies about 38 dB below it.
_FADE_SECONDS = 0.005


class Audible:
    """The frames of an utterance that a listener hears."""

    def __init__(self, audio: Tensor, rate: int) -> None:
        self._frame = round(_FRAME_SECONDS * rate)
        frames = F.pad(audio, (0, -len(audio) % self._frame)).view(-1, self._frame)
        power = frames.var(1, correction=0)  # A constant offset is not heard.
        self._heard = (power >= power.max() * 10 ** (-_DEPTH_DB / 10)).numpy()

    def within(self, start: int, end: int) -> tuple[int, int]:
        """Narrow a span of samples to its audible part. A span without one stays as it is."""
        first = start // self._frame
        heard = self._heard[first : -(-end // self._frame)].nonzero()[0] + first
        if not len(heard):
            return start, end
        return max(start, int(heard[0]) * self._frame), min(end, (int(heard[-1]) + 1) * self._frame)


def cut(audio: Tensor, start: int, end: int, rate: int) -> Tensor:
    """Return the samples from `start` to `end`, faded wherever audio was cut off, so that nothing clicks."""
    kept = audio[start:end].clone()
    fade = torch.linspace(0, 1, min(round(_FADE_SECONDS * rate), len(kept)))
    if start > 0:
        kept[: len(fade)] *= fade
    if end < len(audio):
        kept[len(kept) - len(fade) :] *= fade.flip(0)
    return kept
