"""Choose how many clips `dstts tune` holds out for validation."""

import math
from collections.abc import Sequence

from dstts.config.data import Data
from dstts.data.dataset import share_holding_out

_ENOUGH_CLIPS = 16
_MAX_FRACTION = 0.3


def held_out_fraction(clips: Sequence[str]) -> float:
    """Return the validation fraction that holds out one clip in eight, up to 16 clips.

    The config's default fraction is the minimum. Alone, it would often hold out a single clip of a small dataset.
    """
    count = min(_ENOUGH_CLIPS, math.ceil(len(clips) / 8))
    fraction = math.ceil(1000 * share_holding_out(count, clips)) / 1000
    return min(_MAX_FRACTION, max(fraction, Data.model_fields["held_out"].default))
