"""Generate 16 texts as one batch and one by one, and compare the times and the audio.

Run `python benchmarks/batching.py MODEL [VOICE]`, where MODEL is an XTTS or a codec language model. The model is
loaded, and speaks once, before anything is timed.
"""

import sys
import time
import warnings

import numpy as np

import dstts

SUBJECTS = ("The old ferry", "My sister", "A small brown dog", "Nobody")
ENDINGS = ("left at noon.", "waited by the gate.", "came back before the rain.", "stopped.")
TEXTS = [f"{subject} {ending}" for subject in SUBJECTS for ending in ENDINGS]


def main(folder, voice=None):
    warnings.filterwarnings("ignore", "the model did not stop")  # Random weights never do.
    model = dstts.load(folder)
    model.speak("Go.", voice=voice)

    started = time.perf_counter()
    alone = [model.speak(text, voice=voice) for text in TEXTS]
    alone_seconds = time.perf_counter() - started
    started = time.perf_counter()
    batch = model.speak_batch(TEXTS, voice=voice)
    batch_seconds = time.perf_counter() - started

    pairs = [(one.audio, other.audio) for one, other in zip(alone, batch, strict=True)]
    same = sum(len(one) == len(other) and np.allclose(one, other, atol=1e-3 * abs(one).max()) for one, other in pairs)
    audio_seconds = sum(len(each.audio) for each in alone) / model.sample_rate
    print(f"{audio_seconds:.1f} s of audio, of which {same} of {len(TEXTS)} texts are the same in both ways")
    print(f"one by one {alone_seconds:.1f} s, as a batch {batch_seconds:.1f} s: {alone_seconds / batch_seconds:.1f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
