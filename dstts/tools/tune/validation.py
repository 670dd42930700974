"""How many of a tuned voice's clips are held out for validation."""

import math
from collections.abc import Sequence

from dstts.config.data import Data
from dstts.data.dataset import share_holding_out

_HELD_OUT_CLIPS = 16
_MOST_HELD_OUT = 0.3


def held_out_fraction(clips: Sequence[str]) -> float:
    """Hold out one clip in eight, up to enough for the scores. The default fraction would often be a single clip."""
    count = min(_HELD_OUT_CLIPS, math.ceil(len(clips) / 8))
    fraction = math.ceil(1000 * share_holding_out(count, clips)) / 1000
    return min(_MOST_HELD_OUT, max(fraction, Data.model_fields["held_out"].default))
