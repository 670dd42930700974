"""What the facts of a machine mean for training."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from packaging.specifiers import SpecifierSet

from dstts.tools.doctor.machine import Gpu, Machine

_HEADLINE = ("dstts", "torch", "deepspeed", "transformers")
_OLDER_BUILD = (
    "Install the cu126 build: pip install --force-reinstall --no-deps torch=={torch} torchaudio=={torchaudio} "
    "--index-url https://download.pytorch.org/whl/cu126, then repeat that without the two options."
)


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    text: str

    def __str__(self) -> str:
        return f"{self.level:8}{self.text}"


def judge_machine(machine: Machine) -> Iterator[Finding]:
    yield Finding("ok", ", ".join([f"Python {machine.python}", *(f"{n} {machine.versions[n]}" for n in _HEADLINE)]))
    for name, wanted in machine.required.items():
        if (version := machine.versions[name]) is None or not SpecifierSet(wanted).contains(version, prereleases=True):
            found = f"is {version}" if version else "is missing"
            yield Finding("problem", f"{name} {found}, and dstts needs {wanted}. Run: pip install '{name}{wanted}'")
    for name, error in machine.broken.items():
        yield Finding("problem", f"{name} does not load: {error}")
    if "torch" not in machine.broken:
        yield from _judge_devices(machine)


def _judge_devices(machine: Machine) -> Iterator[Finding]:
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


def judge_cluster(machines: Mapping[str, Machine], slots: Mapping[str, int]) -> Iterator[Finding]:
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
