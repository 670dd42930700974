"""The demo's corpus: strings of digits, spoken by two synthetic voices."""

import random
from collections.abc import Sequence
from pathlib import Path

import soundfile
import torch

from dstts.audio.files import resample
from dstts.data.readers import LIST_NAME
from dstts.files import drafting
from dstts.text.words import DIGITS
from dstts.tools.demo.espeak import Espeak

VOICES = {"high": "en-us+f2", "low": "en-us+m3"}  # Whisper often mishears the default British voice.
SAMPLE_RATE = 16_000
LEAD_IN = torch.zeros(SAMPLE_RATE // 10)  # espeak-ng starts on the first sample, as no recording does.


def digit_strings(seed: int, clips: int, unseen: int) -> tuple[list[str], list[str]]:
    """Training strings of 2 to 5 digits, and different test strings of 3 to 5."""
    rng = random.Random(seed)

    def string(shortest: int) -> str:
        return " ".join(rng.choices(DIGITS, k=rng.randint(shortest, 5)))

    training = [string(2) for _ in range(clips)]
    seen = set(training)
    test: list[str] = []
    while len(test) < unseen:
        if (candidate := string(3)) not in seen:
            seen.add(candidate)
            test.append(candidate)
    return training, test


def write_corpus(folder: Path, texts: Sequence[str], espeak: Espeak) -> None:
    """An LJSpeech-style folder in which the voices take turns."""
    speakers = list(VOICES)
    rows = [(f"wavs/{n + 1:04}.wav", text, speakers[n % len(speakers)]) for n, text in enumerate(texts)]
    with drafting(folder) as draft:
        (draft / "wavs").mkdir(parents=True)
        for name, text, speaker in sorted(rows, key=lambda row: row[2]):  # Changing the voice is slow.
            audio = resample(torch.from_numpy(espeak.say(text, VOICES[speaker])), espeak.sample_rate, SAMPLE_RATE)
            soundfile.write(draft / name, torch.cat([LEAD_IN, audio]).clamp(-1, 1).numpy(), SAMPLE_RATE)
        lines = ["audio_file|text|speaker_name", *("|".join(row) for row in rows)]
        (draft / LIST_NAME).write_text("\n".join(lines) + "\n")
