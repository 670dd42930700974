"""Check that a family gets the same losses and weights on real DeepSpeed ranks as in a plain PyTorch loop."""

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
from dstts.run import data, launch
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import find_checkpoint
from dstts.storage.run_folder import read_metrics

__all__ = ["assert_matches_plain_loop", "check_parity", "plain_loop", "recipe_of", "releasing_zero3", "without_kinks"]

# With DeepSpeed's default thresholds, a tiny model would never be sharded, which would hide bugs under ZeRO-3.
RELEASING = {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0, "stage3_max_live_parameters": 10}
_SMOOTHING_WIDTH = 0.1


def check_parity(config: Path, layouts: Sequence[tuple[int, int]] = ((1, 2), (3, 3))) -> None:
    """Train a config in fp32 on each (world size, ZeRO stage) pair, and compare each run with the plain loop.

    Every clip forms its own micro-batch, so that gradient accumulation is tested too.
    """
    with tempfile.TemporaryDirectory() as scratch:
        with without_kinks():
            expected = plain_loop(*recipe_of(config, f"run_dir={Path(scratch, 'plain')}"))
        for ranks, stage in layouts:
            run_dir = Path(scratch, f"{ranks}-{stage}")
            keys = {"run_dir": run_dir, "deepspeed": releasing_zero3(Path(scratch)) if stage == 3 else f"zero{stage}"}
            overrides = [f"{key}={json.dumps(str(value))}" for key, value in keys.items()]
            overrides += ["precision=fp32", "batch.micro_seconds=0.01", "evaluate.speak=false", "report=false"]
            assert launch.launch_ranks(config, overrides, ranks, __name__) == 0, (
                f"{ranks} rank(s) failed under ZeRO-{stage}"
            )
            assert_matches_plain_loop(run_dir, expected)


def recipe_of(path: Path, *overrides: str) -> tuple[Config, Recipe, Corpus]:
    """Load a config file and its data, and return the config, recipe and corpus that `plain_loop` takes."""
    config = resolve_config(path, overrides)
    assets, dataset, corpus = data.read_data(config, None)
    return config, family_named(config.family).recipe(config, assets, dataset), corpus


def releasing_zero3(folder: Path, **options: object) -> str:
    """Write a ZeRO-3 config that shards even the smallest weight, and return its path for the `deepspeed` key."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "zero3.json").write_text(json.dumps({"zero_optimization": {"stage": 3, **RELEASING, **options}}))
    return str(folder / "zero3.json")


def assert_matches_plain_loop(
    run_dir: Path, expected: Reference, loss_tolerance: float = 1e-4, update_tolerance: float = 5e-3
) -> None:
    """Assert that a finished run has the same losses and weights as the plain PyTorch loop.

    A weight's error is measured relative to how far training moved it, so that large weights cannot hide a wrong
    update.
    """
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
        last = expected.last[component]
        assert weights.keys() == last.keys(), f"{component} has other tensors"
        moved = {
            name: (last[name] - tensor).float().norm().item() for name, tensor in expected.first[component].items()
        }
        typical = sum(moved.values()) / len(moved)
        for name, tensor in weights.items():
            error = (tensor - last[name]).float().norm().item()
            scale = max(moved[name], typical)
            assert error <= update_tolerance * scale, f"{component}.{name} is off by {error:.3g}, and moved {scale:.3g}"


@contextmanager
def without_kinks() -> Iterator[None]:
    """Smooth the gradients of ReLU, leaky ReLU and abs around zero, while leaving their outputs unchanged.

    When an input lies within rounding error of zero, either slope is right. In a small model, that one choice can
    change a tensor's gradient by several percent, even between two plain loops.
    """

    def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
        detached = x.detach()
        slope = negative_slope + (1 - negative_slope) * (detached / _SMOOTHING_WIDTH).sigmoid()
        return torch.where(detached > 0, detached, detached * negative_slope) + (x - detached) * slope

    def relu(x: Tensor, inplace: bool = False) -> Tensor:
        return leaky_relu(x, 0)

    def absolute(x: Tensor) -> Tensor:
        return leaky_relu(x, -1) if x.requires_grad and not x.is_complex() else torch.abs(x)

    with patch.multiple(F, leaky_relu=leaky_relu, relu=relu), patch.multiple(Tensor, relu=relu, abs=absolute):
        yield


if __name__ == "__main__":  # `check_parity` starts its ranks with this module.
    with without_kinks():
        run.main()
