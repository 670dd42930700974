"""Time Coqui and dstts in turn as they fine-tune the GPT of a full-size XTTS-v2 on the same clips: make bench

Both get the same random weights, precision, dropout and allocator settings, and micro-batches of about three clips. On
a CPU, each rank has one thread. The script also prints the peak memory that `dstts plan` estimates. It needs
DSTTS_COQUI_PYTHON, DSTTS_TEST_DATA, FFmpeg, 24 GB of memory and 20 GB of disk space.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

os.environ.update(OMP_NUM_THREADS="1", TRAINER_TELEMETRY="0", WANDB_MODE="disabled")

import torch

from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.run_folder import read_metrics
from dstts.tools.plan import Hardware, make_plan
from dstts.trainer.preflight import gigabytes
from dstts.trainer.sampler import ClipStream

HERE = Path(__file__).parent
ON_GPU = torch.cuda.is_available()
LAYERS = 30
SECONDS = 640 if ON_GPU else 80
MICRO_SECONDS = 22
CASES = {
    "one-rank": (1, []),
    "zero2": (2, []),
    "zero2-halved": (2, ["batch.micro_seconds={half}"]),
    "zero3": (2, ["deepspeed=zero3"]),
    "zero3-recompute": (2, ["deepspeed=zero3", "activation_checkpointing=true"]),
}


def run_in_coqui_environment(script: Path, *arguments: object) -> str:
    command = [os.environ["DSTTS_COQUI_PYTHON"], script, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_base(folder: Path, layers: int) -> Path:
    """Write an XTTS-v2 with random weights, unless it is there already."""
    base = folder / f"base-{layers}"
    if not (base / "vocab.json").exists():
        maker = HERE.parent / "tests/peers/coqui_side/make_model.py"
        vocabulary = Path(os.environ["DSTTS_TEST_DATA"], "xtts/vocab.json")
        run_in_coqui_environment(maker, base, vocabulary, layers, 1024, 16, "v2")
    return base


def write_config(folder: Path, dataset: Path, layers: int, steps: int, seconds: float, micro_seconds: float) -> Path:
    base = make_base(folder, layers)
    tree = {
        "model": {"base": str(base), "dropout": 0.1, "attention_dropout": 0.1},
        "data": {"train": str(dataset), "cache": str(folder / "cache")},
        "run_dir": str(folder / "run"),
        "precision": "bf16" if ON_GPU else "fp32",
        "batch": {"seconds": seconds, "micro_seconds": micro_seconds},
        "phases": [{"name": "pretrain", "steps": 1 + steps}],
        "save": {"best": "none", "deepspeed": "never"},
        "evaluate": {"speak": False},
        "report": False,
        "trial": False,
    }
    (folder / "run.yaml").write_text(json.dumps(tree))
    return folder / "run.yaml"


def measure_coqui(path: Path, steps: int) -> tuple[float, str]:
    """Return Coqui's speed and peak memory on the clips that dstts trains on after its warm-up step."""
    config = resolve_config(path)
    _, dataset, corpus = read_data(config, None)
    stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed)
    size = config.batch
    batches = [[dataset.clips[n] for n in stream.batch(stream.after(0, 1 + step, size), size)] for step in range(steps)]
    rows = [[{"audio_file": str(c.audio.path), "text": c.text, "language": "en"} for c in each] for each in batches]
    job = path.with_name("coqui.json")
    job.write_text(json.dumps({"base": config.model["base"], "precision": config.precision, "steps": rows}))
    result = json.loads(run_in_coqui_environment(HERE / "coqui_steps.py", job).splitlines()[-1])
    audio = sum(clip.audio.seconds for batch in batches for clip in batch)
    return audio / result["seconds"], f"peak {gigabytes(result['peak_memory_bytes'])}"


def measure_dstts(path: Path, ranks: int, overrides: list[str]) -> tuple[float, str]:
    """Train through the `deepspeed` launcher, and return the speed and a summary of the other metrics."""
    run_dir = path.with_name("run")
    shutil.rmtree(run_dir, ignore_errors=True)
    launcher = [Path(sys.executable).with_name("deepspeed"), "--num_gpus", str(ranks), HERE.parent / "launch/train.py"]
    with path.with_name("launcher.log").open("w") as log:
        subprocess.run([*launcher, "--config", path, *overrides], check=True, stdout=log, stderr=log)
    lines = [line for line, _ in read_metrics(run_dir) if "step_seconds" in line][1:]
    shutil.rmtree(run_dir)
    seconds = sum(line["step_seconds"] for line in lines)

    def fraction(name: str) -> str:
        return f"{sum(line[f'speed/{name}'] * line['step_seconds'] for line in lines) / seconds:.1%}"

    return sum(line["audio_seconds"] for line in lines) / seconds, (
        f"peak {gigabytes(lines[-1]['peak_memory_bytes'])}, {fraction('matmul_share')} of the matmul rate, padding "
        f"{fraction('padding')}, waiting {fraction('data_wait')} for data and "
        f"{fraction('communication_wait')} for communication"
    )


def planned(path: Path, ranks: int, overrides: list[str]) -> str:
    hardware = Hardware(ranks, gigabytes=1000, tflops=1, bandwidth=1, on_gpu=ON_GPU)
    plan = make_plan(path, overrides, hardware)
    return gigabytes(hardware.used(plan.phases[0].memory[plan.configured.deepspeed]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/bench"))
    parser.add_argument("--cases", nargs="+", choices=["coqui", *CASES], default=["coqui", *CASES])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layers", type=int, default=LAYERS)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="The batch size in seconds.")
    parser.add_argument("--micro-seconds", type=float, default=MICRO_SECONDS, help="The micro-batch size of dstts.")
    options = parser.parse_args()
    folder = options.folder.absolute()
    steps = options.steps
    dataset = Path(os.environ["DSTTS_TEST_DATA"], "ljspeech32")
    path = write_config(folder, dataset, options.layers, steps, options.seconds, options.micro_seconds)
    max_ranks = torch.cuda.device_count() or 2
    cases = {
        name: (ranks, [override.format(half=options.micro_seconds / 2) for override in overrides])
        for name, (ranks, overrides) in CASES.items()
        if name in options.cases and ranks <= max_ranks
    }
    speeds: dict[str, list[float]] = {name: [] for name in options.cases if name in ("coqui", *cases)}
    for _ in range(options.rounds):
        for name, measured in speeds.items():
            speed, rest = measure_dstts(path, *cases[name]) if name in cases else measure_coqui(path, steps)
            measured.append(speed)
            print(f"{name}: {speed:.3f} s of audio a second; {rest}", flush=True)
    first = median(next(iter(speeds.values())))
    for name, measured in speeds.items():
        plan = f"; planned {planned(path, *cases[name])}" if name in cases else ""
        print(f"median of {name}: {median(measured):.3f}, {median(measured) / first:.2f}x the first{plan}", flush=True)


if __name__ == "__main__":
    main()
