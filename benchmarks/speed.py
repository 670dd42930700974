"""Coqui and dstts in turn, fine-tuning the GPT of a full-size XTTS-v2 on the same clips. `make bench` runs this.

Both get the same weights, precision and dropout. On a CPU each rank has one thread. It needs DSTTS_COQUI_PYTHON,
DSTTS_TEST_DATA, 24 GB of memory, and 20 GB in the folder. It also sets the estimate of `dstts plan` beside each peak.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", TRAINER_TELEMETRY="0", WANDB_MODE="disabled")

import torch

from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.tools.bench import run_bench
from dstts.tools.plan import Hardware, make_plan
from dstts.train.preflight import gigabytes
from dstts.train.sampler import ClipStream

HERE = Path(__file__).parent
ON_GPU = torch.cuda.is_available()
CASES = {
    "one-rank": (1, []),
    "zero2": (2, []),
    "zero3": (2, ["deepspeed=zero3"]),
    "zero3-recompute": (2, ["deepspeed=zero3", "activation_checkpointing=true"]),
}


def under_coqui(script: Path, *arguments: object) -> str:
    command = [os.environ["DSTTS_COQUI_PYTHON"], script, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_config(folder: Path, layers: int, seconds: float, micro_seconds: float) -> Path:
    data, base = Path(os.environ["DSTTS_TEST_DATA"]), folder / f"base-{layers}"
    if not (base / "vocab.json").exists():
        maker = HERE.parent / "tests/peers/coqui_side/make_model.py"
        under_coqui(maker, base, data / "xtts/vocab.json", layers, 1024, 16, "v2")
    tree = {
        "model": {"base": str(base), "dropout": 0.1, "attention_dropout": 0.1},
        "data": {"train": str(data / "ljspeech32"), "cache": str(folder / "cache")},
        "run_dir": str(folder / "run"),
        "precision": "bf16" if ON_GPU else "fp32",
        "batch": {"seconds": seconds, "micro_seconds": micro_seconds},
        "phases": [{"name": "pretrain", "steps": 2}],
    }
    (folder / "run.yaml").write_text(json.dumps(tree))
    return folder / "run.yaml"


def measure_coqui(path: Path, steps: int) -> tuple[float, str]:
    """On the clips of the steps that dstts times, which follow its warm-up."""
    config = resolve_config(path)
    _, dataset, corpus = read_data(config, None)
    stream, size = ClipStream(corpus.seconds[: corpus.training_clips], config.seed), config.batch
    batches = [[dataset.clips[n] for n in stream.batch(stream.after(0, 1 + step, size), size)] for step in range(steps)]
    rows = [[{"audio_file": str(c.audio.path), "text": c.text, "language": "en"} for c in each] for each in batches]
    job = path.with_name("coqui.json")
    job.write_text(json.dumps({"base": config.model["base"], "precision": config.precision, "steps": rows}))
    result = json.loads(under_coqui(HERE / "coqui_steps.py", job).splitlines()[-1])
    audio = sum(clip.audio.seconds for batch in batches for clip in batch)
    return audio / result["seconds"], f"peak {gigabytes(result['peak_memory_bytes'])}"


def measure_dstts(path: Path, steps: int, ranks: int, overrides: list[str]) -> tuple[float, str]:
    bench = run_bench(path, overrides, ranks, steps)
    hardware = Hardware(ranks, gigabytes=1000, tflops=1, bandwidth=1, on_gpu=ON_GPU)
    plan, (phase,) = make_plan(path, overrides, hardware), bench.phases
    planned = hardware.used(plan.phases[0].memory[plan.configured.deepspeed])
    return phase.audio_per_second, (
        f"peak {gigabytes(phase.peak_memory_bytes)} (planned {gigabytes(planned)}), {phase.matmul_share:.0%} of the "
        f"matmul rate, padding {phase.padding:.1%}, waiting {phase.data_wait:.1%} for data and "
        f"{phase.communication_wait:.1%} for communication, saving {phase.save_seconds:.0f} s or {phase.save_share:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/bench"))
    parser.add_argument("--cases", nargs="+", choices=["coqui", *CASES], default=["coqui", *CASES])
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=640 if ON_GPU else 80, help="of audio in a step")
    parser.add_argument("--micro-seconds", type=float, default=22, help="for dstts; about Coqui's three clips")
    options = parser.parse_args()
    path = write_config(options.folder.absolute(), options.layers, options.seconds, options.micro_seconds)
    first = None
    for name in options.cases:
        if name != "coqui" and ON_GPU and CASES[name][0] > torch.cuda.device_count():
            print(f"{name}: left out, since it needs {CASES[name][0]} GPUs")
            continue
        steps = options.steps
        speed, rest = measure_coqui(path, steps) if name == "coqui" else measure_dstts(path, steps, *CASES[name])
        first = first or speed
        print(f"{name}: {speed:.3f} s of audio a second, {speed / first:.2f}x the first; {rest}", flush=True)


if __name__ == "__main__":
    main()
