"""The trainer on one rank against a bare PyTorch loop over the same losses, clips and micro-batches, phase by phase.

    python benchmarks/overhead.py [dotted.key=value ...]

The model is the full-size XTTS-v2 with random weights, and the clips are those of `dstts bench`. The bare loop loads,
clips gradients and steps fused AdamW too, but has no engine, no checks and no metrics. It runs on one CPU thread.
"""

import gc
import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")

import torch
from torch import Tensor, nn

from dstts.api.registry import family_named
from dstts.api.spec import Feature, Loss, Recipe
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import Position
from dstts.tools.bench import run_bench, write_corpus
from dstts.trainer.components import choose_trained
from dstts.trainer.perf.memory import release_freed_memory, tune_allocator
from dstts.trainer.sampler import ClipStream, deal, draw
from dstts.trainer.schedule import PlannedPhase, plan_phases

RUN = {
    "model": {"preset": "xtts-v2", "slm": {"name": "random-base"}},
    "batch": {"seconds": 40, "micro_seconds": 22},
    "phases": [
        {"name": "codec", "steps": 2, "batch": {"clips": 16, "micro_seconds": 60}},
        {"name": "pretrain", "steps": 2, "freeze": ["vocoder", "aligner"]},
        {"name": "joint", "steps": 2, "freeze": ["speaker_encoder"]},
        {"name": "slm_adversarial", "steps": 2, "freeze": ["speaker_encoder"]},
    ],
}


class BareLoop:
    def __init__(self, recipe: Recipe, planned: PlannedPhase, stream: ClipStream) -> None:
        modules = {name: component.build() for name, component in recipe.components.items()}
        self._recipe = recipe
        self._planned = planned
        self._modules = modules
        self._stream = stream
        self._phase = phase = recipe.phases[planned.index]
        for name, module in modules.items():
            choose_trained(module, name, planned, phase.updates)
        self._trained = {
            name: [parameter for parameter in modules[name].parameters() if parameter.requires_grad]
            for update in phase.updates
            for name in update.trains
        }
        self._optimizers = {name: torch.optim.AdamW(own, 1e-5, fused=True) for name, own in self._trained.items()}
        self._features = {name: cache(partial(self._feature, each)) for name, each in phase.features.items()}

    @torch.no_grad()
    def _feature(self, feature: Feature, clip: int) -> Tensor:
        return feature.compute(feature.component and self._modules[feature.component].eval(), feature.load(clip))

    def seconds_for(self, clips: Sequence[int], step: int) -> float:
        draws, shared = draw(clips, 0, step)
        self._phase.plan(draws, shared, self._features).load(draws)  # fills the cache of features
        started = time.perf_counter()
        plan = self._phase.plan(draws, shared, self._features)
        lengths = [self._stream.seconds[n] for n in clips]
        (assignments,) = deal(lengths, self._recipe.clip_overhead, 1, self._planned.batch.micro_seconds)
        batches = [plan.load([draws[slot] for slot in assignment.slots]) for assignment in assignments]
        for update in self._phase.updates:
            for name, module in self._modules.items():
                module.train(name in update.trains)
                for parameter in self._trained.get(name, ()):
                    parameter.requires_grad_(name in update.trains)
            for batch in batches:
                terms = update.losses(SimpleNamespace(**self._modules), batch).values()
                sum(term.total / plan.counts[term.per] for term in terms if isinstance(term, Loss)).backward()
                del terms
            for name in update.trains:
                nn.utils.clip_grad_norm_(self._trained[name], 1.0)
                self._optimizers[name].step()
                self._optimizers[name].zero_grad()
        for parameter in (parameter for own in self._trained.values() for parameter in own):
            parameter.requires_grad_(True)
        return time.perf_counter() - started


def main(folder: Path, overrides: Sequence[str]) -> None:
    write_corpus(folder / "corpus")
    path = folder / "run.yaml"
    path.write_text(json.dumps(RUN | {"data": {"train": str(folder / "corpus")}, "run_dir": str(folder / "run")}))
    bench = run_bench(path, overrides, ranks=1, steps=1)
    print(bench.as_text(), flush=True)

    tune_allocator(torch.device("cpu"), frugal=False)
    config = resolve_config(path, overrides)
    assets, dataset, corpus = read_data(config, None)
    recipe = family_named(config.family).recipe(config, assets, dataset)
    stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed)
    for planned, phase in zip(plan_phases(config, stream, Position()), bench.phases, strict=True):
        loop = BareLoop(recipe, planned, stream)
        clips = stream.batch(stream.after(planned.cursor, 1, planned.batch), planned.batch)
        loop.seconds_for(clips, step=0)
        bare = loop.seconds_for(clips, planned.last_step)
        ours = phase.step_seconds
        print(f"{phase.name}: {ours:.1f} s in the trainer, {bare:.1f} s bare, {ours / bare - 1:+.1%}", flush=True)
        del loop
        gc.collect()  # Two full-size loops would not fit.
        release_freed_memory()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
