"""`dstts bench`: a few steps of each phase through the real trainer, in a run folder that is thrown away."""

import random
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import yaml

from dstts import files
from dstts.config.schema import Config
from dstts.console import format_table
from dstts.data.cache import cache_root
from dstts.nn.slm import RANDOM_BASE
from dstts.run import train_rank
from dstts.run.config import resolve_config
from dstts.run.launch import launch_ranks
from dstts.storage.run_folder import read_metrics
from dstts.train.cluster.supervision import RankContext, supervise
from dstts.train.preflight import gigabytes

ABOUT = "bench.json"  # what the ranks know, and metrics.jsonl does not hold
CLIPS, RATE, WORDS_PER_SECOND = 64, 22050, 2.6  # of the made-up corpus


@dataclass(frozen=True)
class PhaseFigures:
    name: str
    step_seconds: float
    audio_per_second: float
    flops_per_second: float
    matmul_share: float
    padding: float
    data_wait: float
    communication_wait: float
    peak_memory_bytes: int
    save_seconds: float
    save_share: float  # of a long run, at the config's intervals


@dataclass(frozen=True)
class Bench:
    model: str
    ranks: int
    device: str
    precision: str
    deepspeed: str
    steps: int
    phases: list[PhaseFigures]

    def as_text(self) -> str:
        rows = [["phase", "audio s/s", "matmul rate", "padding", "data wait", "comm. wait", "saving", "peak memory"]]
        for phase in self.phases:
            shares = (phase.matmul_share, phase.padding, phase.data_wait, phase.communication_wait, phase.save_share)
            speed = f"{phase.audio_per_second:.{3 if phase.audio_per_second < 10 else 1}f}"
            rows.append([phase.name, speed, *(f"{share:.1%}" for share in shares), gigabytes(phase.peak_memory_bytes)])
        title = (
            f"{self.model} on {self.ranks} x {self.device}, {self.deepspeed}, {self.precision}. "
            f"Over {self.steps} step(s) of each phase, after warming up."
        )
        return f"{title}\n\n{format_table(rows)}"


def run_bench(path: Path | None, overrides: Sequence[str], ranks: int | None, steps: int) -> Bench:
    """If the ranks fail, it exits with their status, and their folder stays for its logs."""
    config = resolve_config(path, overrides) if path else None
    # On the disk of the real run, since saving is timed too.
    disk = next(folder for folder in config.run_dir.parents if folder.is_dir()) if config else Path.cwd()
    with files.writing(disk):
        scratch = Path(tempfile.mkdtemp(prefix="dstts-bench-", dir=disk))
    status = 0
    try:
        config = config or resolve_config(_made_up_run(scratch), overrides)
        warm_up = 2 if config.compile else 1  # The first step is counted, and so cannot be the one that compiles.
        files.write_bytes(scratch / "run.yaml", yaml.safe_dump(_shortened(config, scratch, warm_up + steps)).encode())
        status = launch_ranks(scratch / "run.yaml", [], ranks, __name__)
        if status:
            raise SystemExit(status)
        lines = [line for line, _ in read_metrics(scratch / "run")]
        return _summarise(config, lines, files.read_json(scratch / "run" / ABOUT), warm_up, steps)
    finally:
        if not status:
            files.remove(scratch)


def _made_up_run(folder: Path) -> Path:
    """It needs no download. Random weights and noise take as long as trained weights and speech."""
    write_corpus(folder / "corpus")
    full_size = {"preset": "xtts-v2", "slm": {"name": RANDOM_BASE}}
    tree = {
        "model": full_size if torch.cuda.is_available() else {"preset": "tiny"},
        "data": {"train": str(folder / "corpus")},
        "run_dir": str(folder / "run"),
        "phases": [
            {"name": "codec"},
            {"name": "pretrain", "freeze": ["vocoder", "aligner"]},
            *({"name": name, "freeze": ["speaker_encoder"]} for name in ("joint", "slm_adversarial")),
        ],
    }
    files.write_bytes(folder / "made-up.yaml", yaml.safe_dump(tree).encode())
    return folder / "made-up.yaml"


def _shortened(config: Config, scratch: Path, steps: int) -> dict[str, Any]:
    tree = config.model_dump(mode="json", exclude_none=True)
    for phase in tree["phases"]:
        phase.pop("epochs", None)
        phase["steps"] = steps
        phase["losses"] = {name: loss | {"start": 0} for name, loss in phase["losses"].items()}
    if config.run_dir.exists():  # Then its features need not be computed again.
        tree["data"]["cache"] = str(cache_root(config))
    never = 10**9
    tree["save"] |= {"every": never, "epochs": None, "minutes": never, "keep": 1, "best": "none", "deepspeed": "never"}
    unmonitored = {"evaluate": {"speak": False}, "report": False, "trackers": {}}
    return tree | unmonitored | {"run_dir": str(scratch / "run"), "trial": False}


def clip_seconds(rng: random.Random) -> float:
    return rng.triangular(1.1, 10.1, 8.5)


def write_corpus(folder: Path) -> None:
    """Clips of noise with made-up words, as long and as wordy as those of LJSpeech."""
    rng, noise = random.Random(0), np.random.default_rng(0)
    (folder / "wavs").mkdir(parents=True)
    lines = []
    for number in range(CLIPS):
        seconds = clip_seconds(rng)
        soundfile.write(folder / f"wavs/{number}.wav", 0.1 * noise.normal(size=round(seconds * RATE)), RATE)
        lengths = (rng.randint(2, 8) for _ in range(round(seconds * WORDS_PER_SECOND)))
        lines.append(f"{number}|{' '.join(''.join(rng.choices('etaoinshrdlucmfwypg', k=n)) for n in lengths)}.\n")
    (folder / "metadata.csv").write_text("".join(lines))


def _summarise(
    config: Config, lines: Sequence[Mapping[str, Any]], about: Mapping[str, Any], warm_up: int, steps: int
) -> Bench:
    taken, length = [line for line in lines if "step_seconds" in line], warm_up + steps
    phases = [
        _phase(config, taken[index * length + warm_up : (index + 1) * length], save_seconds)
        for index, save_seconds in enumerate(about["save_seconds"])
    ]
    model = config.model.get("base") or config.model.get("preset") or config.family
    return Bench(model, about["ranks"], about["device"], about["precision"], Path(config.deepspeed).name, steps, phases)


def _phase(config: Config, lines: Sequence[Mapping[str, Any]], save_seconds: float) -> PhaseFigures:
    seconds = sum(line["step_seconds"] for line in lines)
    speed = {
        key.removeprefix("speed/"): sum(line[key] * line["step_seconds"] for line in lines) / seconds
        for key in lines[0]
        if key.startswith("speed/")
    }
    between_saves = min(config.save.every * seconds / len(lines), 60 * config.save.minutes)
    return PhaseFigures(
        name=lines[0]["phase"],
        step_seconds=seconds / len(lines),
        peak_memory_bytes=max(line["peak_memory_bytes"] for line in lines),
        save_seconds=save_seconds,
        save_share=save_seconds / (save_seconds + between_saves),
        **speed,
    )


def _bench_rank(context: RankContext) -> None:
    trainer = train_rank(None, context)
    device = context.ranks.device
    about = {
        "ranks": context.ranks.size,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        "precision": trainer.job.precision,
        "save_seconds": trainer.save_seconds,
    }
    if trainer.job.writer:
        files.write_bytes(trainer.job.config.run_dir / ABOUT, files.to_json(about))


if __name__ == "__main__":
    supervise(_bench_rank)
