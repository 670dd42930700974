"""Time a dry run, `check` and `init` beside `import torch`, for Kokoro and for `llm`, the slowest other family."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import yaml

from benchmarks.comparisons import Row, Setup
from benchmarks.comparisons.llm_speech import make_model

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "Dr. Lee paid $12.50 for the map on 3 March, and read it in the train."
PEER = "`import torch`"


def seconds(arguments: list[str], config: dict[str, object] | None = None) -> float:
    """Return how long Python takes with these arguments, in a new folder so that nothing is cached."""
    with tempfile.TemporaryDirectory() as folder:
        if config:
            Path(folder, "checked.yaml").write_text(yaml.safe_dump(config))
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started


def compare(setup: Setup) -> list[Row]:
    dataset = str(setup.dataset)
    models = {
        "Kokoro": ("kokoro", {"base": KOKORO}, KOKORO),
        "SmolLM2-135M": ("llm", {"base": SMOLLM2, "codec": "kyutai/mimi"}, str(make_model(setup))),
    }
    sides = {PEER: partial(seconds, ["-c", "import torch"])}
    for title, (family, model, voice) in models.items():
        config = {"family": family, "model": model, "data": {"train": dataset}}
        commands = {
            "speak --dry-run": ["speak", voice, "--text", TEXT, "--dry-run"],
            "init": ["init", "--data", dataset, "--base", model["base"]],
            "check --screen none": ["check", "--config", "checked.yaml", "--screen", "none"],
        }
        for name, arguments in commands.items():
            sides[f"`{name}`, {title}"] = partial(seconds, ["-m", "dstts", *arguments], config)
    sides["`check`, which also screens the audio"] = partial(seconds, ["-m", "dstts", "check", dataset])
    for measure in sides.values():  # This downloads the models, and brings their files into memory.
        measure()
    medians = setup.alternate(sides)
    return [Row(task, "s", taken, PEER, medians[PEER]) for task, taken in medians.items() if task != PEER]
