"""Starting the ranks of one machine with DeepSpeed's launcher."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from dstts.errors import UserError
from dstts.files import writing


def launch(module: str, arguments: Sequence[str], ranks: int | None, log: Path) -> int:
    """Run `python -m module` once per rank, and return the exit status. The default is a rank per GPU, or one."""
    devices = base64.urlsafe_b64encode(json.dumps({"localhost": _devices(ranks)}).encode()).decode()
    # The `deepspeed` command would start this same module, but it ignores CUDA_VISIBLE_DEVICES beside --num_gpus,
    # and does not pass signals on.
    command = [sys.executable, "-m", "deepspeed.launcher.launch", f"--world_info={devices}", "--no_local_rank"]
    command += ["--master_addr=127.0.0.1", f"--master_port={_free_port()}", "--module", module, *arguments]
    with writing(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        output = log.open("a")
    with output, subprocess.Popen(command, stdout=output) as launcher:
        previous = {
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: launcher.terminate()),
            signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: launcher.terminate()),
        }
        status = launcher.wait()
        for number, handler in previous.items():
            signal.signal(number, handler)
    return status


def _devices(ranks: int | None) -> list[str]:
    count = torch.cuda.device_count()
    if count == 0:
        return [str(slot) for slot in range(ranks or 1)]
    if ranks and ranks > count:
        raise UserError(f"--ranks is {ranks}, but {count} GPU(s) are visible. Each rank needs its own.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    return [name.strip() for name in visible.split(",")][: ranks or count]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
