"""Time what Kokoro does with a dataset before step 1, beside synthesising its texts, as an alignment by synthesis must.

The preparation starts in a new process with an empty cache. It reads the dataset and the base model, phonemises the
texts, and caches the tokens, pitch, energy and durations of the first five minutes. The peer speaks every sixth text.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import yaml

import dstts
from benchmarks.comparisons import Row, Setup
from dstts import files
from dstts.api.testing import recipe_of
from dstts.data.clips import Clip
from dstts.data.listing import read_dataset
from dstts.tools.demo.kokoro import BASE
from dstts.trainer.cluster.supervision import RankContext, supervise
from dstts.trainer.features import cached_features
from dstts.trainer.job import Job
from dstts.trainer.perf.memory import tune_allocator

SECONDS = 300


def compare(setup: Setup) -> list[Row]:
    listed = read_dataset(setup.dataset, "en").clips
    clips = list(listed[: listed.seconds().cumsum().searchsorted(SECONDS) + 1])
    folder = setup.folder / "kokoro_preparation"
    rows = "".join(f"{clip.audio.path}|{clip.text}\n" for clip in clips)
    files.write_bytes(folder / "list.csv", rows.encode())
    config = {"family": "kokoro", "model": {"base": BASE}, "data": {"train": str(folder / "list.csv")}}
    config["run_dir"] = str(folder / "run")
    files.write_bytes(folder / "run.yaml", yaml.safe_dump(config).encode())
    synthesizer = dstts.load(BASE)

    def ours() -> float:
        files.remove(folder / "run")
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(prepare, folder / "run.yaml").result() / _seconds(clips)

    def synthesis() -> float:
        started = time.perf_counter()
        for clip in clips[::6]:
            synthesizer.speak(clip.text)
        return (time.perf_counter() - started) / _seconds(clips[::6])

    figures = setup.alternate({"dstts": ours, "synthesis": synthesis})
    task = f"Kokoro's preparation of {_seconds(clips) / 60:.0f} minutes"
    return [Row(task, "s/audio s", figures["dstts"], "synthesising the texts", figures["synthesis"])]


def prepare(path: Path) -> float:
    """Prepare a run's data as its only rank would, and return the seconds that this took."""
    seconds = []

    def work(context: RankContext) -> None:
        started = time.perf_counter()
        config, recipe, corpus = recipe_of(path)
        tune_allocator(context.ranks.device, frugal=False)
        cached_features(Job(config, recipe, corpus, str, {}, {}, "fp32", context, True), recipe.phases[0], None)
        seconds.append(time.perf_counter() - started)

    supervise(work)
    return seconds[0]


def _seconds(clips: Sequence[Clip]) -> float:
    return sum(clip.audio.seconds for clip in clips)
