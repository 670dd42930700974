"""Query the NVIDIA driver, and suggest remedies when the installed torch build does not match it.

This module does not import torch, because `dstts doctor` uses it where torch may fail to load.
"""

import os
import re
import shutil
import subprocess

from packaging.version import Version

WHEELS = "https://download.pytorch.org/whl"
_OLDER_CUDA = Version("12.6")
_LAST_TORCH_FOR_OLDER_CUDA = Version("2.14.1")
_STABLE_TORCHAUDIO = Version("2.11")  # From this version on, torchaudio also works with later versions of torch.


def nvidia_smi_gpus() -> list[str]:
    """Return the name and driver version of each GPU that nvidia-smi lists. It ignores CUDA_VISIBLE_DEVICES."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, check=False)
    return done.stdout.strip().splitlines() if done.returncode == 0 else []


def gpus_are_hidden() -> bool:
    """Return whether CUDA_VISIBLE_DEVICES hides all GPUs on purpose, as "", -1 and Slurm's NoDevFiles do."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible is not None and not re.match(r"\s*(\d|GPU-|MIG-)", visible)


def explain_unusable_gpus(torch: str, cuda: str | None) -> str:
    """Return the cause and the remedy for a machine that has GPUs which this torch build cannot use."""
    if not cuda:
        return "there are GPUs, but this torch is a CPU build. Install torch again from PyPI."
    message = (
        f"there are GPUs, but torch cannot use them. Either the driver is too old for CUDA {cuda}, or "
        "CUDA_VISIBLE_DEVICES names none of them. Update the driver."
    )
    if Version(cuda) > _OLDER_CUDA:
        message += f" Or keep it. {older_build_remedy(torch)}"
    return message


def older_build_remedy(torch: str) -> str:
    """Return the command that installs a torch build for older drivers and older GPUs."""
    version = str(min(_release(torch), _LAST_TORCH_FOR_OLDER_CUDA))
    return (
        f"Install the cu126 build: pip install --force-reinstall --no-deps torch=={version} {torchaudio_for(version)} "
        f"--index-url {WHEELS}/cu126, then repeat that without the two options."
    )


def torchaudio_for(torch: str) -> str:
    """Return the pip requirement for the torchaudio that matches a torch version."""
    version = _release(torch)
    return f"torchaudio=={version}" if version < _STABLE_TORCHAUDIO else f"'torchaudio>={_STABLE_TORCHAUDIO}'"


def _release(version: str) -> Version:
    return Version(Version(version).base_version)
