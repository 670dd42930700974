"""Check at the start of a run for the models and tools that it would otherwise first need much later."""

import os
import shutil
from collections.abc import Iterator, Sequence

from dstts.errors import UserError
from dstts.storage.checkpoint import Checkpoint
from dstts.trainer.assembly import blueprint
from dstts.trainer.job import Job
from dstts.trainer.schedule import PlannedPhase


def check_requirements(job: Job, phases: Sequence[PlannedPhase], checkpoint: Checkpoint | None) -> None:
    """Check on one rank of each node that the remaining phases will find their pretrained models and a compiler."""

    def check() -> None:
        if job.config.compile:
            _require_compiler(job.ranks.device.type)
        for name in dict.fromkeys(_loaded_late(job, phases)):
            if not (checkpoint and checkpoint.has(name)):
                blueprint(job, name, None)

    job.ranks.run_once(check, per=job.ranks.node)


def _loaded_late(job: Job, phases: Sequence[PlannedPhase]) -> Iterator[str]:
    """Yield the components with pretrained weights that the first phase's first step does not load."""
    specs = [job.recipe.phases[phase.index] for phase in phases]
    at_once = {name for update in specs[0].updates for name in update.trains + update.reads}
    for spec in specs:
        for feature in spec.features.values():
            # The trial steps use placeholders and load no codec. An exported component is part of the base.
            if feature.component and feature.blank and not job.recipe.components[feature.component].exported:
                yield feature.component
        for name in (name for update in spec.updates for name in update.trains + update.reads):
            component = job.recipe.components[name]
            if name not in at_once and (component.pretrained or component.load_pretrained):
                yield name


def _require_compiler(device: str) -> None:
    """Raise an error if the C or C++ compiler that `torch.compile` needs is missing.

    The compiler is looked up as Triton does on a GPU, and as Inductor does on a CPU.
    """
    variable, defaults = ("CC", ["gcc", "clang"]) if device == "cuda" else ("CXX", ["g++"])
    candidates = os.environ.get(variable, "").split()[:1] or defaults
    if not any(map(shutil.which, candidates)):
        raise UserError(f"compile: true needs {candidates[0]}. Install it, or set compile=false.")
