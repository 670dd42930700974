"""Does WaveRNN use its mels? python benchmarks/shuffled_mels.py DEMO FOLDER [--output mixture|mu_law]

DEMO is the folder of `dstts demo --family tacotron2`. A small WaveRNN trains on its teacher-forced mels. Then it
predicts crops of the held-out clips, once from their own mels and once from those of other crops.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import torch
import yaml

from dstts.api.registry import family_named
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.run.launch import launch_ranks
from dstts.storage.checkpoint import find_checkpoint
from dstts.storage.tensors import load_tensors
from dstts.tools.export import export_run
from dstts.trainer.sampler import draw

CROPS_PER_CLIP = 20


@torch.no_grad()
def measure(path: Path) -> None:
    config = resolve_config(path)
    assets, dataset, corpus = read_data(config, None)
    recipe = family_named("wavernn").recipe(config, assets, dataset)
    modules = {name: component.build().eval() for name, component in recipe.components.items()}
    load_tensors(modules["wavernn"], find_checkpoint(config.run_dir)[0].weights("wavernn"), "the run")
    recipe.components["teacher"].load_pretrained(modules["teacher"])
    phase = recipe.phases[0]
    held_out = range(corpus.training_clips, len(corpus.seconds))
    features = {
        name: {clip: each.compute(modules.get(each.component), each.load(clip)) for clip in held_out}.get
        for name, each in phase.features.items()
    }
    draws, shared = draw(list(held_out) * CROPS_PER_CLIP, 0, "shuffled mels")
    plan = phase.plan(draws, shared, features)
    crops = plan.load(draws)
    shuffled = torch.randperm(len(draws), generator=shared.generator("order"))
    for name, batch in {"own": crops, "shuffled": crops._replace(mels=crops.mels[shuffled])}.items():
        loss = phase.updates[0].losses(SimpleNamespace(**modules), batch)["nll"]
        print(f"{name} mels: {loss.total / plan.counts[loss.per]:.3f} nats a sample, over {len(draws)} crops")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("demo", type=Path)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--output", default="mu_law")
    options = parser.parse_args()
    model = {"preset": "small", "output": options.output, "mels_from": str(options.demo / "export")}
    places = {"data": {"train": str(options.demo / "corpus")}, "run_dir": str(options.folder / "run")}
    options.folder.mkdir(parents=True, exist_ok=True)
    (path := options.folder / "run.yaml").write_text(yaml.safe_dump({"family": "wavernn", "model": model} | places))
    if status := launch_ranks(path, [], 1):
        raise SystemExit(status)
    export_run(options.folder / "run", options.folder / "export")
    measure(path)


if __name__ == "__main__":
    main()
