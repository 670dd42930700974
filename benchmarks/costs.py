"""Whether some costs grow faster than their jobs: each at a usual size, and at ten times that.

python benchmarks/costs.py XTTS_EXPORT
"""

import json
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import soundfile

import dstts
from dstts.data.listing import read_dataset
from dstts.evaluation.curves import History
from dstts.evaluation.report import write_report
from dstts.synthesis import LONGEST_TEXT

NOISE = np.random.default_rng(0).normal(0, 0.1, 48_000)
SENTENCE = "On June 5, 2021, Dr. Lee paid $18.40 for 12 red cups. "


def timed(work):
    started = time.perf_counter()
    work()
    return f"{time.perf_counter() - started:.2f} s"


def report(folder, lines):
    """At a checkpoint, 500 steps after the last."""

    def append(steps):
        with (folder / "metrics.jsonl").open("a") as file:
            for step in steps:
                values = {f"{kind}/{name}": 1 / step for kind in ("loss", "lr", "grad_norm") for name in "abcdef"}
                file.write(json.dumps({"step": step, "phase": "train", "step_seconds": 1} | values) + "\n")

    append(range(1, lines - 500))
    write_report(folder, history := History())
    append(range(lines - 500, lines))
    return timed(lambda: write_report(folder, history))


def moved_list(folder, rows):
    for row in range(rows):
        (folder / f"u{row}").mkdir()
        soundfile.write(folder / f"u{row}/audio.wav", NOISE[row % 999 :][:2000], 8000)
    (folder / "metadata.csv").write_text("".join(f"/gone/u{row}/audio.wav|Red.\n" for row in range(rows)))
    return timed(lambda: read_dataset(folder, "en").clips[rows - 1])


def reference(folder, minutes):
    with soundfile.SoundFile(folder / "voice.wav", "w", 48_000, 1) as file:
        for _ in range(60 * minutes):
            file.write(NOISE)
    tracemalloc.start()
    seconds = timed(lambda: MODEL.speak("e", voice=folder / "voice.wav"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{seconds}, {peak / 2**20:.0f} MB of samples"


def long_text(folder, characters):
    """Splitting and reading it. Each piece is then spoken by itself."""
    return timed(lambda: MODEL.read((SENTENCE * characters)[:characters]))


def runaway(folder, letters):
    MODEL._speaker._gpt.mel_head.bias[-1] = -1e9  # It never stops.
    return f"{len(MODEL.speak('e' * letters).audio) / MODEL.sample_rate:.1f} s of audio"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    MODEL = dstts.load(sys.argv[1])
    MODEL.speak("e")
    sizes = {report: 300_000, moved_list: 2000, reference: 60, long_text: LONGEST_TEXT // 10, runaway: 2}
    for cost, usual in sizes.items():
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as scratch:
                print(f"{cost.__name__} at {size:,}: {cost(Path(scratch), size)}", flush=True)
