"""Clips of noise with made-up words, as long and as wordy as those of LJSpeech."""

import random
from pathlib import Path

import numpy as np
import soundfile

CLIPS = 64
RATE = 22050
WORDS_PER_SECOND = 2.6


def clip_seconds(rng: random.Random) -> float:
    return rng.triangular(1.1, 10.1, 8.5)


def write_corpus(folder: Path) -> None:
    rng, noise = random.Random(0), np.random.default_rng(0)
    (folder / "wavs").mkdir(parents=True)
    lines = []
    for number in range(CLIPS):
        seconds = clip_seconds(rng)
        soundfile.write(folder / f"wavs/{number}.wav", 0.1 * noise.normal(size=round(seconds * RATE)), RATE)
        lengths = (rng.randint(2, 8) for _ in range(round(seconds * WORDS_PER_SECOND)))
        lines.append(f"{number}|{' '.join(''.join(rng.choices('etaoinshrdlucmfwypg', k=n)) for n in lengths)}.\n")
    (folder / "metadata.csv").write_text("".join(lines))
