"""Real ranks for tests: processes forked from a server that has done the slow imports once."""

import multiprocessing
import os
import socket
import sys
import tempfile
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

TIMEOUT = 300
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preload"])


class Outcome(NamedTuple):
    statuses: list[int]
    output: str  # of all ranks


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_ranks(count, function, *arguments, check=True):
    with tempfile.TemporaryDirectory() as folder:
        output, port = Path(folder, "output"), free_port()
        output.touch()
        ranks = [
            _CONTEXT.Process(target=_as_rank, args=(rank, count, port, output, function, arguments))
            for rank in range(count)
        ]
        for process in ranks:
            process.start()
        patience = TIMEOUT
        while (running := [p.sentinel for p in ranks if p.exitcode is None]) and wait(running, patience):
            if any(process.exitcode for process in ranks):
                patience = 10  # The others may be waiting for the one that failed.
        for process in ranks:
            process.kill()
            process.join()
        outcome = Outcome([process.exitcode for process in ranks], output.read_text())
    assert not check or outcome.statuses == [0] * count, outcome.output
    return outcome


def _as_rank(rank, count, port, output, function, arguments):
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    with output.open("a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    function(*arguments)
