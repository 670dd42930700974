"""Set up small XTTS runs on synthetic audio."""

import random

import numpy as np
import soundfile
import yaml

from dstts import run
from dstts.config.schema import merge_settings
from tests.support.ranks import run_ranks

PHASES = ("codec", "pretrain", "joint", "slm_adversarial")
WORDS = ("red", "green", "blue", "grey", "gold")
MARKUP = "red <script>alert(1)</script> <b>&amp; {{ 7 * 7 }}"
COMPONENTS = ("codec", "gpt", "vocoder", "speaker_encoder", "aligner", "discriminators", "slm")


def steady(name, **keys):
    at_once = {
        loss: {"warmup": 0}
        for loss in {"joint": ["adversarial", "features"], "slm_adversarial": ["slm_adversarial"]}.get(name, [])
    }
    if at_once:
        at_once["guidance"] = {"weight": 1, "warmup": 0}
    return {
        "name": name,
        "steps": 2,
        "lr": 1e-3,
        "schedule": {"kind": "constant", "warmup": 0},
        "losses": at_once,
    } | keys


# A run that a plain loop can follow. Its last phase has fewer clips in a step than three ranks.
COMPARABLE = {
    "model": {"training": {"code_noise": 0.1}, "guidance": {"tolerance": 1}},
    "batch": {"clips": 5},
    # Adam turns a gradient that is only rounding into a full step, unless its epsilon is well above that.
    "optimizers": {name: {"eps": 1e-4} for name in COMPONENTS},
    "phases": [
        steady("codec", steps=3),
        steady("pretrain"),
        steady("joint"),
        steady("slm_adversarial"),
        steady("slm_adversarial", batch={"clips": 2}, unfreeze=["slm.backbone"], freeze=["gpt.text_embedding"]),
    ],
}


def write_dataset(folder):
    """Write a dataset of ten clips of unequal length.

    One clip is shorter than the SLM's crop, one has a low sample rate, and one speaker has only one clip.
    """
    generator = random.Random(0)
    noise = np.random.default_rng(0)
    (folder / "wavs").mkdir(parents=True)
    lines = ["audio_file|text|speaker_name"]
    for number, seconds in enumerate([0.9, 0.33, 1.4, 0.7, 1.1, 0.6, 1.3, 0.8, 1.0, 0.5]):
        rate = {3: 8000, 4: 22050}.get(number, 16000)
        words = generator.choices(WORDS, k=1 + number % 3)
        pitch = np.array([150 + 60 * WORDS.index(word) for word in words]).repeat(round(seconds * rate / len(words)))
        tone = sum(np.sin(2 * np.pi * harmonic * pitch.cumsum() / rate) / harmonic for harmonic in (1, 2, 3))
        soundfile.write(folder / "wavs" / f"{number}.wav", 0.2 * tone + 0.02 * noise.normal(size=len(tone)), rate)
        lines.append(f"wavs/{number}.wav|{' '.join(words)}|{'solo' if number == 2 else ('ann', 'bo')[number % 2]}")
    (folder / "metadata.csv").write_text("\n".join(lines) + "\n")
    return folder


def write_config(folder, dataset, **keys):
    tree = {
        "model": {"preset": "tiny", "gpt": {"layers": 2, "width": 32}, "vocoder": {"channels": 32}},
        "data": {"train": str(dataset)},
        "run_dir": str(folder / "run"),
        "batch": {"clips": 4},
        "trial": False,  # It builds every engine twice. `trained_run` has it.
        "evaluate": {"speak": False},  # These two take seconds, and have tests of their own.
        "report": False,
        "phases": [{"name": name, "steps": 2} for name in PHASES],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.yaml").write_text(yaml.safe_dump(merge_settings(tree, keys)))
    return folder / "run.yaml"


def train(path, *overrides, ranks=1, check=True, main=run.main):
    return run_ranks(ranks, main, ["--config", str(path), *overrides], check=check)
