"""From the lines of a short run's metrics.jsonl to a figure for each phase, and to a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dstts.config.schema import Config
from dstts.tables import aligned
from dstts.train.preflight import gigabytes

ABOUT = "bench.json"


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


def summarise(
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


def as_text(bench: Bench) -> str:
    rows = [["phase", "audio s/s", "matmul rate", "padding", "data wait", "comm. wait", "saving", "peak memory"]]
    for phase in bench.phases:
        shares = (phase.matmul_share, phase.padding, phase.data_wait, phase.communication_wait, phase.save_share)
        speed = f"{phase.audio_per_second:.{3 if phase.audio_per_second < 10 else 1}f}"
        rows.append([phase.name, speed, *(f"{share:.1%}" for share in shares), gigabytes(phase.peak_memory_bytes)])
    title = (
        f"{bench.model} on {bench.ranks} x {bench.device}, {bench.deepspeed}, {bench.precision}. "
        f"Over {bench.steps} step(s) of each phase, after warming up."
    )
    return "\n".join([title, "", *aligned(rows)])
