"""Running the installed commands as a user would."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.ranks import free_port

CHECKOUT = Path(__file__).parents[2]
TRAIN = CHECKOUT / "launch/train.py"
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}


def command(program, *arguments, status=0, cwd=None, env=ON_CPU):
    """Returns all that it printed. A bare name is a program of this environment."""
    line = [Path(sys.executable).parent / program, *map(str, arguments)]
    done = subprocess.run(
        line, cwd=cwd, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def deepspeed(ranks, *arguments, **options):
    return command("deepspeed", "--num_gpus", ranks, "--master_port", free_port(), TRAIN, *arguments, **options)
