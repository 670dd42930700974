"""Score models on the last sentences of a dataset: python -m benchmarks.unseen DATASET MODEL...

The scores are those of voices.py. The first line of the output scores the dataset's own recordings.
"""

import argparse
from pathlib import Path

from benchmarks.voices import Scorer
from dstts.data.listing import read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--sentences", type=int, default=20)
    options = parser.parse_args()
    clips = list(read_dataset(options.dataset.absolute(), "en").clips)[-options.sentences :]
    scorer = Scorer()
    for model in (None, *options.models):
        scorer.show(model or "recordings", model, clips, options.dataset.name)


if __name__ == "__main__":
    main()
