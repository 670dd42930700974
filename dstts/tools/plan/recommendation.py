"""Find the fastest DeepSpeed setting that fits given hardware. `dstts plan` prints it, and `dstts init` writes it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dstts.api.registry import family_named
from dstts.tools.plan.budget import GB, Memory
from dstts.tools.plan.estimator import Estimator, Setting, Workload
from dstts.tools.plan.hardware import HEADROOM, Hardware
from dstts.trainer.preflight import gigabytes
from dstts.trainer.sampler import MicroBatching
from dstts.trainer.schedule import PlannedPhase

USEFUL_SECONDS = 30  # Under `auto`, a setting counts as fitting only if it has memory for micro-batches this large.
MAX_RANKS = 64  # The advice suggests no larger world size.
_LORA = "model.lora.rank=16"


@dataclass(frozen=True)
class Recommendation:
    """Hold the recommended DeepSpeed setting and its peak memory, or the remedies if no setting fits."""

    hardware: Hardware
    setting: Setting  # If none fits, this is the one that needs the least memory.
    peak: Memory
    fits: bool
    remedies: tuple[str, ...] = ()  # what would fit instead

    def __str__(self) -> str:
        hardware = self.hardware
        needs = f"{gigabytes(hardware.used(self.peak))} a {hardware.kind}"
        if hardware.on_gpu:
            needs += f", and {gigabytes(self.peak.host)} of host memory for each"
        if self.fits:
            return f"Recommended: {self.setting} ({needs})."
        lines = [f"No setting fits {hardware}. The smallest is {self.setting} ({needs}). Any of these would fit:"]
        return "\n  ".join([*lines, *self.remedies])


def recommend(estimator: Estimator) -> Recommendation:
    """Return the fastest setting that fits, or else the smallest one and what would make the run fit."""
    if setting := fastest_setting(estimator):
        return Recommendation(estimator.hardware, setting, estimator.peak(setting), fits=True)
    *_, smallest = _candidates(estimator)
    peak = estimator.peak(smallest)
    remedies = [
        *_with_other_keys(estimator),
        *_with_more_ranks(estimator),
        *_with_more_memory(estimator.hardware, peak),
    ]
    return Recommendation(estimator.hardware, _as_configured(estimator, smallest), peak, False, tuple(remedies))


def fastest_setting(estimator: Estimator) -> Setting | None:
    """Return the fastest DeepSpeed setting whose memory fits the hardware, or None if there is none."""
    return next((_as_configured(estimator, each) for each in _candidates(estimator) if _fits(estimator, each)), None)


def _as_configured(estimator: Estimator, setting: Setting) -> Setting:
    """Remove the micro-batch size from a setting if the config has `auto`, so that the trainer finds it."""
    if any(phase.batch.given_micro_seconds for phase in estimator.workload.phases):
        return setting
    return replace(setting, micro_seconds=None)


def _candidates(estimator: Estimator) -> Iterator[Setting]:
    """Yield DeepSpeed settings to try, from the fastest to the slowest.

    Activation checkpointing makes a step about a third slower, and offloading to the CPU slows it far more.
    """
    stages = ["zero2", "zero3"]
    on_device = stages if estimator.hardware.ranks > 1 else ["zero2"]
    offloaded = [f"{name}_offload" for name in stages] if estimator.hardware.on_gpu else []
    half = max(phase.batch.given_micro_seconds or USEFUL_SECONDS for phase in estimator.workload.phases) / 2
    one_clip = 1
    yield from (Setting(name, recompute) for name in on_device for recompute in (False, True))
    yield from (Setting(name, True, micro) for micro in (half, one_clip) for name in on_device)
    yield from (Setting(name, True, micro) for micro in (None, half, one_clip) for name in offloaded)


def _fits(estimator: Estimator, setting: Setting) -> bool:
    phases = estimator.workload.phases[::-1]  # The later phases tend to be the larger.
    offloaded = setting.deepspeed.endswith("_offload")
    # Tracing the activations is slow, so it waits until the weights alone fit.
    cases: list[tuple[PlannedPhase, MicroBatching | None]] = [(phase, None) for phase in phases]
    for phase in phases:
        seconds = setting.micro_seconds or phase.batch.given_micro_seconds or USEFUL_SECONDS
        cases.append((phase, MicroBatching(seconds, phase.batch.shares)))
    return all(estimator.hardware.holds(estimator.memory(phase, setting, size), offloaded) for phase, size in cases)


def _with_other_keys(estimator: Estimator) -> Iterator[str]:
    """Yield config overrides that would make a run fit in memory: LoRA, evaluation on the CPU, or both."""
    workload = estimator.workload
    config = workload.config
    overrides = []
    if "lora" in family_named(config.family).flags and config.model.get("base") and not config.model.get("lora"):
        overrides.append(_LORA)
    if workload.recipe.speaks_alone and estimator.hardware.on_gpu and not config.evaluate.on_cpu:
        overrides.append("evaluate.on_cpu=true")

    def remedy(keys: list[str]) -> str | None:
        changed = Workload(workload.path, [*workload.overrides, *keys], workload.scratch)
        setting = fastest_setting(Estimator(changed, estimator.hardware))
        if setting is None:
            return None
        note = " (LoRA, as `dstts init --lora` sets it)" if _LORA in keys else ""
        return f"{' '.join(keys)} {setting}{note}"

    remedies = [remedy([override]) for override in overrides]
    if len(overrides) > 1 and not remedies[0]:
        remedies.append(remedy(overrides))
    yield from filter(None, remedies)


def _with_more_ranks(estimator: Estimator) -> Iterator[str]:
    """Double the number of GPUs until the run fits, and yield that advice. Their host memory is assumed to suffice."""
    if any(phase.batch.shares for phase in estimator.workload.phases):  # `batch.shares` fixes the world size.
        return
    ranks = 2 * estimator.hardware.ranks
    while ranks <= MAX_RANKS:
        hardware = replace(estimator.hardware, ranks=ranks, host_gigabytes=None)
        if setting := fastest_setting(Estimator(estimator.workload, hardware)):
            yield f"--gpus {ranks}, with {setting}"
            return
        ranks *= 2


def _with_more_memory(hardware: Hardware, peak: Memory) -> Iterator[str]:
    """Yield advice on how much GPU and host memory the smallest setting would need."""
    needs = []
    device = hardware.used(peak) / GB / HEADROOM
    host = peak.host / GB / HEADROOM
    if device > hardware.gigabytes:
        needs.append(f"--gpu-memory {math.ceil(device)}")
    if hardware.host_gigabytes and host > hardware.host_gigabytes:
        needs.append(f"{math.ceil(host)} GB of host memory for each GPU")
    yield " and ".join(needs)
