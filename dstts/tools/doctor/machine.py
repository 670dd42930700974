"""The facts of one machine. Run as a module, it prints them for the doctor on another."""

import platform
import shutil
import subprocess
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import Requirement
from pydantic import BaseModel

from dstts.errors import first_line


class Gpu(BaseModel):
    name: str
    capability: tuple[int, int]
    gigabytes: float
    failure: str | None = None  # of a small matrix product


class Machine(BaseModel):
    python: str
    versions: dict[str, str | None]  # None: not installed
    required: dict[str, str]
    broken: dict[str, str] = {}  # what does not import, and why
    cuda: str | None = None  # that torch was built for
    architectures: list[str] = []  # that it has kernels for
    gpus: list[Gpu] = []
    driver_sees: list[str] = []  # the GPUs that nvidia-smi lists
    shared_memory_gigabytes: float | None = None


def look_around() -> Machine:
    required = [each for each in map(Requirement, metadata.requires("dstts") or ()) if each.marker is None]
    machine = Machine(
        python=platform.python_version(),
        versions={name: _version(name) for name in ("dstts", *(each.name for each in required))},
        required={each.name: str(each.specifier) for each in required},
        driver_sees=_ask_driver(),
        shared_memory_gigabytes=shutil.disk_usage("/dev/shm").total / 2**30 if Path("/dev/shm").is_dir() else None,
    )
    for name in ("torch", "torchaudio", "soundfile"):  # those with compiled parts that must fit the machine
        try:
            import_module(name)
        except (ImportError, OSError, RuntimeError) as error:
            machine.broken[name] = first_line(error)
    if "torch" not in machine.broken:
        _add_gpus(machine)
    return machine


def _add_gpus(machine: Machine) -> None:
    import torch

    machine.cuda, machine.architectures = torch.version.cuda, torch.cuda.get_arch_list()
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        card = torch.cuda.get_device_properties(index)
        gpu = Gpu(name=card.name, capability=(card.major, card.minor), gigabytes=card.total_memory / 2**30)
        try:
            square = torch.ones(8, 8, device=f"cuda:{index}")
            (square @ square).sum().item()
        except RuntimeError as error:
            gpu.failure = first_line(error)
        machine.gpus.append(gpu)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _ask_driver() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, check=False)
    return done.stdout.strip().splitlines() if done.returncode == 0 else []


if __name__ == "__main__":
    print(look_around().model_dump_json())
