"""Measure peak memory with a random model of 1.3 billion parameters: python -m benchmarks.billion DATASET

The model has Llama-3.2-1B's layers and Orpheus's vocabulary. It trains with LoRA, ZeRO-3, bf16 and activation
checkpointing on 2 ranks, saves, generates speech, resumes on 1 rank, and is exported. The documented figure used
LJSpeech clips of up to 5 s. The temporary folder needs 15 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from dstts.api.files import write_tensors
from dstts.api.lm import causal_lm
from dstts.api.nn import LazyTensors, named_tensors
from tests.support import llm

ARCHITECTURE = llm.ORPHEUS_3B | {"hidden_size": 2048, "num_hidden_layers": 16, "num_attention_heads": 32}
DSTTS = Path(sys.executable).parent / "dstts"
GB = 2**30
IDLE_PROCESS = "import dstts.run, dstts.trainer.loop, dstts.families.llm, time; time.sleep(1)"


def write_base(folder, tokenizer, architecture=ARCHITECTURE):
    """Write a random language model in bf16, and return its number of parameters."""
    architecture = architecture | {"vocab_size": len(tokenizer)}
    with torch.device("meta"):
        layout = named_tensors(causal_lm(architecture).bfloat16())
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(architecture))

    def draw(name):
        tensor = 0.02 * torch.randn(layout[name].shape) + ("norm" in name)
        if "embed" in name:  # Enlarge the embedding of Orpheus's stop token, or generation would run for minutes.
            tensor[128_258:128_259] *= 20
        return tensor

    write_tensors(folder / "model.safetensors", LazyTensors(layout, draw))
    return sum(tensor.numel() for tensor in layout.values())


def peak_memory_of(*command):
    """Run the command, and return the peak resident memory of its largest process, including mapped files.

    The peak is polled, because the ranks reset the kernel's high-water mark while they run.
    """
    process = psutil.Popen(list(map(str, command)), stdout=sys.stderr)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for each in (process, *process.children(recursive=True)):
                mark = Path(f"/proc/{each.pid}/status").read_text().split("VmHWM:")[1]
                peak = max(peak, 1024 * int(mark.split()[0]))
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def main(dataset, text_only, overrides):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer = llm.llama3_tokenizer([]) if text_only else llm.orpheus_tokenizer()
        codec = "kyutai/mimi" if text_only else llm.write_snac(folder / "snac")
        fp32_bytes = 4 * write_base(folder / "base", tokenizer)
        idle = peak_memory_of(sys.executable, "-c", IDLE_PROCESS)
        keys = {
            "model": {"lora": {"rank": 16}},
            "deepspeed": "zero3",
            "precision": "bf16",
            "activation_checkpointing": True,
            "trial": True,
            "batch": {"clips": 2, "micro_seconds": 1},
            "save": {"keep": 1, "best": "none"},
            "evaluate": {"speak": True, "clips": 1},
            "phases": [{"name": "train", "steps": 1}],
        }
        config = llm.write_config(folder, dataset, folder / "base", codec, **keys)
        train = DSTTS, "train", "--config", config, *overrides
        steps = {
            "training and speaking on 2 ranks": (*train, "--ranks", 2),
            "resuming and speaking on 1": (*train, "--ranks", 1, "phases.0.steps=2"),
            "exporting": (DSTTS, "export", folder / "run", "--out", folder / "voice", "--format", "transformers"),
        }
        print(f"The model has {fp32_bytes / 4e9:.2f} billion parameters, or {fp32_bytes / GB:.2f} GB in fp32.")
        print(f"An idle process takes {idle / GB:.2f} GB. The percentages compare the rest with the model's size.")
        for step, command in steps.items():
            peak = peak_memory_of(*command)
            print(f"{step:34} {peak / GB:.2f} GB ({(peak - idle) / fp32_bytes:.0%})", flush=True)


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=lambda path: Path(path).absolute())
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--text-only", action="store_true", help="Start from Llama's vocabulary, and add Mimi's codes.")
    main(**vars(parser.parse_intermixed_args()))
