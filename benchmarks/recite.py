"""Make SmolLM2-135M memorise three short clips, and transcribe its speech: python benchmarks/recite.py DATASET FOLDER

The model trains on Mimi's codes on 2 ranks under ZeRO-3. This shows that training, export and generation work with
published weights. It does not show that the model can say any other sentence.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import torch

import dstts
from dstts.audio.files import resample
from dstts.data.listing import read_dataset
from dstts.nn.whisper import SAMPLE_RATE, Whisper
from dstts.tools.demo.digits import word_error_rate
from dstts.tools.export import export_run


def main(dataset, folder, *overrides):
    *clips, held_out = sorted(read_dataset(dataset, "en").clips, key=lambda clip: clip.audio.seconds)[:4]
    folder.mkdir(parents=True, exist_ok=True)
    for name, split in {"train": clips, "eval": [held_out]}.items():
        rows = ({"audio_filepath": str(clip.audio.path), "text": clip.text} for clip in split)
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    config = {
        "family": "llm",
        "model": {"base": "HuggingFaceTB/SmolLM2-135M-Instruct", "codec": "kyutai/mimi"},
        "data": {name: str(folder / f"{name}.jsonl") for name in ("train", "eval")},
        "run_dir": str(folder / "run"),
        "deepspeed": "zero3",
        "batch": {"clips": len(clips)},
        "evaluate": {"speak": False},
        "phases": [{"name": "train", "steps": 60, "lr": 5e-4, "schedule": {"warmup": 5}}],
    }
    (folder / "run.yaml").write_text(json.dumps(config))
    started = time.monotonic()
    command = [Path(sys.executable).parent / "dstts", "train", "--ranks", "2"]
    subprocess.run([*command, "--config", folder / "run.yaml", *overrides], check=True)
    print(f"trained on {sum(clip.audio.seconds for clip in clips):.1f} s in {time.monotonic() - started:.0f} s")

    export_run(folder / "run", folder / "voice", format="transformers")
    voice = dstts.load(folder / "voice")
    texts = [clip.text for clip in clips]
    sounds = [resample(torch.from_numpy(voice.speak(text).audio), voice.sample_rate, SAMPLE_RATE) for text in texts]
    whisper = Whisper("openai/whisper-base", "the recogniser", torch.device("cpu"))
    for name, audio in {"model": sounds, "recordings": [clip.audio.read(SAMPLE_RATE) for clip in clips]}.items():
        heard = [each.text for each in whisper.transcribe(audio, "en")]
        print(f"{name}: {word_error_rate(texts, heard):.1%} word errors in {heard}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), *sys.argv[3:])
