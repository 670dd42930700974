"""Measure what each of Kokoro's phases adds: python benchmarks/ablation.py DEMO

DEMO is the folder of a finished `dstts demo`. The demo's run is continued in three ways, each for the same number of
steps, on the same clips and at the same learning rates. Every result is scored as in voices.py, on the demo's
validation sentences.
"""

import argparse
import json
import os
import shutil
from pathlib import Path

import yaml
from voices import Scorer, run_dstts

from dstts.data.listing import read_dataset
from dstts.tools.demo.piper import SPEAKER
from dstts.tools.export import export_run

ARMS = {
    "no discriminator": {"name": "waveform", "losses": {"adversarial": 0, "features": 0}},
    "waveform": {"name": "waveform"},
    "slm_adversarial": {"name": "slm_adversarial"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=lambda name: Path(name).absolute())
    parser.add_argument(
        "--steps", type=int, default=40, help="The number of further steps in each arm of the ablation."
    )
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    options = parser.parse_args()
    demo = options.demo
    folder = options.demo / f"ablation-{options.steps}"
    config = yaml.safe_load((demo / "run.yaml").read_text())
    scorer = Scorer()
    clips = list(read_dataset(demo / "held-out", "en").clips)

    def show(title: str, run: Path, step: int | None = None) -> None:
        export_run(run, folder / "export", step)
        scorer.show(title, folder / "export", clips, SPEAKER)

    scorer.show("recordings", None, clips, SPEAKER)
    scorer.show("base", config["model"]["base"], clips, SPEAKER)
    show("voice", demo, config["phases"][0]["steps"])
    show("tune", demo)
    last = f"step-{sum(phase['steps'] for phase in config['phases'])}"
    for title in options.arms:
        shutil.copytree(demo / last, folder / title / last, copy_function=os.link)
        changes = {
            "run_dir": str(folder / title),
            "phases": [*config["phases"], ARMS[title] | {"steps": options.steps}],
            "data.eval": str(demo / "held-out"),
            "data.cache": str(demo / "cache"),
            "evaluate.speak": False,
            "trial": False,
        }
        overrides = (f"{key}={json.dumps(value)}" for key, value in changes.items())
        run_dstts(demo, "train", "--config", "run.yaml", "--ranks", 2, *overrides)
        show(title, folder / title)


if __name__ == "__main__":
    main()
