"""`dstts doctor`: whether this machine, or each host of a hostfile, can train.

It must be able to report that torch does not load, so whatever needs torch is imported late.
Run as a module, it prints this machine's facts for the doctor on another.
"""

import json
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from pydantic import BaseModel

from dstts.errors import UserError, first_line

_HEADLINE = ("dstts", "torch", "deepspeed", "transformers")
_OLDER_BUILD = (
    "Install the cu126 build: pip install --force-reinstall --no-deps torch=={torch} torchaudio=={torchaudio} "
    "--index-url https://download.pytorch.org/whl/cu126, then repeat that without the two options."
)
SSH_SECONDS = 180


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


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    text: str

    def __str__(self) -> str:
        return f"{self.level:8}{self.text}"


def examine(hostfile: Path | None, port: int) -> Iterator[Finding]:
    hosts = None
    if hostfile:
        from dstts.train.cluster.hostfile import read_hostfile

        hosts = read_hostfile(hostfile)
    healthy = True
    for finding in _examine_hosts(hosts) if hosts else diagnose_machine(inspect_machine()):
        healthy &= finding.level != "problem"
        yield finding
    yield _all_reduce(hosts, port) if healthy else Finding("warning", "the all-reduce waits until that is mended")


def inspect_machine() -> Machine:
    required = [each for each in map(Requirement, metadata.requires("dstts") or ()) if each.marker is None]
    machine = Machine(
        python=platform.python_version(),
        versions={name: _version(name) for name in ("dstts", *(each.name for each in required))},
        required={each.name: str(each.specifier) for each in required},
        driver_sees=_nvidia_smi_gpus(),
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


def _nvidia_smi_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, check=False)
    return done.stdout.strip().splitlines() if done.returncode == 0 else []


def diagnose_machine(machine: Machine) -> Iterator[Finding]:
    yield Finding("ok", ", ".join([f"Python {machine.python}", *(f"{n} {machine.versions[n]}" for n in _HEADLINE)]))
    for name, wanted in machine.required.items():
        version = machine.versions[name]
        if version is None or not SpecifierSet(wanted).contains(version, prereleases=True):
            found = f"is {version}" if version else "is missing"
            yield Finding("problem", f"{name} {found}, and dstts needs {wanted}. Run: pip install '{name}{wanted}'")
    for name, error in machine.broken.items():
        yield Finding("problem", f"{name} does not load: {error}")
    if "torch" not in machine.broken:
        yield from _diagnose_devices(machine)


def _diagnose_devices(machine: Machine) -> Iterator[Finding]:
    older_build = _OLDER_BUILD.format_map({name: (v or "").partition("+")[0] for name, v in machine.versions.items()})
    if not machine.gpus and not machine.driver_sees:
        yield Finding("warning", "there is no GPU, so ranks run on the CPU")
    elif not machine.gpus and not machine.cuda:
        yield Finding("problem", "there are GPUs, but this torch is a CPU build. Install torch again from PyPI.")
    elif not machine.gpus:
        yield Finding(
            "problem",
            f"nvidia-smi lists '{machine.driver_sees[0]}', but torch finds no GPU. Either CUDA_VISIBLE_DEVICES hides "
            f"them all, or the driver is too old for CUDA {machine.cuda}. For an older driver: {older_build}",
        )
    for index, gpu in enumerate(machine.gpus):
        card = f"GPU {index} ({gpu.name}, {gpu.gigabytes:.0f} GB, sm_{gpu.capability[0]}{gpu.capability[1]})"
        if _too_old(gpu, machine.architectures):
            yield Finding("problem", f"{card} is too old for this torch, built for CUDA {machine.cuda}. {older_build}")
        elif gpu.failure:
            yield Finding("problem", f"{card} cannot compute: {gpu.failure}")
        else:
            yield Finding("ok", f"{card} trains in {'bf16' if gpu.capability >= (8, 0) else 'fp16'}")
    if len(machine.gpus) > 1 and (machine.shared_memory_gigabytes or 1) < 1:
        yield Finding("warning", "/dev/shm is under 1 GB, which NCCL may run out of. In Docker, add --shm-size=8g.")


def _too_old(gpu: Gpu, architectures: list[str]) -> bool:
    built_for = [divmod(int(number), 10) for name in architectures for number in re.findall(r"_(\d+)", name)]
    return bool(built_for) and gpu.capability < min(built_for)


def diagnose_cluster(machines: Mapping[str, Machine], slots: Mapping[str, int]) -> Iterator[Finding]:
    for name in _HEADLINE:
        versions = {host: (machine.versions[name] or "").partition("+")[0] for host, machine in machines.items()}
        if len(set(versions.values())) > 1:
            usual, _ = Counter(versions.values()).most_common(1)[0]
            odd = ", ".join(f"{host} has {version}" for host, version in versions.items() if version != usual)
            yield Finding("problem", f"the hosts need the same {name}: {odd}, and the others {usual}.")
    for host, machine in machines.items():
        if len(machine.gpus) < slots[host] and any(each.gpus for each in machines.values()):
            yield Finding("problem", f"{host} has {slots[host]} slots in the hostfile, but {len(machine.gpus)} GPU(s).")
    if len({gpu.name for machine in machines.values() for gpu in machine.gpus}) > 1:
        yield Finding("warning", "the GPUs are not all alike. batch.shares gives the faster ones more of each batch.")


def _examine_hosts(hosts: Mapping[str, int]) -> Iterator[Finding]:
    with ThreadPoolExecutor(32) as pool:
        answers = dict(zip(hosts, pool.map(_inspect_host, hosts), strict=True))
    for host, answer in answers.items():
        for finding in diagnose_machine(answer) if isinstance(answer, Machine) else [answer]:
            yield Finding(finding.level, f"{host}: {finding.text}")
    yield from diagnose_cluster({host: each for host, each in answers.items() if isinstance(each, Machine)}, hosts)


def _inspect_host(host: str) -> Machine | Finding:
    """As DeepSpeed will start it: with the same Python, in the same folder."""
    if host == "localhost":
        return inspect_machine()
    remote = f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join([sys.executable, '-m', __name__])}"
    command = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", host, remote]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=SSH_SECONDS)
    except FileNotFoundError:
        return Finding("problem", "ssh is not installed on this machine.")
    except subprocess.TimeoutExpired:
        return Finding("problem", f"no answer within {SSH_SECONDS} s.")
    if done.returncode == 255:
        return Finding("problem", f"ssh must log in without a password or a question. {_last_line(done.stderr)}")
    if done.returncode:
        needs = f"it needs the folder {Path.cwd()}, and dstts in {sys.executable}."
        return Finding("problem", f"{needs} {_last_line(done.stderr)}")
    return Machine.model_validate_json(_last_line(done.stdout))


def _all_reduce(hosts: Mapping[str, int] | None, port: int) -> Finding:
    import torch

    from dstts.tools import all_reduce
    from dstts.train.cluster.launcher import cluster_command, launch

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "output")
        try:
            if hosts:
                with log.open("w") as output:
                    command = cluster_command(hosts, Path(folder, "hostfile"), port, all_reduce.__name__)
                    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, check=False)
            else:
                launch(all_reduce.__name__, [], torch.cuda.device_count() or 2, log)
        except UserError as error:
            return Finding("problem", str(error))
        _, marked, rest = log.read_text(errors="replace").partition(all_reduce.MARK)
    if not marked:
        return Finding("problem", "the all-reduce failed, as shown above. NCCL_DEBUG=INFO makes NCCL say more.")
    result = json.loads(rest.splitlines()[0])
    speed = f", at {result['bandwidth']:.2f} GB/s (for dstts plan --bandwidth)" if result["ranks"] > 1 else ""
    return Finding("ok", f"an all-reduce over {result['ranks']} {result['device']} rank(s) gave the right sum{speed}")


def _last_line(text: str) -> str:
    return next(reversed(text.strip().splitlines()), "")


if __name__ == "__main__":
    print(inspect_machine().model_dump_json())
