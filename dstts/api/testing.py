"""Checks that a family keeps the promise: real DeepSpeed ranks give the losses and weights of a plain loop."""

import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts import run
from dstts.api.plain_loop import Reference, plain_loop
from dstts.api.registry import family_named
from dstts.api.spec import Recipe
from dstts.config.schema import Config
from dstts.data.corpus import Corpus
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.run.launch import launch_ranks
from dstts.storage.checkpoint import find_checkpoint
from dstts.storage.run_folder import read_metrics

__all__ = ["assert_matches_plain_loop", "check_parity", "plain_loop", "recipe_of", "releasing_zero3", "without_kinks"]

# With DeepSpeed's thresholds, a tiny model would never be partitioned, and ZeRO-3's faults would stay hidden.
RELEASING = {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0, "stage3_max_live_parameters": 10}
_BEND = 0.1


def check_parity(config: Path, layouts: Sequence[tuple[int, int]] = ((1, 2), (3, 3))) -> None:
    """Train a config in fp32 on each layout, a number of ranks and a ZeRO stage, with a micro-batch for each clip."""
    with tempfile.TemporaryDirectory() as scratch:
        with without_kinks():
            expected = plain_loop(*recipe_of(config, f"run_dir={Path(scratch, 'plain')}"))
        for ranks, stage in layouts:
            run_dir = Path(scratch, f"{ranks}-{stage}")
            keys = {"run_dir": run_dir, "deepspeed": releasing_zero3(Path(scratch)) if stage == 3 else f"zero{stage}"}
            overrides = [f"{key}={json.dumps(str(value))}" for key, value in keys.items()]
            overrides += ["precision=fp32", "batch.micro_seconds=0.01", "evaluate.speak=false", "report=false"]
            assert launch_ranks(config, overrides, ranks, __name__) == 0, f"{ranks} rank(s) failed under ZeRO-{stage}"
            assert_matches_plain_loop(run_dir, expected)


def recipe_of(path: Path, *overrides: str) -> tuple[Config, Recipe, Corpus]:
    """What `plain_loop` takes."""
    config = resolve_config(path, overrides)
    assets, dataset, corpus = read_data(config, None)
    return config, family_named(config.family).recipe(config, assets, dataset), corpus


def releasing_zero3(folder: Path, **options: object) -> str:
    """Writes a config for the key `deepspeed`, under which even the smallest weight is partitioned."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "zero3.json").write_text(json.dumps({"zero_optimization": {"stage": 3, **RELEASING, **options}}))
    return str(folder / "zero3.json")


def assert_matches_plain_loop(
    run_dir: Path, expected: Reference, loss_tolerance: float = 1e-4, update_tolerance: float = 5e-3
) -> None:
    """Weights are judged by how far they moved, so that a wrong update cannot hide behind large weights."""
    lines = [line for line, _ in read_metrics(run_dir) if "clips" in line]
    assert len(lines) == len(expected.losses), f"the run took {len(lines)} steps, not {len(expected.losses)}"
    for line, wanted in zip(lines, expected.losses, strict=True):
        losses = {key.removeprefix("loss/"): value for key, value in line.items() if key.startswith("loss/")}
        assert losses.keys() == wanted.keys(), f"step {line['step']} has the losses {list(losses)}, not {list(wanted)}"
        for name, loss in losses.items():
            close = loss is not None and math.isclose(loss, wanted[name], rel_tol=loss_tolerance, abs_tol=1e-12)
            assert close, f"the {name} loss of step {line['step']} is {loss}, not {wanted[name]}"
    checkpoint, _ = find_checkpoint(run_dir)
    assert checkpoint.manifest.components, "the run has stored no weights"
    for component in checkpoint.manifest.components:
        weights = checkpoint.weights(component)
        first = expected.first[component]
        last = expected.last[component]
        assert weights.keys() == last.keys(), f"{component} has other tensors"
        moved = {name: (last[name] - tensor).float().norm().item() for name, tensor in first.items()}
        typical = sum(moved.values()) / len(moved)
        for name, tensor in weights.items():
            error = (tensor - last[name]).float().norm().item()
            scale = max(moved[name], typical)
            assert error <= update_tolerance * scale, f"{component}.{name} is off by {error:.3g}, and moved {scale:.3g}"


@contextmanager
def without_kinks() -> Iterator[None]:
    """Every value stays, but the slopes of ReLUs and absolute values change gradually, and not at once.

    Where a unit lies within rounding of a kink, either slope is right. In a small model, that one choice can move a
    tensor's gradient by several percent, between two plain loops too.
    """

    def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
        held = x.detach()
        slope = negative_slope + (1 - negative_slope) * (held / _BEND).sigmoid()
        return torch.where(held > 0, held, held * negative_slope) + (x - held) * slope

    def relu(x: Tensor, inplace: bool = False) -> Tensor:
        return leaky_relu(x, 0)

    def absolute(x: Tensor) -> Tensor:
        return leaky_relu(x, -1) if x.requires_grad and not x.is_complex() else torch.abs(x)

    with patch.multiple(F, leaky_relu=leaky_relu, relu=relu), patch.multiple(Tensor, relu=relu, abs=absolute):
        yield


if __name__ == "__main__":  # a rank of `check_parity`
    with without_kinks():
        run.main()
