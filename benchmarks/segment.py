"""Time and memory of `dstts segment` as a recording grows. Usage: python -m benchmarks.segment AUDIO MINUTES...

AUDIO is repeated to each length. Whisper is the tests' tiny one, since a real one costs the same for every batch.
"""

import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

from tests.support.whisper import write_whisper


def measure(source: str, minutes: float, folder: Path) -> None:
    sound, rate = soundfile.read(source, dtype="int16", always_2d=True)
    with soundfile.SoundFile(folder / "long.flac", "w", rate, sound.shape[1]) as file:
        for _ in range(repeats := math.ceil(minutes * 60 * rate / len(sound))):
            file.write(sound)
    options = ["--out", str(folder / "dataset"), "--whisper", str(write_whisper(folder / "whisper", "Red."))]
    process = subprocess.Popen([sys.executable, "-m", "dstts", "segment", str(folder / "long.flac"), *options])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    length = repeats * len(sound) / rate / 60
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{length:.0f} minutes: {seconds:.0f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB at most", flush=True)


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(sys.argv[1], float(wanted), Path(scratch))
