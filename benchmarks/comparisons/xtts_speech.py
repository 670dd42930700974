"""Compare the speech of a full-size XTTS-v2 with random weights in dstts and in Coqui."""

import json
import math
import os
import subprocess
from functools import partial
from pathlib import Path

import dstts
from benchmarks.comparisons import Row, Setup
from benchmarks.comparisons._speech import SECONDS, TEXTS, audio_per_second, stopping_after
from benchmarks.speed import make_base
from dstts.data.listing import read_dataset

CODES_PER_SECOND = 22_050 / 1024
ONE_BY_ONE = TEXTS[:2]  # The speed of one text after another does not depend on how many there are.


def coqui_speed(coqui: subprocess.Popen[str], texts: list[str]) -> float:
    print(json.dumps(texts), file=coqui.stdin, flush=True)
    return float(coqui.stdout.readline())


def compare(setup: Setup) -> list[Row]:
    base = make_base(setup.folder, layers=30)
    reference = read_dataset(setup.dataset, "en").clips[0].audio.path
    model = dstts.load(base, device="cpu")
    voice = model.clone(reference)
    with stopping_after(0.5):
        model.speak("Go.", voice=voice)
    script = Path(__file__).with_name("_coqui_speech.py")
    command = [os.environ["DSTTS_COQUI_PYTHON"], script, base, reference, str(math.ceil(SECONDS * CODES_PER_SECOND))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as coqui:
        coqui_speed(coqui, ["Go."])
        figures = setup.alternate(
            {
                "Coqui": partial(coqui_speed, coqui, ONE_BY_ONE),
                "one": lambda: audio_per_second(lambda: (model.speak(text, voice=voice) for text in ONE_BY_ONE)),
                "batch": lambda: audio_per_second(lambda: model.speak_batch(TEXTS, voice=voice)),
            }
        )
    return [
        Row("XTTS speaks one text", "audio s/s", figures["one"], "Coqui", figures["Coqui"]),
        Row("XTTS speaks 16 texts", "audio s/s", figures["batch"], "Coqui, one by one", figures["Coqui"]),
        Row("XTTS speaks 16 texts", "audio s/s", figures["batch"], "dstts, one by one", figures["one"]),
    ]
