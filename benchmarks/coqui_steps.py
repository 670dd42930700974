"""Time Coqui's XTTS training step on the clips that a job file lists: coqui_steps.py JOB.json

speed.py runs this script in Coqui's own Python environment. The settings are those of Coqui's XTTS-v2 recipe. Coqui's
trainer loop is left out, which can only make Coqui look faster.
"""

import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import torch
from TTS.tts.layers.xtts.trainer.dataset import XTTSDataset
from TTS.tts.layers.xtts.trainer.gpt_trainer import GPTArgs, GPTTrainer, GPTTrainerConfig

BATCH_CLIPS = 3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MEMORY = runpy.run_path(str(Path(__file__).parents[1] / "dstts/trainer/perf/memory.py"))  # dstts is not installed here.


def build(folder: Path) -> Any:
    files = {"tokenizer_file": "vocab.json", "mel_norm_file": "mel_stats.pth"}
    files |= {"dvae_checkpoint": "dvae.pth", "xtts_checkpoint": "model.pth"}
    arguments = json.loads((folder / "config.json").read_text())["model_args"]
    arguments |= {key: str(folder / name) for key, name in files.items()} | {"gpt_checkpoint": ""}
    config = GPTTrainerConfig(model_args=GPTArgs(**arguments), optimizer="AdamW", lr=5e-6)
    config.optimizer_params = {"betas": [0.9, 0.96], "weight_decay": 0.01}
    config.optimizer_wd_only_on_weights = True
    model = GPTTrainer(config).to(DEVICE)
    model.eval()
    model.xtts.gpt.train()
    return model


def load(model: Any, clips: list[dict[str, str]]) -> list[dict[str, Any]]:
    """Collate the clips into batches, using one dataset per clip because Coqui's dataset samples at random."""
    datasets = [XTTSDataset(model.config, [clip], model.xtts.tokenizer, 22050) for clip in clips]
    items = [dataset[0] for dataset in datasets]
    return [datasets[0].collate_fn(items[at : at + BATCH_CLIPS]) for at in range(0, len(items), BATCH_CLIPS)]


def timed_step(model: Any, optimizer: Any, batches: list[dict[str, Any]], precision: str) -> float:
    started = time.perf_counter()
    for batch in batches:
        moved = {key: value.to(DEVICE) if torch.is_tensor(value) else value for key, value in batch.items()}
        inputs = model.format_batch_on_device(moved)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16"):
            _, losses = model.train_step(inputs, None)
        (losses["loss"] / len(batches)).backward()
    optimizer.step()
    optimizer.zero_grad()
    losses["loss"].item()  # Reading the loss waits for the GPU to finish.
    return time.perf_counter() - started


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    model = build(Path(job["base"]))
    optimizer = model.get_optimizer()
    steps = [load(model, clips) for clips in job["steps"]]
    MEMORY["tune_allocator"](torch.device(DEVICE), frugal=False)
    MEMORY["reset_peak_memory"](torch.device(DEVICE))
    timed_step(model, optimizer, steps[0][:1], job["precision"])
    seconds = sum(timed_step(model, optimizer, batches, job["precision"]) for batches in steps)
    peak = MEMORY["peak_memory"](torch.device(DEVICE))
    print(json.dumps({"seconds": seconds, "peak_memory_bytes": peak}))


if __name__ == "__main__":
    main()
