"""Does the aligner find wrong transcripts? python benchmarks/swapped.py FOLDER [--seed N]

It swaps 5% of the demo corpus's transcripts, trains the demo's aligner on that, and ranks the clips as `dstts suspects`
does. The aligner reads nothing of the other components, so they are frozen and one step of the codec is enough.
"""

import argparse
import random
from pathlib import Path

from dstts.run.launch import launch_ranks
from dstts.tools.demo.digits import CONFIGS, Espeak, digit_strings, write_corpus
from dstts.tools.suspects import rank_run

CLIPS = 2000
SWAPPED = 100


def swap_transcripts(listing: Path, seed: int) -> set[str]:
    """Returns the clips whose transcript is now wrong."""
    header, *rows = (line.split("|") for line in listing.read_text().splitlines())
    chosen = random.Random(seed).sample(rows, SWAPPED)
    texts = [text for _, text, _ in chosen]
    for row, text in zip(chosen, texts[1:] + texts[:1], strict=True):
        row[1] = text
    listing.write_text("".join("|".join(row) + "\n" for row in [header, *rows]))
    return {row[0] for row, before in zip(chosen, texts, strict=True) if row[1] != before}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    corpus = options.folder / "corpus"
    run = options.folder / "run"
    write_corpus(corpus, digit_strings(options.seed, CLIPS, 0)[0], Espeak(words_per_minute=150, word_gap=8))
    wrong = swap_transcripts(corpus / "metadata.csv", options.seed)
    phases = f"[{{name: codec, steps: 1}}, {{name: pretrain, steps: {options.steps}, freeze: [gpt, vocoder]}}]"
    overrides = [f"data.train={corpus}", f"run_dir={run}", f"seed={options.seed}", f"phases={phases}"]
    if status := launch_ranks(CONFIGS["xtts"], [*overrides, "evaluate.speak=false", "report=false", "trial=false"], 1):
        raise SystemExit(status)
    ranked = [clip.audio for clip in rank_run(run, None, None).clips]
    wrong &= set(ranked)  # Some are held out.
    found = len(wrong & set(ranked[: len(ranked) // 10]))
    print(f"{found} of {len(wrong)} wrong transcripts ({found / len(wrong):.0%}) are in the least trusted tenth")


if __name__ == "__main__":
    main()
