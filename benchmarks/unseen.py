"""Score voices on a dataset's last sentences: python -m benchmarks.unseen DATASET MODEL [MODEL ...]

The scores are those of `benchmarks/voices.py`. The first line is for the recordings themselves.
"""

import argparse
from pathlib import Path

from benchmarks.voices import Judges
from dstts.data.listing import read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--sentences", type=int, default=20)
    options = parser.parse_args()
    clips = list(read_dataset(options.dataset.absolute(), "en").clips)[-options.sentences :]
    judges = Judges()
    for model in (None, *options.models):
        judges.show(model or "recordings", model, clips, options.dataset.name)


if __name__ == "__main__":
    main()
