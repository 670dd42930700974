"""Demonstrate `dstts tune` by fine-tuning Kokoro on synthetic recordings, so that no microphone is needed."""

import time
from collections.abc import Sequence
from pathlib import Path

from dstts import files
from dstts.config.writing import quoted
from dstts.synthesis import load
from dstts.tools.demo import piper, training
from dstts.tools.tune import EXPORT, tune
from dstts.tools.tune.dataset import Options

BASE = "onnx-community/Kokoro-82M-v1.0-ONNX"
SENTENCE = "This is how I sound. Nobody has ever recorded me saying these particular words."
HELD_OUT = 6  # This many of the demo's sentences are used for validation.

_SETTINGS = (
    "evaluate.recogniser=openai/whisper-base",
    f"evaluate.clips={HELD_OUT}",
    "save.keep=2",
    "trial=false",
    "batch.micro_seconds=30",
)


def run_demo(
    data: Path | None,
    base: str | None,
    language: str | None,
    out: Path,
    seed: int,
    ranks: int | None,
    overrides: Sequence[str],
) -> int:
    """Fine-tune Kokoro, and save a sentence spoken before and after training. Return the exit status."""
    started = time.monotonic()
    base = base or BASE
    settings = [*_SETTINGS, f"seed={seed}"]
    if not data:
        training.say(f"making recordings. Without --data they are synthetic: Piper's voice {piper.VOICE} reads them")
        texts = files.read_lines(Path(__file__).with_name("sentences.txt"))
        for name, sentences in {"recordings": texts[:-HELD_OUT], "held-out": texts[-HELD_OUT:]}.items():
            if not (out / name).exists():
                piper.write_recordings(out / name, sentences, seed)
        data = out / "recordings"
        settings.append(f"data.eval={quoted(str(out / 'held-out'))}")
    status = tune(
        [data],
        base,
        out,
        Options(language=language),
        ranks or training.default_ranks(),
        [*settings, *overrides],
        training.with_what_is_available,
    )
    if status:
        return status
    for name, model in {"before": base, "after": str(out / EXPORT)}.items():
        load(model).speak(SENTENCE, language="en").save(out / f"{name}.wav", overwrite=True)
    training.say(f"done in {time.monotonic() - started:.0f} s. Compare {out / 'before.wav'} with {out / 'after.wav'}")
    return 0
