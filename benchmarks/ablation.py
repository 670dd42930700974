"""What each of Kokoro's phases adds: python benchmarks/ablation.py DEMO

DEMO is the folder of a finished `dstts demo`. Its run goes on in three ways, for equally many steps on the same clips
and at the same rates. Each result is judged as in voices.py, on the demo's held-out sentences.
"""

import argparse
import json
import os
import shutil
from pathlib import Path

import yaml
from voices import Judges, run_dstts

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
    parser.add_argument("--steps", type=int, default=40, help="of each arm")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    options = parser.parse_args()
    demo = options.demo
    folder = options.demo / f"ablation-{options.steps}"
    config = yaml.safe_load((demo / "run.yaml").read_text())
    judges = Judges()
    clips = list(read_dataset(demo / "held-out", "en").clips)

    def show(title: str, run: Path, step: int | None = None) -> None:
        export_run(run, folder / "export", step)
        judges.show(title, folder / "export", clips, SPEAKER)

    judges.show("recordings", None, clips, SPEAKER)
    judges.show("base", config["model"]["base"], clips, SPEAKER)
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
