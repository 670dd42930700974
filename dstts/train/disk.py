"""How much disk a run's checkpoints take, and whether it is there."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dstts.config.schema import Config, Save
from dstts.errors import UserError
from dstts.storage.checkpoint import saved_steps, step_folder
from dstts.train.schedule import Stage
from dstts.train.sizes import Size

FP32 = 4


@dataclass(frozen=True)
class DiskUse:
    checkpoint: int  # bytes of the largest, taken by itself
    peak: int


def disk_use(save: Save, stages: Sequence[Stage], sizes: Sequence[Mapping[str, Size]], done: int = 0) -> DiskUse:
    """Follows the saves that are planned. What a save does not change is a link, and takes no room."""
    room = save.keep + 1 + save.keeps_best  # A new checkpoint is whole before an old one goes.
    stored: dict[str, int] = {}
    written: list[int] = []
    peak = 0
    for stage, phase in zip(stages, sizes, strict=True):
        changing = {name: FP32 * size.trained * (1 + size.state_kinds) for name, size in phase.items()}
        for name, size in phase.items():
            stored[name] = max(stored.get(name, 0), changing[name] + FP32 * (size.total - size.trained))
        native = sum(changing[name] + FP32 * size.total for name, size in phase.items() if size.sharded)
        count = (stage.last_step - 1) // save.every - max(done, stage.steps_before) // save.every + 1
        count = stage.steps if save.epochs else count
        written += [sum(changing.values()) + native * (save.deepspeed == "always")] * min(count, room)
        if save.deepspeed == "last" and stage is stages[-1]:
            written[-1] += native
        at_rest = sum(stored.values()) - sum(changing.values())
        for end in range(len(written) - min(count, room), len(written)):
            peak = max(peak, at_rest + sum(written[max(0, end + 1 - room) : end + 1]))
    return DiskUse(sum(stored.values()), peak)


def check_space(config: Config, use: DiskUse) -> None:
    free = shutil.disk_usage(config.run_dir).free
    # The checkpoints that are there now will make room, but only after the next one has been written.
    needed = max(use.peak - _taken(config.run_dir), min(use.peak, use.checkpoint))
    if free < needed:
        raise UserError(
            f"{config.run_dir} has {gigabytes(free)} free, and the checkpoints need {gigabytes(needed)}. Make room, "
            "lower save.keep, or set save.deepspeed=never. If this disk grows by itself, set save.check_space=false."
        )


def gigabytes(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.1f} MB"


def _taken(run_dir: Path) -> int:
    found = (path.stat() for step in saved_steps(run_dir) for path in step_folder(run_dir, step).rglob("*"))
    return sum({status.st_ino: status.st_size for status in found}.values())
