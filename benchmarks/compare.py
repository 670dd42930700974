"""Time dstts beside its peers, and print the table of docs/measurements.md: python -m benchmarks.compare DATASET

DATASET is a folder of English recordings with transcripts. Each comparison gets a new process with one thread.
"""

import argparse
import importlib
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import comparisons
from benchmarks.comparisons import Row, Setup

NAMES = [module.name for module in pkgutil.iter_modules(comparisons.__path__) if not module.name.startswith("_")]
HEADER = "| Task | Unit | dstts | Peer | The peer's figure | Ratio |\n|---|---|---|---|---|---|"


def run(name: str, setup: Setup) -> list[Row]:
    setup.folder.mkdir(parents=True, exist_ok=True)
    return importlib.import_module(f"{comparisons.__name__}.{name}").compare(setup)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/bench"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", WANDB_MODE="disabled")
    setup = Setup(options.dataset.absolute(), options.folder.absolute(), options.rounds)
    print(HEADER, flush=True)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in options.only:
            print(*pool.submit(run, name, setup).result(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
