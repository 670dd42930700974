"""What `dstts init` writes for the families with one network."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from dstts.data.clips import Clip
from dstts.errors import UserError
from dstts.families import Wishes, quoted
from dstts.families.single_network import Origins


def opening(family: str, wishes: Wishes, clips: Sequence[Clip]) -> list[str]:
    if wishes.lora:
        raise UserError(f"--lora is for XTTS. {family} is trained whole.")
    return [f"# {len(clips)} clips, {sum(clip.audio.seconds for clip in clips) / 60:.1f} minutes.", f"family: {family}"]


def plain_starter(origins: Origins[Any], wishes: Wishes, clips: Sequence[Clip], *from_nothing: str) -> str:
    """`from_nothing` are more lines of `model` for a run without a base."""
    if wishes.base:
        model = [f"  base: {quoted(origins.settings({'base': wishes.base}, None).base)}"]
        phases = ["phases:", "  - {name: train, steps: 10000}  # a starting point"]
    else:
        model = ["  preset: ljspeech  # the original's sizes", *from_nothing]
        phases = ["# Without `phases`, it follows the original's schedule."]
    lines = [
        *opening(origins.family, wishes, clips),
        "model:",
        *model,
        *wishes.data_and_folder(),
        "save: {every: 1000, keep: 5}",
        *phases,
    ]
    return "".join(f"{line}\n" for line in lines)


def as_yaml(tree: Mapping[str, Any]) -> str:
    """The innermost sections stand on one line."""
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, default_flow_style=None, width=118).rstrip()
