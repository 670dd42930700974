"""Read and compare the metrics and checkpoints that a run has written."""

import json


def metrics(run_dir):
    return [json.loads(line) for line in (run_dir / "metrics.jsonl").read_text().splitlines()]


def timeless_metrics(run_dir):
    measured = ("step_seconds", "peak_memory_bytes", "speed/")
    return [{key: value for key, value in line.items() if not key.startswith(measured)} for line in metrics(run_dir)]


def values(run_dir, kind):
    """Return the `kind/NAME` metrics by NAME, for each line of the log that has any."""
    lines = ({k.split("/")[1]: v for k, v in line.items() if k.startswith(f"{kind}/")} for line in metrics(run_dir))
    return [line for line in lines if line]


def assert_same_checkpoint(ours, theirs):
    """Assert that two checkpoints are bit-identical, using the checksums in their manifests."""
    ours.verify()
    assert ours.manifest.files == theirs.manifest.files
    assert ours.manifest.position == theirs.manifest.position
    assert ours.manifest.components == theirs.manifest.components
