"""Start training processes with DeepSpeed's launchers, on this machine or on the hosts of a hostfile."""

import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from dstts import files
from dstts.errors import EXIT_STATUS, UserError
from dstts.trainer.cluster.placement import training_gpus
from dstts.trainer.cluster.stopping import SIGNALS
from dstts.trainer.cluster.watchdog import FAILED
from dstts.trainer.internals import CLUSTER_LAUNCHER, node_command


def launch(module: str, arguments: Sequence[str], ranks: int | None, log: Path) -> int:
    """Run `python -m module` once per rank, and return the exit status. By default, start one rank per GPU, or one."""
    devices = choose_devices(os.environ.get("CUDA_VISIBLE_DEVICES"), training_gpus(), ranks)
    # The `deepspeed` command would start this same module, but it ignores CUDA_VISIBLE_DEVICES beside --num_gpus,
    # and does not pass signals on.
    with socket.create_server(("127.0.0.1", 0)) as probe:  # The system picks a free port.
        command = [*node_command(devices, probe.getsockname()[1], module), *arguments]
    with files.writing(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        output = log.open("a")
    received: list[int] = []

    def forward_signal(number: int, frame: object) -> None:
        received.append(number)
        if not _signal_ranks(launcher.pid, module, number):
            launcher.kill()

    # The launcher inherits this mask, and so receives no signal. It would give the ranks only 30 s to save.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    wanted = [number for number in SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    handlers = {}
    try:
        with output, subprocess.Popen(command, stdout=output) as launcher:
            handlers = {number: signal.signal(number, forward_signal) for number in wanted}
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            status = launcher.wait()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 128 + received[0] if received and status < 0 else status


def status_is_explained(status: int) -> bool:
    """Return whether ranks that exit with this status have succeeded or already printed the reason."""
    return status in (0, FAILED, EXIT_STATUS) or status - 128 in SIGNALS


def choose_devices(visible: str | None, count: int, ranks: int | None) -> list[str]:
    """Return the entries of CUDA_VISIBLE_DEVICES for the ranks, one each, given that `count` GPUs are visible."""
    if count == 0:
        return ["-1"] * (ranks or 1)  # An index would bring back the GPUs that the user has hidden.
    if ranks and ranks > count:
        raise UserError(f"--ranks is {ranks}, but {count} GPU(s) are visible. Each rank needs its own.")
    names = [name.strip() for name in visible.split(",")] if visible else list(map(str, range(count)))
    return names[: ranks or count]


def cluster_command(hosts: Mapping[str, int], clean_copy: Path, port: int, module: str) -> list[str]:
    """Return the `deepspeed` command that runs a module on several hosts, and write a hostfile that it can parse."""
    if len(hosts) > 1 and not shutil.which("pdsh"):
        raise UserError("starting on several hosts needs pdsh. Install it on this one, or use --no_ssh on each.")
    files.write_bytes(clean_copy, "".join(f"{host} slots={slots}\n" for host, slots in hosts.items()).encode())
    command = [sys.executable, "-m", CLUSTER_LAUNCHER, f"--hostfile={clean_copy}", f"--master_port={port}"]
    first = next(iter(hosts))
    with suppress(ValueError):  # For a name, DeepSpeed asks that host for its address.
        command.append(f"--master_addr={ipaddress.ip_address(first.replace('localhost', '127.0.0.1'))}")
    # With one host, DeepSpeed would start the ranks here, whichever host that is.
    here = len(hosts) == 1 and first in ("localhost", "127.0.0.1", socket.gethostname())
    return [*command, "--no_ssh_check" if here else "--force_multi", "--quiet", "--no_local_rank", "--module", module]


def _signal_ranks(launcher: int, module: str, number: int) -> bool:
    """Send a signal to each rank that the launcher has started, and return whether there was any."""
    reached = False
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(launcher).children():
            with suppress(psutil.NoSuchProcess):
                if module in child.cmdline():
                    child.send_signal(number)
                    reached = True
    return reached
