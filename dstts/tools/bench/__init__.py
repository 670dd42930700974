"""`dstts bench`: a few steps of each phase through the real trainer, in a run folder that is thrown away."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from dstts import files
from dstts.config.schema import Config
from dstts.data.cache import cache_root
from dstts.nn.slm import RANDOM_BASE
from dstts.run.config import resolve_config
from dstts.run.launch import launch_ranks
from dstts.storage.run_folder import read_metrics
from dstts.tools.bench.corpus import write_corpus
from dstts.tools.bench.figures import ABOUT, Bench, summarise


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
        if status := launch_ranks(scratch / "run.yaml", [], ranks, f"{__name__}.rank"):
            raise SystemExit(status)
        lines = [line for line, _ in read_metrics(scratch / "run")]
        return summarise(config, lines, files.read_json(scratch / "run" / ABOUT), warm_up, steps)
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
    unwatched = {"evaluate": {"speak": False}, "report": False, "trackers": {}}
    return tree | unwatched | {"run_dir": str(scratch / "run"), "trial": False}
