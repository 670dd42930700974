"""Compare XTTS's training speed at full size with Coqui's, and on 2 ranks with that on one.

The runs are those of benchmarks/speed.py, which lists what they need.
"""

import sys
from collections.abc import Callable
from functools import partial

from benchmarks import speed
from benchmarks.comparisons import Row, Setup

STEPS = 1
UNIT = "audio s/s"


def compare(setup: Setup) -> list[Row]:
    path = speed.write_config(setup.folder, setup.dataset, speed.LAYERS, STEPS, speed.SECONDS, speed.MICRO_SECONDS)
    speeds = setup.alternate(
        {
            "Coqui": partial(report, speed.measure_coqui, path, STEPS),
            "1 rank": partial(report, speed.measure_dstts, path, 1, []),
            "2 ranks": partial(report, speed.measure_dstts, path, 2, []),
        }
    )
    return [
        Row("Train XTTS on 1 rank", UNIT, speeds["1 rank"], "Coqui", speeds["Coqui"]),
        Row("Train XTTS on 2 ranks, ZeRO-2", UNIT, speeds["2 ranks"], "dstts on 1 rank", speeds["1 rank"]),
    ]


def report(measure: Callable[..., tuple[float, str]], *arguments: object) -> float:
    """Return the speed of one run, and print the figures that explain it."""
    figure, details = measure(*arguments)
    print(details, file=sys.stderr, flush=True)
    return figure
