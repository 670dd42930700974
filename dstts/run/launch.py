"""Start the ranks of a run, on this machine or on the hosts of a hostfile."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dstts.run.config import resolve_config
from dstts.trainer.cluster.hostfile import read_hostfile
from dstts.trainer.cluster.launcher import cluster_command, launch, status_is_explained
from dstts.trainer.cluster.placement import training_gpus
from dstts.trainer.cluster.watchdog import FAILED, RESUMING

RANK_MODULE = "dstts.run"


def launch_ranks(path: Path, overrides: Sequence[str], ranks: int | None, module: str = RANK_MODULE) -> int:
    """Start the ranks of this machine, and return their exit status."""
    gpus = training_gpus()  # Check the GPUs first, because resolving the config may download the base model.
    log = resolve_config(path, overrides).run_dir / "logs" / "launcher.log"
    status = launch(module, ["--config", str(path), *overrides], ranks, log)
    if status_is_explained(status):
        return status
    if (ranks or gpus) <= 1:  # With several ranks, the surviving ones have already reported this.
        print(f"error: rank 0 has died. It was killed, perhaps for lack of memory. {RESUMING}", file=sys.stderr)
    return FAILED


def launch_hosts(path: Path, overrides: Sequence[str], hostfile: Path, port: int) -> NoReturn:
    """Replace this process with DeepSpeed's multi-node launcher, so that signals reach the launcher directly."""
    hosts = read_hostfile(hostfile)
    command = cluster_command(hosts, resolve_config(path, overrides).run_dir / "logs" / "hostfile", port, RANK_MODULE)
    os.execv(command[0], [*command, "--config", str(path), *overrides])
