"""Start real ranks for tests, by forking them from a server that has done the slow imports once."""

import multiprocessing
import os
import socket
import sys
import tempfile
import time
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

TIMEOUT = 300  # This limits the seconds without any output, since a whole run's time depends on the machine's load.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preload"])


class Outcome(NamedTuple):
    statuses: list[int | None]  # None means that the rank had not exited by itself.
    output: str  # This is the combined output of all ranks.

    def errors(self):
        return [line for line in self.output.splitlines() if line.startswith("error: ")]


class Started(NamedTuple):
    processes: list
    output: Path

    def finish(self):
        while running := [process.sentinel for process in self.processes if process.exitcode is None]:
            failed = any(process.exitcode for process in self.processes)  # The others may be waiting for that one.
            printed = self.output.stat().st_size
            if not wait(running, 5 if failed else TIMEOUT) and (failed or self.output.stat().st_size == printed):
                break
        return Outcome([process.exitcode for process in self.processes], self.output.read_text())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


@contextmanager
def start_ranks(slots, function, *arguments):
    """Start ranks that each call a function. `slots` is their number, or a list with the number on each node."""
    slots = [slots] if isinstance(slots, int) else slots
    places = [(node, local) for node, count in enumerate(slots) for local in range(count)]
    shared = {"WORLD_SIZE": len(places), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with tempfile.TemporaryDirectory() as folder:
        (output := Path(folder, "output")).touch()
        processes = []
        try:
            for rank, (node, local) in enumerate(places):
                variables = shared | {"RANK": rank, "LOCAL_RANK": local, "CROSS_RANK": node}
                process = _CONTEXT.Process(target=_as_rank, args=(variables, output, function, arguments))
                process.start()
                processes.append(process)
            yield Started(processes, output)
        finally:
            for process in processes:
                process.kill()
                process.join()


def run_ranks(slots, function, *arguments, check=True):
    with start_ranks(slots, function, *arguments) as started:
        outcome = started.finish()
    assert not check or set(outcome.statuses) == {0}, f"{outcome.output}\nexit statuses: {outcome.statuses}"
    return outcome


def _as_rank(variables, output, function, arguments):
    os.environ.update({name: str(value) for name, value in variables.items()})
    with output.open("a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    function(*arguments)
