"""A plan as the user reads it."""

import json
from dataclasses import asdict
from pathlib import Path

from dstts.tables import aligned
from dstts.tools.plan import RunPlan, Setting
from dstts.tools.plan.budget import GB
from dstts.train.preflight import gigabytes


def as_json(plan: RunPlan) -> str:
    return json.dumps(asdict(plan) | {"warnings": warnings(plan)}, indent=2)


def as_text(plan: RunPlan) -> str:
    hardware, configured = plan.hardware, plan.configured
    kind = "GPU" if hardware.on_gpu else "CPU rank"
    recomputing = "with" if configured.activation_checkpointing else "without"
    names = list(plan.phases[0].memory)
    rows = [["phase", "updates", *(Path(name).name + "*" * (name == configured.deepspeed) for name in names)]]
    for phase in plan.phases:
        used = (hardware.used(phase.memory[name]) / GB for name in names)
        rows.append([phase.name, str(phase.steps), *(f"{'!' * (gb > hardware.gigabytes)}{gb:.1f}" for gb in used)])
    lines = [
        f"Estimated GB on each of {hardware.ranks} {kind}(s), in {plan.precision}, {recomputing} activation "
        f"checkpointing. * is the config's; ! is over {hardware.gigabytes:g} GB.",
        "",
        *aligned(rows),
        "",
        f"{sum(phase.steps for phase in plan.phases)} updates in all.",
        f"Disk: {gigabytes(plan.disk.checkpoint)} for a checkpoint, and {gigabytes(plan.disk.peak)} at the most.",
    ]
    if plan.recommended and plan.recommended_peak:
        peak = plan.recommended_peak
        host = f", and {gigabytes(peak.host)} of host memory for each" if hardware.on_gpu else ""
        lines.append(f"Recommended: {_overrides(plan.recommended)} ({gigabytes(hardware.used(peak))} a {kind}{host}).")
    else:
        lines.append(f"No setting fits. Use more or larger {kind}s, shorter clips, XTTS's model.lora, or freeze more.")
    return "\n".join([*lines, *(f"warning: {warning}" for warning in warnings(plan))])


def warnings(plan: RunPlan) -> list[str]:
    hardware = plan.hardware
    return [
        f"in {phase.name}, each rank gets {phase.seconds_of_audio:.1f} s of audio a step. That is about "
        f"{phase.compute_seconds:.2g} s of work at {hardware.tflops:g} TFLOP/s, against "
        f"{phase.communication_seconds:.2g} s of communication at {hardware.bandwidth:g} GB/s. Raise the batch's size "
        "and batch.micro_seconds, or use fewer GPUs."
        for phase in plan.phases
        if phase.communication_seconds > phase.compute_seconds
    ]


def _overrides(setting: Setting) -> str:
    micro = f" batch.micro_seconds={setting.micro_seconds:g}" if setting.micro_seconds else ""
    return (
        f"deepspeed={setting.deepspeed} activation_checkpointing={str(setting.activation_checkpointing).lower()}{micro}"
    )
