"""Train the toy family on real, supervised ranks, optionally with an injected fault."""

import os
import signal
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from dstts import run
from dstts.api.spec import Loss, Phase, Randomness, derive_seed
from dstts.api.testing import RELEASING
from dstts.errors import UserError
from dstts.trainer import resuming
from dstts.trainer.cluster.supervision import supervise
from dstts.trainer.engine import ds_config
from dstts.trainer.job import Job
from tests.support import toy


@dataclass(frozen=True)
class Fault:
    """Describe a fault to inject on one rank in certain steps. The trial steps are named "trial"."""

    kind: str
    steps: tuple
    rank: int = 0
    phase: int | None = None
    path: Path | None = None

    def strike(self):
        match self.kind:
            case "SIGKILL" | "SIGSTOP" | "SIGTERM" | "SIGINT" | "SIGUSR1":
                os.kill(os.getpid(), signal.Signals[self.kind])
            case "hang":
                time.sleep(1000)
            case "bug":
                raise KeyError("oops")
            case "greed":
                torch.empty(2**50)
            case "unreadable":
                raise UserError("cannot read a.wav as audio: no such file.")
            case "touch":
                self.path.touch()
                time.sleep(0.5)


def allow_fp16_on_a_cpu():
    """Make DeepSpeed accept fp16 on a CPU, which it refuses although the operators work."""
    import deepspeed

    type(deepspeed.get_accelerator()).is_fp16_supported = lambda self: True


def train(config, fault=None):
    """Train on this rank. A list of configs has one for each node."""
    if isinstance(config, list):
        config = config[int(os.environ["CROSS_RANK"])]
    if config.precision == "fp16":
        allow_fp16_on_a_cpu()
    supervise(partial(_train, config, fault))


def _train(config, fault, context):
    from dstts.trainer.loop import Trainer

    deepspeed_config = ds_config.read(config.deepspeed)
    if deepspeed_config["zero_optimization"]["stage"] == 3:
        deepspeed_config["zero_optimization"] |= RELEASING
    recipe = toy.recipe(config)
    precision = config.precision.replace("auto", "fp32")
    if fault and fault.rank == context.ranks.rank:
        phases = (_with(fault, each) if fault.phase in (None, n) else each for n, each in enumerate(recipe.phases))
        recipe = replace(recipe, phases=tuple(phases))
    with ExitStack() as stack:
        writer = run.enter_run(config, context, stack)
        checkpoint = resuming.checkpoint_to_resume(config.run_dir, context, writer)
        job = Job(config, recipe, toy.CORPUS, "clip-{}".format, {}, deepspeed_config, precision, context, writer)
        Trainer(job, checkpoint).run()


def _with(fault, phase):
    due = [Randomness(derive_seed(0, step, "shared")) for step in fault.steps]
    first, *others = phase.updates

    def plan(draws, shared, features):
        honest = phase.plan(draws, shared, features)

        def load(own):
            if shared in due and fault.kind == "unreadable":
                fault.strike()
            batch = honest.load(own)
            batch.handed_on["due"] = shared in due
            return batch

        return replace(honest, load=load)

    def losses(parts, batch):
        terms = first.losses(parts, batch)
        if batch.handed_on["due"]:
            fault.strike()
            if fault.kind == "nan":
                terms["hidden"] = Loss(terms["hidden"].total * torch.nan, per="clips")
        return terms

    return Phase((replace(first, losses=losses), *others), plan)
