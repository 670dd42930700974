"""A rank's peak memory and CPU time in starting from a base, saving, and resuming: `python -m benchmarks.shards`.

The component has 100 million parameters, or 384 MB in fp32. Peaks are above what the process held before each action.
"""

import gc
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import nn

from dstts import run
from dstts.api.spec import Component, OptimizerSpec, Phase, Recipe, Update
from dstts.config.schema import Config
from dstts.data.corpus import Corpus
from dstts.storage.checkpoint import Position
from dstts.storage.tensor_files import read_tensors, write_tensors
from dstts.storage.tensors import named_tensors
from dstts.trainer.cluster.supervision import supervise
from dstts.trainer.engine import ds_config
from dstts.trainer.job import Job
from dstts.trainer.perf.memory import forget_peak, peak_memory
from tests.support.ranks import run_ranks

ROUNDS = int(os.environ.get("ROUNDS", 3))
CASES = [*product(("zero2", "zero3"), ("fp32", "bf16"), ("all",)), ("zero3", "bf16", "a layer")]
MB = 2**20


def build():
    return nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(24)))


def job_of(folder, deepspeed, precision, trains, context):
    base = folder / "base.safetensors"
    net = Component(build, OptimizerSpec(torch.optim.AdamW), sharded=True, pretrained=lambda shell: read_tensors(base))
    recipe = Recipe({"net": net}, (Phase((Update(("net",), None),), None),))
    frozen = [] if trains == "all" else [f"net.{layer}" for layer in range(23)]
    phase = {"name": "train", "steps": 1, "lr": {"net": 0.0}, "freeze": frozen}
    batch = {"clips": 2, "micro_seconds": 1}
    config = Config.model_validate(
        {"data": {"train": "none"}, "run_dir": folder / "run", "batch": batch, "phases": [phase]}
    )
    corpus = Corpus([1, 1], [bytes(16)] * 2, 2, "none")
    return Job(config, recipe, corpus, str, {}, ds_config.read(deepspeed), precision, context, context.ranks.rank == 0)


def one_round(job, record):
    from dstts.files import remove
    from dstts.trainer.assembly import assemble
    from dstts.trainer.sampler import ClipStream
    from dstts.trainer.saving import Saver
    from dstts.trainer.schedule import plan_phases

    @contextmanager
    def measuring(action):
        gc.collect()
        forget_peak(cpu := torch.device("cpu"))
        before = peak_memory(cpu)
        started = time.process_time()
        yield
        seconds = time.process_time() - started
        peak = peak_memory(cpu)
        forget_peak(cpu)
        record(action, (peak - before) / MB, (peak_memory(cpu) - before) / MB, seconds)

    (phase,) = plan_phases(job.config, ClipStream(job.corpus.seconds, 0), Position())
    checkpoint = None
    for action in ("start", "resume"):
        with measuring(action):
            parts, _ = assemble(job, phase, checkpoint)
        if checkpoint is None:
            with measuring("save"):
                checkpoint = Saver(job, parts, None).save(Position(step=1), native=False, prune=False)
        parts.pop("net").close()
    job.ranks.barrier()
    job.ranks.together(lambda: remove(checkpoint.folder) if job.writer else None)


def on_rank(folder, context):
    from dstts.trainer.engine.zero import start_deepspeed

    jobs = {case: job_of(folder, *case, context) for case in CASES}
    start_deepspeed(jobs[CASES[0]].deepspeed, "fp32", context.ranks)
    found = {}
    with ExitStack() as stack:
        run.enter_run(jobs[CASES[0]].config, context, stack)
        for _, (case, job) in product(range(ROUNDS), jobs.items()):

            def record(action, *figures, case=case):
                found.setdefault(", ".join((*case, action)), []).append(figures)

            one_round(job, record)
    if context.ranks.rank == 0:
        (folder / "found.json").write_text(json.dumps(found))


def main():
    with tempfile.TemporaryDirectory() as name:
        write_tensors(Path(name, "base.safetensors"), named_tensors(build()))
        run_ranks(2, supervise, partial(on_rank, Path(name)))
        print(f"{'the writer of 2 ranks':32} {'peak MB':>8} {'kept MB':>8} {'CPU s':>6}")
        for case, rounds in json.loads(Path(name, "found.json").read_text()).items():
            peak, kept, seconds = map(statistics.median, zip(*rounds, strict=True))
            print(f"{case:32} {peak:8.0f} {kept:8.0f} {seconds:6.2f}")


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    main()
