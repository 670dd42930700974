"""Time and memory for reading, sharing and sampling a long list.

    python benchmarks/large_dataset.py FOLDER [--rows 100000 1000000] [--model]

It writes a dataset of each size into FOLDER, unless one is there, and reads its audio once. Then two ranks start as
training does: the first reads the list and broadcasts it, and each draws one epoch of batches.
"""

import argparse
import json
import os
import random
import resource
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from dstts.config.schema import BatchSize
from dstts.data.cache import cache_root
from dstts.data.corpus import Corpus
from dstts.data.dataset import Dataset, make_dataset, read_listings
from dstts.data.report import examine
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.trainer.cluster.supervision import RankContext, supervise
from dstts.trainer.sampler import ClipStream

RANKS = 2
RECORDINGS = 1000
SPEAKERS = 500
RATE = 8000
SECONDS = 0.4  # Short, for the sake of the first reading. That makes more clips in a step, but no more work for a clip.
CLIPS_IN_A_STEP = 40


def write_dataset(folder: Path, rows: int) -> None:
    """Every row has a text of about 100 characters and a file name of its own, a hard link to one of the recordings."""
    generator = random.Random(0)
    noise = np.random.default_rng(0)
    words = ["".join(generator.choices("etaoinshrdlucmfwypvbgk", k=generator.randint(2, 9))) for _ in range(20_000)]
    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    with (folder / "unfinished").open("w") as listing:
        listing.write("audio_file|text|speaker_name\n")
        for row in range(rows):
            name = f"wavs/clip_{row:07}.wav"
            (folder / name).unlink(missing_ok=True)
            if row < RECORDINGS:
                soundfile.write(folder / name, 0.1 * noise.normal(size=int(SECONDS * RATE)), RATE)
            else:
                os.link(folder / f"wavs/clip_{row % RECORDINGS:07}.wav", folder / name)
            listing.write(f"{name}|{' '.join(generator.choices(words, k=15))}.|speaker {row % SPEAKERS}\n")
        listing.write("wavs/missing.wav|One lost file makes the reader list the whole folder.|speaker 0\n")
    (folder / "unfinished").rename(folder / "metadata.csv")


def run_rank(folder: Path, model: bool, context: RankContext) -> None:
    ranks = context.ranks
    config = resolve_config(folder / "run.yaml")

    def read() -> tuple[Dataset, Corpus]:
        if model:
            return read_data(config, None)[1:]
        dataset = make_dataset(read_listings(config.data, cache_root(config)), config.data)
        examine(dataset.clips)
        return dataset, dataset.corpus()

    before = _peak_megabytes()
    wall = time.monotonic()
    cpu = time.process_time()
    dataset, corpus = ranks.once(read)
    stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed)
    cursor = 0
    size = BatchSize(seconds=CLIPS_IN_A_STEP * SECONDS)
    while cursor < len(stream):
        batch = stream.batch(cursor, size)
        cursor += len(batch)
        for clip in batch[ranks.rank :: ranks.size]:
            assert dataset.clips[clip].text
    wall = time.monotonic() - wall
    cpu = time.process_time() - cpu
    print(
        f"  rank {ranks.rank}: {wall:.1f} s wall, {cpu:.1f} s CPU, "
        f"peak {_peak_megabytes()} MB, of which {before} MB are imports"
    )


def _peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6


def _first_reading(folder: Path) -> None:
    wall = time.monotonic()
    cpu = sum(os.times()[2:4])
    command = ["-m", "dstts", "check", folder / "data", "--cache", folder / "run/cache"]
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    print(f"  first reading: {time.monotonic() - wall:.1f} s wall, {sum(os.times()[2:4]) - cpu:.1f} s CPU", flush=True)


def measure(folder: Path, rows: int, model: bool) -> None:
    print(f"{rows:,} rows", flush=True)
    if not (folder / "data/metadata.csv").exists():
        write_dataset(folder / "data", rows)
    tree = {"model": {"preset": "tiny"}, "data": {"train": str(folder / "data")}, "run_dir": str(folder / "run")}
    (folder / "run.yaml").write_text(json.dumps(tree | {"phases": [{"name": "codec"}]}))
    if not (folder / "run/cache").exists():
        _first_reading(folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": str(RANKS)}
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, folder, "--as-rank", *["--model"] * model],
            env=os.environ | rendezvous | {"RANK": str(rank), "LOCAL_RANK": str(rank), "CUDA_VISIBLE_DEVICES": ""},
        )
        for rank in range(RANKS)
    ]
    if any([rank.wait() for rank in ranks]):  # noqa: C419 (wait for all)
        sys.exit("a rank failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--model", action="store_true", help="also learn XTTS's vocabulary and tokenise every text")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        supervise(partial(run_rank, options.folder, options.model))
    else:
        for rows in options.rows:
            measure(options.folder.absolute() / str(rows), rows, options.model)


if __name__ == "__main__":
    main()
