"""Measuring a rank's memory, and what to say when it runs out."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from dstts.errors import UserError
from dstts.train.job import Job
from dstts.train.perf.allocator import release_freed_memory
from dstts.train.schedule import Stage


def peak_memory(device: torch.device) -> int:
    """Bytes since `forget_peak`: a GPU's tensors, or the whole resident process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(OSError):  # Only Linux has a peak that can be reset.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def forget_peak(device: torch.device) -> None:
    release_freed_memory()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


@contextmanager
def advising(job: Job, stage: Stage) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        job.console.log(f"{error}\n")
        zero = job.deepspeed["zero_optimization"]
        remedies = {
            f"a batch.micro_seconds below {stage.batch.micro_seconds:g}": True,
            "activation_checkpointing=true": not job.config.activation_checkpointing,
            "deepspeed=zero3": zero["stage"] < 3 and job.ranks.size > 1,
            "deepspeed=zero3_offload": "offload_param" not in zero and job.ranks.device.type == "cuda",
        }
        smaller_groups = (
            "" if job.recipe.norm_clips is None else " A lower model.norm_clips allows smaller micro-batches."
        )
        raise UserError(
            f"{job.crew.watchdog.name(job.ranks.rank)} ran out of memory in the {stage.phase.name} phase. Try "
            f"{', or '.join(remedy for remedy, open_ in remedies.items() if open_)}. None of that changes the result, "
            f"and `dstts plan` shows what fits.{smaller_groups}"
        ) from error
