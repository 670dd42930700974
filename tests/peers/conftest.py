"""Set up live comparisons with the PyPI package coqui-tts, which runs in its own virtual environment."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "coqui_side"


@pytest.fixture(scope="session")
def coqui():
    """Return a function that runs a script under Coqui's Python and returns its output.

    A bare name refers to a script in coqui_side/.
    """
    if not (python := os.environ.get("DSTTS_COQUI_PYTHON")):
        pytest.skip("needs DSTTS_COQUI_PYTHON: run `make test-peers`")

    def run(script, *arguments):
        env = os.environ | {"TRAINER_TELEMETRY": "0", "WANDB_MODE": "disabled", "CUDA_VISIBLE_DEVICES": ""}
        line = [python, SCRIPTS / script, *map(str, arguments)]
        done = subprocess.run(line, env=env, capture_output=True, text=True, timeout=1200)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
