"""Stores what a release writes, for `test_released.py`. Run it with that release on PYTHONPATH:

    python store.py NEW_FOLDER COMMIT.tar.xz

For each family the archive holds a config, a run that is halfway, its export, and what the release made of them.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import soundfile
import yaml

import dstts

TEXT = "Red green, blue. Gold!"
QUICK = {"data": {"train": "data"}, "trial": False, "report": False, "evaluate": {"speak": False}}
SHORT = {"decoding": {"longest_seconds": 0.3, "griffin_lim_iterations": 2}}
XTTS = {
    "gpt": {"layers": 1, "width": 8, "heads": 2, "text_tokens": 48, "text_positions": 24, "code_positions": 32},
    "codec": {"codes": 16, "code_width": 4, "channels": [4, 4]},
    "vocoder": {"channels": 8},
    "aligner": {"width": 8},
}
STYLETTS2 = {
    "style_channels": 1,
    "longest_duration": 4,
    "bert": {"width": 8, "inner_width": 8, "embedding_width": 4, "positions": 48},
    # It has every tensor of iSTFTNet, whose losses no other CPU could repeat: rounding turns some of its angles.
    "decoder": {"kind": "hifigan", "width": 8, "channels": 8, "upsample_rates": [20, 8], "upsample_kernels": [20, 8]},
    "aligner": {"width": 8},
}
RUNS = {  # the model, the phases, and the clips in a step
    "xtts": (XTTS, ("codec", "pretrain"), 4),
    "styletts2": (STYLETTS2, ("stage1", "stage2", "diffusion"), 3),
    "tacotron2": (SHORT | {"coarse_reduction": 0, "max_reduction": 3}, ("train",), 10),
    "tacotron": (SHORT | {"reduction": 3, "max_reduction": 3}, ("train",), 10),
    "wavernn": ({"decoding": {"piece": 300, "overlap": 40}}, ("train",), 40),
}


def write_dataset(folder):
    words, noise = ("red", "green", "blue", "gold"), np.random.default_rng(0)
    folder.mkdir()
    rows = ["audio_file|text|speaker_name"]
    for number in range(6):
        phases = np.arange(8000 + 900 * number) * 2 * np.pi * (130 + 25 * number) / 16000
        tone = sum(np.sin(harmonic * phases) / harmonic for harmonic in (1, 2, 3))
        soundfile.write(folder / f"{number}.flac", 0.2 * tone + 0.01 * noise.normal(size=len(tone)), 16000)
        text = f"{words[number % 4].title()}{', ' if number % 2 else ' '}{words[number // 2]}{'.!'[number % 2]}"
        rows.append(f"{number}.flac|{text}|{('ann', 'bo')[number % 2]}")
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n")


def command(*arguments):
    subprocess.run([sys.executable, "-m", "dstts", *arguments], check=True)


def store(family, model, names, clips):
    phases = [{"name": name, "steps": 1} for name in names[:-1]] + [{"name": names[-1], "steps": 4}]
    halfway, run = len(names), Path(family, "run")
    keys = {"family": family, "model": {"preset": "tiny", "dropout": 0} | model, "run_dir": str(run)}
    keys |= {"batch": {"clips": clips}, "save": {"every": 1, "keep": 9, "deepspeed": "never"}, "phases": phases}
    if family == "styletts2":  # Rounding picks the relativistic loss's median, and Adam would make full steps of that.
        keys["optimizers"] = {"discriminators": {"eps": 0.1}}
    Path(family).mkdir()
    Path(family, "run.yaml").write_text(yaml.safe_dump(QUICK | keys))
    command("train", "--config", f"{family}/run.yaml")
    command("export", str(run), "--step", str(halfway), "--out", f"{family}/export")

    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    figures = [{key: value for key, value in line.items() if key.startswith(("loss/", "lr/"))} for line in lines]
    Path(family, "steps.json").write_text(json.dumps([each for each in figures if each]))
    for path in run.iterdir():
        if path.is_dir() and path.name != f"step-{halfway}":
            shutil.rmtree(path)
    voice = (
        dstts.load("tacotron/export", vocoder="wavernn/export")
        if family == "wavernn"
        else dstts.load(f"{family}/export")
    )
    np.save(f"{family}/speech.npy", voice.speak(TEXT).audio.astype(np.float16))


if __name__ == "__main__":
    archive = Path(sys.argv[2]).absolute()
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_dataset(Path("data"))
    for family, run in RUNS.items():
        store(family, *run)
    with tarfile.open(archive, "w:xz") as file:
        file.add(".")
