"""Run the installed commands in subprocesses, as a user would."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.ranks import free_port

CHECKOUT = Path(__file__).parents[2]
TRAIN = CHECKOUT / "launch/train.py"
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}


def installed(program):
    """Find a program of this environment, also on PATH, since `pip install --target` does not put it beside Python."""
    return shutil.which(program, path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))


def command(program, *arguments, status=0, cwd=None, env=ON_CPU):
    """Run a program, assert its exit status, and return all that it printed."""
    line = [installed(program), *map(str, arguments)]
    done = subprocess.run(
        line, cwd=cwd, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@contextmanager
def started(program, *arguments, log, cwd=None, env=ON_CPU):
    """Start a program in the background, in a process group of its own that is killed when the block ends."""
    line = [installed(program), *map(str, arguments)]
    with log.open("w") as output:
        process = subprocess.Popen(line, cwd=cwd, env=os.environ | env, stdout=output, stderr=output, process_group=0)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def deepspeed(ranks, *arguments, **options):
    return command("deepspeed", "--num_gpus", ranks, "--master_port", free_port(), TRAIN, *arguments, **options)
