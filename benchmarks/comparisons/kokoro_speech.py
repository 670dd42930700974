"""Compare Kokoro's speech with that of onnxruntime, which runs the published fp32 graph with all its optimisations.

dstts starts from the text, and onnxruntime from the same sentences' tokens. Both predict the same durations, so both
are credited with the length of the untrimmed audio.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnxruntime

import dstts
from benchmarks.comparisons import Row, Setup
from dstts.data.listing import read_dataset
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.export import KokoroModel, style_for
from dstts.families.kokoro.text import tokens_of

BASE = "onnx-community/Kokoro-82M-v1.0-ONNX"


def texts_of(setup: Setup) -> dict[str, list[str]]:
    transcripts = [clip.text for clip in read_dataset(setup.dataset, "en").clips]
    by_length = sorted(transcripts, key=len)
    return {
        "single words": [f"{max(transcript.split(), key=len).strip(',.;:')}." for transcript in transcripts[:5]],
        "sentences": by_length[len(by_length) // 4 :][:3],
        "a paragraph": [" ".join(transcripts[-5:])],
    }


def compare(setup: Setup) -> list[Row]:
    ours = dstts.load(BASE, device="cpu")
    model = KokoroModel.of(BASES.open(BASE))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model.source, options, providers=["CPUExecutionProvider"])

    def run_graph(reading: str) -> float:
        tokens = tokens_of(reading.rpartition("  /")[2].removesuffix("/"), model.vocabulary)
        style = style_for(model.voices[ours.voices[0]], len(tokens) - 2)
        inputs = {"input_ids": np.array([tokens]), "style": style[None].numpy(), "speed": np.ones(1, np.float32)}
        return session.run(None, inputs)[0].size / ours.sample_rate

    ours.speak("Ready.")  # The first short text measures the voice's statistics.
    rows = []
    for name, texts in texts_of(setup).items():
        readings = [reading for text in texts for reading in ours.read(text)]
        seconds = sum(map(run_graph, readings))  # This also grows onnxruntime's memory arena.
        speeds = setup.alternate(
            {
                "dstts": partial(speed, ours.speak, texts, seconds),
                "onnxruntime": partial(speed, run_graph, readings, seconds),
            }
        )
        task = f"Kokoro speaks {name}"
        rows.append(Row(task, "audio s/s", speeds["dstts"], "onnxruntime", speeds["onnxruntime"]))
    return rows


def speed(speak: Callable[[str], object], texts: Sequence[str], audio_seconds: float) -> float:
    started = time.perf_counter()
    for text in texts:
        speak(text)
    return audio_seconds / (time.perf_counter() - started)
