"""Find and trim the silence around generated speech."""

import torch
import torch.nn.functional as F
from torch import Tensor

_FRAME_SECONDS = 0.01
_DEPTH_DB = 45  # Frames this far below the loudest one are silent. A weak "f" or "th" lies about 38 dB below.
FADE_SECONDS = 0.005
# A stream cannot wait for its loudest frame. It takes the loudest up to this long after the first one at this level.
_ONSET_SECONDS = 0.15
_ONSET_DBFS = -45


class Audible:
    """Mark which 10 ms frames of an utterance are loud enough to hear, relative to its loudest frame."""

    def __init__(self, audio: Tensor, rate: int) -> None:
        self._frame = round(_FRAME_SECONDS * rate)
        power = _frame_powers(audio, self._frame)
        self._is_audible = (power >= power.max() * 10 ** (-_DEPTH_DB / 10)).numpy()

    def within(self, start: int, end: int) -> tuple[int, int]:
        """Narrow a range of samples to its audible part, or return the range unchanged if all of it is silent."""
        first = start // self._frame
        audible = self._is_audible[first : -(-end // self._frame)].nonzero()[0] + first
        if not len(audible):
            return start, end
        return max(start, int(audible[0]) * self._frame), min(end, (int(audible[-1]) + 1) * self._frame)


def whole_frames(audio: Tensor, rate: int) -> Tensor:
    """Drop the last frame of unfinished audio if it is incomplete, since its level is not known yet."""
    return audio[: len(audio) - len(audio) % round(_FRAME_SECONDS * rate)]


def opening(audio: Tensor, rate: int) -> Tensor | None:
    """Return the audio until shortly after it first gets loud, or None if it does not get that far.

    This much is enough to find where the speech starts.
    """
    frame = round(_FRAME_SECONDS * rate)
    loud = (_frame_powers(audio, frame) >= 10 ** (_ONSET_DBFS / 10)).nonzero()
    if not len(loud):
        return None
    end = (int(loud[0]) + round(_ONSET_SECONDS / _FRAME_SECONDS)) * frame
    return audio[:end] if end <= len(audio) else None


def _frame_powers(audio: Tensor, frame: int) -> Tensor:
    frames = F.pad(audio, (0, -len(audio) % frame)).view(-1, frame)
    return frames.var(1, correction=0)  # A constant offset is not heard.


def cut(audio: Tensor, start: int, end: int, rate: int) -> Tensor:
    """Return the samples from `start` to `end`, faded wherever audio was cut off, so that nothing clicks."""
    piece = audio[start:end].clone()
    fade = torch.linspace(0, 1, min(round(FADE_SECONDS * rate), len(piece)))
    if start > 0:
        piece[: len(fade)] *= fade
    if end < len(audio):
        piece[len(piece) - len(fade) :] *= fade.flip(0)
    return piece
