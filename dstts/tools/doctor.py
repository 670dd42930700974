"""Implement `dstts doctor`, which checks whether this machine, or each host of a hostfile, can train.

It must be able to report that torch does not load, so everything that needs torch is imported late.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet

from dstts.drivers import WHEELS, explain_unusable_gpus, older_build_remedy, torchaudio_for
from dstts.errors import UserError, short_list
from dstts.tools.machine import BYSTANDERS, IMPORTING, Gpu, Machine

_MAIN_PACKAGES = ("dstts", "torch", "deepspeed", "transformers")
_OLDEST_GPU = (5, 0)  # No torch build has kernels for an older compute capability.
INSPECTION_SECONDS = 300


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    text: str

    def __str__(self) -> str:
        return f"{self.level:8}{self.text}"


def examine(hostfile: Path | None, port: int) -> Iterator[Finding]:
    """Yield the findings on this machine or on all hosts, and then run a real all-reduce if nothing is wrong."""
    hosts = None
    if hostfile:
        from dstts.trainer.cluster.hostfile import read_hostfile

        hosts = read_hostfile(hostfile)
    healthy = True
    for finding in _examine_hosts(hosts) if hosts else _diagnose(_inspect_host("localhost")):
        healthy &= finding.level != "problem"
        yield finding
    yield _all_reduce(hosts, port) if healthy else Finding("warning", "the all-reduce waits until that is mended")


def diagnose_machine(machine: Machine) -> Iterator[Finding]:
    """Yield the findings on one machine's package versions, failed imports and GPUs."""
    yield Finding(
        "ok", ", ".join([f"Python {machine.python}", *(f"{n} {machine.versions[n]}" for n in _MAIN_PACKAGES)])
    )
    for name, wanted in machine.required.items():
        version = machine.versions[name]
        if version is None or not SpecifierSet(wanted).contains(version, prereleases=True):
            found = f"is {version}" if version else "is missing"
            yield Finding("problem", f"{name} {found}, and dstts needs {wanted}. Run: pip install '{name}{wanted}'")
    for package, broken in machine.broken.items():
        others = [part for part in broken.needed_by if part.lower() != package]
        effect = f" That breaks {short_list(others)}." if others else ""
        problem = f"{package} does not load: {broken.error.rstrip('.')}.{effect}"
        yield Finding("problem", f"{problem} {_remedy(package, machine)}")
    if "torch" not in machine.broken:
        yield from _diagnose_devices(machine)


def _remedy(package: str, machine: Machine) -> str:
    if package in BYSTANDERS:
        return (
            f"It has to be built for torch {machine.versions['torch']}. dstts does not need it, so install that "
            f"build, or run: pip uninstall {package}"
        )
    if package == "torchaudio":
        index = f"cu{machine.cuda.replace('.', '')}" if machine.cuda else "cpu"
        wanted = f"{torchaudio_for(_torch_version(machine))} --index-url {WHEELS}/{index}"
        return f"It has to match torch's version and CUDA. Run: pip install --force-reinstall --no-deps {wanted}"
    return "Install it again, or a newer version. `pip check` lists the packages that do not fit together."


def _torch_version(machine: Machine) -> str:
    return machine.versions["torch"] or "0"


def _diagnose_devices(machine: Machine) -> Iterator[Finding]:
    if not machine.gpus and not machine.driver_sees:
        yield Finding("warning", "there is no GPU, so ranks run on the CPU")
    elif not machine.gpus and machine.gpus_are_hidden:
        yield Finding("warning", "CUDA_VISIBLE_DEVICES hides all GPUs, so ranks run on the CPU")
    elif not machine.gpus:
        explanation = explain_unusable_gpus(_torch_version(machine), machine.cuda)
        yield Finding("problem", f"{explanation} nvidia-smi lists '{machine.driver_sees[0]}'.")
    for index, gpu in enumerate(machine.gpus):
        card = f"GPU {index} ({gpu.name}, {gpu.gigabytes:.0f} GB, sm_{gpu.capability[0]}{gpu.capability[1]})"
        if problem := _missing_kernels(gpu, machine):
            yield Finding("problem", f"{card} {problem}")
        elif gpu.failure:
            yield Finding("problem", f"{card} cannot compute: {gpu.failure}")
        else:
            yield Finding("ok", f"{card} trains in {_precision([gpu])}")
    yield from _diagnose_mixture(machine.gpus)
    if len(machine.gpus) > 1 and (machine.shared_memory_gigabytes or 1) < 1:
        yield Finding("warning", "/dev/shm is under 1 GB, which NCCL may run out of. In Docker, add --shm-size=8g.")


def _missing_kernels(gpu: Gpu, machine: Machine) -> str | None:
    """Explain the problem if the installed torch has no kernels for a GPU, and otherwise return None.

    A binary kernel (sm) runs on later GPUs of its own generation, and PTX (compute) runs on all later GPUs.
    """
    names = re.findall(r"(sm|compute)_(\d+)", " ".join(machine.architectures))
    built = [(kind, divmod(int(number), 10)) for kind, number in names]
    older = [(kind, major) for kind, (major, minor) in built if (major, minor) <= gpu.capability]
    if not built or any(kind == "compute" or major == gpu.capability[0] for kind, major in older):
        return None
    this = f"this torch, whose build for CUDA {machine.cuda} has no kernels for it."
    if older:
        return f"is too new for {this} Run: pip uninstall torch torchaudio && pip install torch torchaudio"
    if gpu.capability < _OLDEST_GPU:
        return f"is too old for {this} Hide it with CUDA_VISIBLE_DEVICES."
    return f"is too old for {this} {older_build_remedy(_torch_version(machine))}"


def _precision(gpus: Sequence[Gpu]) -> str:
    from dstts.trainer.engine.precision import best_precision

    return best_precision(gpu.capability for gpu in gpus)


def _diagnose_mixture(gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Warn if the GPUs support different precisions, because the oldest one then limits them all."""
    if len({_precision([gpu]) for gpu in gpus}) > 1:
        oldest = min(gpus, key=lambda gpu: gpu.capability)
        yield Finding("warning", f"together the GPUs train in {_precision(gpus)}, the best that the {oldest.name} has.")


def diagnose_cluster(machines: Mapping[str, Machine], slots: Mapping[str, int]) -> Iterator[Finding]:
    """Yield the problems between hosts: differing package versions, too few GPUs, and mixed precisions."""
    for name in _MAIN_PACKAGES:
        versions = {host: (machine.versions[name] or "").partition("+")[0] for host, machine in machines.items()}
        if len(set(versions.values())) > 1:
            usual, _ = Counter(versions.values()).most_common(1)[0]
            odd = ", ".join(f"{host} has {version}" for host, version in versions.items() if version != usual)
            yield Finding("problem", f"the hosts need the same {name}: {odd}, and the others {usual}.")
    for host, machine in machines.items():
        if len(machine.gpus) < slots[host] and any(each.gpus for each in machines.values()):
            yield Finding("problem", f"{host} has {slots[host]} slots in the hostfile, but {len(machine.gpus)} GPU(s).")
    yield from _diagnose_mixture([gpu for machine in machines.values() for gpu in machine.gpus])


def _diagnose(answer: Machine | Finding) -> Iterator[Finding]:
    return diagnose_machine(answer) if isinstance(answer, Machine) else iter([answer])


def _examine_hosts(hosts: Mapping[str, int]) -> Iterator[Finding]:
    with ThreadPoolExecutor(32) as pool:
        answers = dict(zip(hosts, pool.map(_inspect_host, hosts), strict=True))
    for host, answer in answers.items():
        for finding in _diagnose(answer):
            yield Finding(finding.level, f"{host}: {finding.text}")
    yield from diagnose_cluster({host: each for host, each in answers.items() if isinstance(each, Machine)}, hosts)


def _inspect_host(host: str) -> Machine | Finding:
    """Collect a host's details in a subprocess, with the same Python and working folder that DeepSpeed will use."""
    command = [sys.executable, "-m", Machine.__module__]
    if host != "localhost":
        remote = f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join(command)}"
        command = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", host, remote]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=INSPECTION_SECONDS
        )
    except FileNotFoundError:
        return Finding("problem", "ssh is not installed on this machine.")
    except subprocess.TimeoutExpired:
        return Finding("problem", f"no answer within {INSPECTION_SECONDS} s.")
    if done.returncode == 0:
        return Machine.model_validate_json(_last_line(done.stdout))
    _, begun, rest = done.stderr.rpartition(IMPORTING)
    if begun:
        part, _, later_output = rest.partition("\n")
        crash = f"Python crashed with status {done.returncode} at {part}, which may not fit this torch or machine."
        return Finding("problem", f"{crash} {_last_line(later_output)}".rstrip())
    if done.returncode == 255:
        return Finding("problem", f"ssh must log in without a password or a question. {_last_line(done.stderr)}")
    needs = f"it needs the folder {Path.cwd()}, and dstts in {sys.executable}."
    return Finding("problem", f"{needs} {_last_line(done.stderr)}")


def _all_reduce(hosts: Mapping[str, int] | None, port: int) -> Finding:
    import torch

    from dstts.tools import all_reduce
    from dstts.trainer.cluster.launcher import cluster_command, launch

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
