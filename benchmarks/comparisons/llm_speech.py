"""Compare generation by SmolLM2-135M, with Mimi's codes added to its vocabulary, with transformers' `generate`."""

import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers

import dstts
from benchmarks.comparisons import Row, Setup
from benchmarks.comparisons._speech import SECONDS, TEXTS, audio_per_second, stopping_after
from dstts.data.listing import read_dataset
from dstts.families.llm.decoder import CodeDecoder
from dstts.tools.export import export_run
from tests.support.serving import http, serving

TOKENS_PER_SECOND = 100  # of audio, with eight of Mimi's codebooks
LONG_SECONDS = 10.0
REAL_LOGITS = CodeDecoder.logits


def make_model(setup: Setup) -> Path:
    """Export the model after one training step, which is how it gets its audio tokens."""
    folder = setup.folder / "smollm2-mimi"
    if not folder.exists():
        listing = setup.folder / "two-clips.csv"
        # A model splits any sentence that is longer than its training texts.
        clips = [clip for clip in read_dataset(setup.dataset, "en").clips if len(clip.text) > max(map(len, TEXTS))][:2]
        listing.write_text("".join(f"{clip.audio.path}|{clip.text}\n" for clip in clips))
        config = {
            "family": "llm",
            "model": {"base": "HuggingFaceTB/SmolLM2-135M-Instruct", "codec": "kyutai/mimi"},
            "data": {"train": str(listing)},
            "run_dir": str(setup.folder / "smollm2-mimi-run"),
            "batch": {"clips": 1},
            "evaluate": {"speak": False},
            "phases": [{"name": "train", "steps": 1}],
        }
        dstts.train(config)
        export_run(Path(config["run_dir"]), folder, format="transformers")
    return folder


def transformers_speed(folder: Path, dtype: torch.dtype) -> float:
    """Return the tokens that `generate` samples in a second. Unlike for dstts, the codec is not included."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[0], return_tensors="pt")
    model.generate(**inputs, max_new_tokens=2)
    tokens = round(SECONDS * TOKENS_PER_SECOND)
    started = time.perf_counter()
    model.generate(**inputs, do_sample=True, min_new_tokens=tokens, max_new_tokens=tokens)
    return tokens / (time.perf_counter() - started)


def response_seconds(url: str, stream: bool) -> float:
    """Return the time until the first bytes of audio for a long sentence."""
    request = {"input": TEXTS[0], "response_format": "pcm", "stream": stream}
    started = time.perf_counter()
    with stopping_after(LONG_SECONDS), http().stream("POST", f"{url}/audio/speech", json=request) as response:
        next(response.raise_for_status().iter_bytes())
        return time.perf_counter() - started


def logits_without_stop(decoder: CodeDecoder, *arguments: Any) -> torch.Tensor:
    """Forbid the stop token, as `min_new_tokens` does, so that every text has the same length."""
    logits = REAL_LOGITS(decoder, *arguments)
    logits[:, decoder.stop_token] = -torch.inf
    return logits


def compare(setup: Setup) -> list[Row]:
    folder = make_model(setup)
    model = dstts.load(folder, device="cpu")
    with stopping_after(0.5):
        model.speak("Go.")
    assert all(len(model.read(text)) == 1 for text in TEXTS)
    with serving(model) as url, patch.object(CodeDecoder, "logits", logits_without_stop):
        figures = setup.alternate(
            {
                "fp32": partial(transformers_speed, folder, torch.float32),
                "bf16": partial(transformers_speed, folder, torch.bfloat16),
                "one": lambda: TOKENS_PER_SECOND * audio_per_second(lambda: [model.speak(TEXTS[0])]),
                "batch": lambda: TOKENS_PER_SECOND * audio_per_second(lambda: model.speak_batch(TEXTS)),
                "first": partial(response_seconds, url, stream=True),
                "whole": partial(response_seconds, url, stream=False),
            }
        )
    dtype = max(("fp32", "bf16"), key=figures.__getitem__)
    return [
        Row("SmolLM2-135M speaks one text", "tokens/s", figures["one"], f"`generate` in {dtype}", figures[dtype]),
        Row("SmolLM2-135M speaks 16 texts", "tokens/s", figures["batch"], "dstts, one by one", figures["one"]),
        Row("`serve` starts a 10 s sentence", "s", figures["first"], "dstts, the whole sentence", figures["whole"]),
    ]
