"""Collect this machine's package versions and GPUs, and test whether its libraries can be imported.

`dstts doctor` runs this module in a subprocess, locally or over ssh, so that it survives a library that crashes.
"""

import os
import platform
import re
import shutil
import sys
import traceback
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name

from packaging.requirements import Requirement
from pydantic import BaseModel

from dstts.drivers import gpus_are_hidden, nvidia_smi_gpus
from dstts.errors import first_line

# A run imports these, some only hours after it starts. Transformers loads a class only on first access.
_IMPORTS = {
    "torchaudio": "torchaudio.transforms",
    "soundfile": "soundfile",
    "DeepSpeed": "deepspeed",
    "WavLM": "transformers.models.wavlm.modeling_wavlm",
    "Whisper": "transformers.models.whisper.modeling_whisper",
    "Whisper's processor": "transformers:WhisperProcessor",
    "reading peft adapters": "peft",
    "the Hub's client": "huggingface_hub:snapshot_download",
    "Parquet": "pyarrow.parquet",
    "the report": "matplotlib.figure",
    "Distill-MOS": "distillmos",
    "wandb": "wandb",
    "the run": "dstts.run",
    "the trainer": "dstts.trainer.loop",
}
# These are built for one torch version. Transformers, peft or DeepSpeed import them whenever they are installed.
BYSTANDERS = ("torchvision", "torchao", "torchcodec", "flash_attn", "xformers", "bitsandbytes", "apex", "timm")
IMPORTING = "dstts doctor imports "


class Gpu(BaseModel):
    name: str
    capability: tuple[int, int]
    gigabytes: float
    failure: str | None = None  # This is the error from a small test matrix multiplication.


class Broken(BaseModel):
    error: str
    needed_by: list[str] = []


class Machine(BaseModel):
    python: str
    versions: dict[str, str | None]  # None means that the package is not installed.
    required: dict[str, str]
    broken: dict[str, Broken] = {}  # The keys are the packages that failed to import.
    system: str = ""
    cpu: str = ""
    cores: int | None = None
    memory_gigabytes: float = 0
    cuda: str | None = None  # This is the CUDA version that torch was built for.
    architectures: list[str] = []  # torch has kernels for these GPU architectures.
    gpus: list[Gpu] = []
    driver_sees: list[str] = []  # nvidia-smi lists these GPUs.
    gpus_are_hidden: bool = False
    shared_memory_gigabytes: float | None = None


def describe_machine() -> Machine:
    """Return this machine's package versions and hardware, without anything that names the user or the host."""
    machine = _describe_without_torch()
    _add_gpus(machine)
    return machine


def inspect_machine() -> Machine:
    """Return this machine's package versions and hardware, along with each library that fails to import."""
    machine = _describe_without_torch()
    if _try_import("torch", "torch", machine):
        _add_gpus(machine)
        families = {f"the family {each.name}": each.value for each in metadata.entry_points(group="dstts.families")}
        for part, target in (_IMPORTS | families).items():
            _try_import(part, target, machine)
    return machine


def _describe_without_torch() -> Machine:
    required = [each for each in map(Requirement, metadata.requires("dstts") or ()) if each.marker is None]
    cpu = re.search("model name.*: (.+)", Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else None
    return Machine(
        python=platform.python_version(),
        versions={name: _version(name) for name in ("dstts", *(each.name for each in required))},
        required={each.name: str(each.specifier) for each in required},
        system=platform.platform(),
        cpu=cpu[1] if cpu else platform.machine(),
        cores=os.cpu_count(),
        memory_gigabytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30,
        driver_sees=nvidia_smi_gpus(),
        gpus_are_hidden=gpus_are_hidden(),
        shared_memory_gigabytes=shutil.disk_usage("/dev/shm").total / 2**30 if Path("/dev/shm").is_dir() else None,
    )


def _try_import(part: str, target: str, machine: Machine) -> bool:
    print(f"{IMPORTING}{part}", file=sys.stderr, flush=True)  # After a crash, the last such line names the cause.
    try:
        resolve_name(target)
    except Exception as error:  # noqa: BLE001 (a library that does not fit raises anything)
        package, cause = _failing_package(error, target)
        machine.broken.setdefault(package, Broken(error=first_line(cause))).needed_by.append(part)
        return False
    return True


def _failing_package(error: BaseException, target: str) -> tuple[str, BaseException]:
    """Return the package whose import really failed, and the root cause of the error.

    Transformers reports a failure in any dependency as if one of its own classes were missing.
    """
    importing = [target]
    while True:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        importing += [frame.f_globals["__name__"] for frame in frames if frame.f_code.co_name == "<module>"]
        if error.__cause__ is None:
            break
        error = error.__cause__
    packages = [re.split("[.:]", name)[0] for name in importing]
    if packages[-1] == "dstts" and isinstance(error, ModuleNotFoundError) and error.name:
        return error.name.partition(".")[0], error
    return next((each for each in reversed(packages) if each in BYSTANDERS), packages[-1]), error


def _add_gpus(machine: Machine) -> None:
    import torch

    machine.cuda = torch.version.cuda
    machine.architectures = torch.cuda.get_arch_list()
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


if __name__ == "__main__":
    print(inspect_machine().model_dump_json())
