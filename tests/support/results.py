"""Reading what a run wrote, and comparing it."""

import json

import pytest
import torch

from dstts.storage.checkpoint import newest_checkpoint


def metrics(run_dir):
    return [json.loads(line) for line in (run_dir / "metrics.jsonl").read_text().splitlines()]


def timeless_metrics(run_dir):
    measured = ("step_seconds", "peak_memory_bytes", "speed/")
    return [{key: value for key, value in line.items() if not key.startswith(measured)} for line in metrics(run_dir)]


def values(run_dir, kind):
    """For each line that has `kind/NAME` keys, those values by NAME."""
    lines = ({k.split("/")[1]: v for k, v in line.items() if k.startswith(f"{kind}/")} for line in metrics(run_dir))
    return [line for line in lines if line]


def assert_matches_plain_loop(run_dir, expected, loss_tolerance, update_tolerance):
    """Weights are judged by how far they moved, so that a wrong update cannot hide behind large weights."""
    losses, first, last = expected
    assert values(run_dir, "loss") == [pytest.approx(step, rel=loss_tolerance) for step in losses]
    checkpoint = newest_checkpoint(run_dir)
    assert checkpoint.manifest.components
    for component in checkpoint.manifest.components:
        weights = checkpoint.weights(component)
        assert weights.keys() == last[component].keys()
        moved = {name: (last[component][name] - tensor).float().norm() for name, tensor in first[component].items()}
        typical = torch.stack(list(moved.values())).mean()
        for name, tensor in weights.items():
            error = (tensor - last[component][name]).float().norm()
            assert error <= update_tolerance * max(moved[name], typical), f"{component}.{name}"


def assert_same_checkpoint(ours, theirs):
    """Bit for bit: the manifests hold a checksum of every file."""
    ours.verify()
    assert ours.manifest.files == theirs.manifest.files
    assert ours.manifest.position == theirs.manifest.position
    assert ours.manifest.components == theirs.manifest.components
