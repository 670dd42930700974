"""How much audio the host prepares for a GPU, at full size, from the 32 clips of DSTTS_TEST_DATA as FLAC and as WAV.

    python benchmarks/loader.py [--cases pretrain joint] [--profile]

No network runs: the cached features are made-up ones of the right shapes. The files are in the page cache. The figure
for a core counts all CPU time of a rank and its one worker: planning, loading, sending and receiving. The rank
receives into memory that it has used before, as torch's cache of pinned memory does on a GPU.
"""

import argparse
import cProfile
import gc
import json
import os
import pstats
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any, NamedTuple

os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")

import numpy as np
import soundfile
import torch
from torch import Tensor

from dstts.api.testing import recipe_of
from dstts.data.cache import FeatureCache, as_keys
from dstts.nn import slm
from dstts.storage.checkpoint import Position
from dstts.trainer.batches import BatchLoader
from dstts.trainer.cluster.ranks import Ranks
from dstts.trainer.perf.memory import tune_allocator
from dstts.trainer.sampler import ClipStream, MicroBatching, draw
from dstts.trainer.schedule import plan_phases

REPEATS = 3
# A base freezes these by itself, and a preset has to be told.
CASES: dict[str, dict[str, Any]] = {
    "pretrain": {"name": "pretrain", "freeze": ["vocoder", "aligner"]},
    "pretrain-all": {"name": "pretrain", "freeze": ["speaker_encoder"]},
    "joint": {"name": "joint", "freeze": ["speaker_encoder"]},
    "joint-from-scratch": {"name": "joint"},
}


class Speed(NamedTuple):
    """In seconds of audio."""

    per_second: float
    per_cpu_second: float


class Bench:
    def __init__(self, folder: Path, data: Path, case: str, seconds: float) -> None:
        self._path = folder / "run.yaml"
        tree = {
            "model": {"preset": "xtts-v2", "slm": {"name": slm.RANDOM}},
            "data": {"train": str(data)},
            "run_dir": str(folder / "run"),
            "batch": {"seconds": seconds},
            "phases": [{"name": "codec", "steps": 1}, CASES[case] | {"steps": 1000}],
        }
        self._path.write_text(json.dumps(tree))
        self._config, self._recipe, self._corpus = recipe_of(self._path)
        self._stream = ClipStream(self._corpus.seconds[: self._corpus.training_clips], self._config.seed)
        self._planned = plan_phases(self._config, self._stream, Position())[1]
        self._phase = self._recipe.phases[1]
        self._size = MicroBatching(seconds)
        lengths = self._corpus.seconds
        makers: dict[str, Callable[[int], Tensor]] = {
            "tokens": self._phase.features["tokens"].load,
            "codes": lambda clip: torch.randint(1024, (-(-round(lengths[clip] * 22050) // 1024),), dtype=torch.int32),
            "speakers": lambda clip: torch.randn(512),
        }
        self._features = {name: self._cached(folder / case / name, makers[name]) for name in self._phase.features}

    def _cached(self, folder: Path, make: Callable[[int], Tensor]) -> Callable[[int], Tensor]:
        shutil.rmtree(folder, ignore_errors=True)
        store = FeatureCache(folder)
        clips = range(len(self._corpus.seconds))
        store.add(as_keys(self._corpus.keys), [make(clip).numpy() for clip in clips])
        entries = store.open()
        rows = np.array(clips)
        return lambda clip: torch.from_numpy(entries[rows[clip]])

    def speed(self, workers: int, steps: int) -> Speed:
        """Starting and ending the workers is counted too."""
        config = self._config.model_copy(update={"data": self._config.data.model_copy(update={"workers": workers})})
        ranks = Ranks(0, ("here",), torch.device("cpu"))
        job: Any = SimpleNamespace(config=config, recipe=self._recipe, corpus=self._corpus, ranks=ranks)
        loader = BatchLoader(job, self._phase, self._features, self._size)
        phase = replace(self._planned, steps=steps)
        audio = 0.0
        started = time.perf_counter()
        cpu = sum(os.times()[:4])
        with loader.steps(self._stream, phase, phase.steps_before, 0) as batches:
            for batch in batches:
                assert not batch.problem, batch.problem
                audio += sum(self._corpus.seconds[clip] for clip in batch.clips)
        return Speed(audio / (time.perf_counter() - started), audio / (sum(os.times()[:4]) - cpu))

    def planning_seconds(self, clips: int = 10_000) -> float:
        """For each clip of the global batch, on every rank."""
        chosen = [self._stream[place] for place in range(clips)]
        started = time.process_time()
        self._phase.plan(*draw(chosen, 0, 1), self._features)
        return (time.process_time() - started) / clips


def as_wav(source: Path, target: Path) -> Path:
    """As the LJ Speech Dataset is published."""
    (target / "wavs").mkdir(parents=True)
    shutil.copy(source / "metadata.csv", target)
    for path in (source / "wavs").iterdir():
        soundfile.write(target / "wavs" / f"{path.stem}.wav", *soundfile.read(path, dtype="int16"))
    return target


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seconds", type=float, default=1000, help="of audio in a step, which is one micro-batch")
    parser.add_argument("--steps", type=int, default=4, help="more for the quicker cases")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--profile", action="store_true", help="show where the time goes, without workers")
    options = parser.parse_args()
    flac = Path(os.environ["DSTTS_TEST_DATA"]).absolute() / "ljspeech32"
    tune_allocator(torch.device("cpu"), frugal=False)
    datasets = {"WAV": as_wav(flac, folder / "wav"), "FLAC": flac}
    for case in options.cases:
        for kind, data in datasets.items():
            bench = Bench(folder, data, case, options.seconds)
            steps = options.steps * (3 if case == "pretrain" else 1) * (2 if kind == "WAV" else 1)
            bench.speed(0, 2)
            gc.freeze()  # as the trainer does
            if options.profile:
                print(f"{case}, {kind}")
                with cProfile.Profile() as profile:
                    bench.speed(0, steps)
                pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(12)
                continue
            runs = [[bench.speed(workers, steps) for workers in options.workers] for _ in range(REPEATS)]
            by_workers = dict(zip(options.workers, zip(*runs, strict=True), strict=True))
            core = median(run.per_cpu_second for run in by_workers[options.workers[0]])
            walls = [f"{median(run.per_second for run in own):,.0f} s with {n}" for n, own in by_workers.items()]
            print(
                f"{case}, {kind}: {core:,.0f} s of audio for a CPU second. In a second, {' and '.join(walls)} "
                f"worker(s). Planning takes {1e6 * bench.planning_seconds():.1f} µs a clip.",
                flush=True,
            )


if __name__ == "__main__":
    if "MALLOC_ARENA_MAX" not in os.environ:  # Or glibc gives the receiving thread fresh pages for every step.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"MALLOC_ARENA_MAX": "1"})
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
