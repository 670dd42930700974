"""Implement `dstts bench`, which times a few steps of each phase with the real trainer in a temporary run folder."""

import json
import math
import random
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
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
from dstts.tools.machine import describe_machine
from dstts.trainer.cluster.placement import training_gpus
from dstts.trainer.cluster.supervision import RankContext, supervise
from dstts.trainer.preflight import gigabytes

ABOUT = "bench.json"  # The ranks write here what metrics.jsonl does not hold.
# These describe the synthetic dataset.
CLIPS = 64
RATE = 22050
WORDS_PER_SECOND = 2.6
Lines = Sequence[Mapping[str, Any]]  # lines of metrics.jsonl


@dataclass(frozen=True)
class PhaseFigures:
    """Hold the measured speed and memory of one training phase."""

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
    save_share: float  # the fraction of a long run that saving would take, at the config's intervals
    micro_seconds: float
    shares: Sequence[float] | None


@dataclass(frozen=True)
class Parity:
    """Compare a phase on all ranks with the same steps on one rank, by speed-up and largest relative differences."""

    name: str
    speedup: float
    first_losses: float | None  # of the first step, before rounding differences have changed the weights
    first_gradient_norms: float | None  # None if none was finite, as when fp16's loss scale starts too high
    losses: float | None


@dataclass(frozen=True)
class Bench:
    """Hold the results of `dstts bench`, and format them as text or JSON."""

    model: str
    ranks: int
    device: str
    precision: str
    deepspeed: str
    steps: int
    phases: list[PhaseFigures]
    parity: list[Parity] | None = None
    parity_problem: str | None = None

    def as_text(self) -> str:
        rows = [["phase", "audio s/s", "matmul rate", "padding", "data wait", "comm. wait", "saving", "peak memory"]]
        for phase in self.phases:
            fractions = (phase.matmul_share, phase.padding, phase.data_wait, phase.communication_wait, phase.save_share)
            speed = f"{phase.audio_per_second:.{3 if phase.audio_per_second < 10 else 1}f}"
            rows.append([phase.name, speed, *(f"{each:.1%}" for each in fractions), gigabytes(phase.peak_memory_bytes)])
        title = (
            f"{self.model} on {self.ranks} x {self.device}, {self.deepspeed}, {self.precision}. "
            f"Measured over {self.steps} step(s) of each phase, after warming up."
        )
        blocks = [title, format_table(rows)]
        if self.parity:
            rows = [["against 1 rank", "speed-up", "first losses", "first gradient norms", "all losses"]]
            for each in self.parity:
                differences = (each.first_losses, each.first_gradient_norms, each.losses)
                cells = ("-" if difference is None else f"{difference:.1e}" for difference in differences)
                rows.append([each.name, f"{each.speedup:.2f}x", *cells])
            blocks.append(format_table(rows))
        return "\n\n".join(filter(None, [*blocks, self.parity_problem]))

    def as_json(self) -> str:
        machine = describe_machine().model_dump(exclude={"required", "broken", "architectures"})
        return json.dumps(asdict(self) | {"machine": machine}, indent=2)


def run_bench(
    path: Path | None, overrides: Sequence[str], ranks: int | None, steps: int, parity: bool = False
) -> Bench:
    """Benchmark a config, or a synthetic run if there is none. With `parity`, also compare it with a single rank.

    If the ranks fail, exit with their status and keep the temporary folder, which holds their logs.
    """
    config = resolve_config(path, overrides) if path else None
    # Use the disk of the real run, because saving is timed too.
    disk = next(folder for folder in config.run_dir.parents if folder.is_dir()) if config else Path.cwd()
    with files.writing(disk):
        scratch = Path(tempfile.mkdtemp(prefix="dstts-bench-", dir=disk))
    status = 0
    try:
        config = config or resolve_config(_synthetic_run(scratch), overrides)
        warm_up = 2 if config.compile else 1  # The first step counts FLOPs, so only the second one compiles.
        tree = _shortened(config, scratch, warm_up + steps)
        status, lines = _train(tree, scratch / "run", ranks)
        if status:
            raise SystemExit(status)
        bench = _summarise(config, lines, files.read_json(scratch / "run" / ABOUT), warm_up, steps)
        if not parity or bench.ranks == 1:
            return bench
        files.remove(scratch / "run")
        for section in (tree, *tree["phases"]):
            section["batch"].pop("shares", None)
        status, alone = _train(tree | {"precision": bench.precision}, scratch / "alone", ranks=1)
        if status:  # The model may need several GPUs, and the figures still hold.
            return replace(bench, parity_problem=f"One rank alone failed with status {status}, so nothing is compared.")
        pairs = zip(_by_phase(lines, warm_up + steps), _by_phase(alone, warm_up + steps), strict=True)
        return replace(bench, parity=[_compare(*pair, warm_up) for pair in pairs])
    finally:
        if not status:
            files.remove(scratch)


def _train(tree: Mapping[str, Any], run_dir: Path, ranks: int | None) -> tuple[int, Lines]:
    """Launch the ranks on a config, and return their exit status and each step's line of metrics."""
    path = run_dir.with_suffix(".yaml")
    files.write_bytes(path, yaml.safe_dump({**tree, "run_dir": str(run_dir)}).encode())
    status = launch_ranks(path, [], ranks, __name__)
    return status, [] if status else [line for line, _ in read_metrics(run_dir) if "step_seconds" in line]


def _by_phase(lines: Lines, steps: int) -> list[Lines]:
    return [lines[start : start + steps] for start in range(0, len(lines), steps)]


def _compare(many: Lines, one: Lines, warm_up: int) -> Parity:
    def difference(prefix: str, steps: int) -> float | None:
        pairs = [(a[key], b.get(key)) for a, b in zip(many[:steps], one, strict=False) for key in a if prefix in key]
        finite = [(a, b) for a, b in pairs if isinstance(a, float) and isinstance(b, float) and math.isfinite(a + b)]
        return max((abs(a - b) / (max(abs(a), abs(b)) or 1) for a, b in finite), default=None)

    seconds = [sum(line["step_seconds"] for line in lines[warm_up:]) for lines in (one, many)]
    differences = difference("loss/", 1), difference("grad_norm/", 1), difference("loss/", len(many))
    return Parity(many[0]["phase"], seconds[0] / seconds[1], *differences)


def _synthetic_run(folder: Path) -> Path:
    """Write a dataset of noise and a config for an untrained XTTS, and return the config's path.

    Nothing is downloaded. Random weights and noise take as long to train on as real weights and speech.
    """
    write_corpus(folder / "corpus")
    full_size = {"preset": "xtts-v2", "slm": {"name": RANDOM_BASE}}
    tree = {
        "model": full_size if training_gpus() else {"preset": "tiny"},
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
    """Return a copy of a config with only a few steps per phase, and with no evaluation, report or trackers."""
    tree = config.model_dump(mode="json", exclude_none=True)
    for phase in tree["phases"]:
        phase.pop("epochs", None)
        phase["steps"] = steps
        phase["losses"] = {name: loss | {"start": 0} for name, loss in phase["losses"].items()}
    if config.run_dir.exists():  # Reuse the real run's cached features.
        tree["data"]["cache"] = str(cache_root(config))
    tree["data"].setdefault("cache", str(scratch / "cache"))
    never = 10**9
    tree["save"] |= {"every": never, "epochs": None, "minutes": never, "keep": 1, "best": "none", "deepspeed": "never"}
    return tree | {"evaluate": {"speak": False}, "report": False, "trackers": {}}


def clip_seconds(rng: random.Random) -> float:
    """Draw a random clip length from a distribution like that of LJSpeech."""
    return rng.triangular(1.1, 10.1, 8.5)


def write_corpus(folder: Path) -> None:
    """Write a dataset of noise clips with nonsense transcripts, matching LJSpeech's durations and word counts."""
    rng = random.Random(0)
    noise = np.random.default_rng(0)
    (folder / "wavs").mkdir(parents=True)
    lines = []
    for number in range(CLIPS):
        seconds = clip_seconds(rng)
        soundfile.write(folder / f"wavs/{number}.wav", 0.1 * noise.normal(size=round(seconds * RATE)), RATE)
        lengths = (rng.randint(2, 8) for _ in range(round(seconds * WORDS_PER_SECOND)))
        lines.append(f"{number}|{' '.join(''.join(rng.choices('etaoinshrdlucmfwypg', k=n)) for n in lengths)}.\n")
    (folder / "metadata.csv").write_text("".join(lines))


def _summarise(config: Config, lines: Lines, about: Mapping[str, Any], warm_up: int, steps: int) -> Bench:
    by_phase = zip(_by_phase(lines, warm_up + steps), about["save_seconds"], about["micro_batching"], strict=True)
    phases = [_phase(config, own[warm_up:], save_seconds, size) for own, save_seconds, size in by_phase]
    model = Path(config.model.get("base") or config.model.get("preset") or config.family).name
    return Bench(model, about["ranks"], about["device"], about["precision"], Path(config.deepspeed).name, steps, phases)


def _phase(config: Config, lines: Lines, save_seconds: float, size: Mapping[str, Any]) -> PhaseFigures:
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
        micro_seconds=size["seconds"],
        shares=size["shares"],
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
        "micro_batching": [asdict(size) for size in trainer.micro_batching.values()],
    }
    if trainer.job.writer:
        files.write_bytes(trainer.job.config.run_dir / ABOUT, files.to_json(about))


if __name__ == "__main__":
    supervise(_bench_rank)
