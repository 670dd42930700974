"""Configure tiny runs of Tacotron2, Tacotron and WaveRNN on the synthetic audio of the XTTS tests."""

from types import SimpleNamespace

import yaml

from dstts.api.spec import Loss
from dstts.config.schema import merge_settings

FAMILIES = ("tacotron2", "tacotron", "wavernn")


def write_config(folder, dataset, family, **keys):
    """Write a config with three phases, in which the Tacotrons' reduction factor falls. The last has only 2 clips."""
    steady = {"name": "train", "steps": 2, "lr": 3e-3, "schedule": {"kind": "constant", "warmup": 0}}
    reductions = [{}] * 3 if family == "wavernn" else [{"reduction": each} for each in (5, 3, 2)]
    phases = [steady | each for each in reductions]
    phases[-1] |= {"steps": 3, "batch": {"clips": 2}}
    one_voice = family == "tacotron" and {"path": str(dataset), "columns": {"speaker": ""}}
    tree = {
        "family": family,
        "model": {} if keys.get("model", {}).get("base") else {"preset": "tiny"},
        "data": {"train": one_voice or str(dataset)},
        "run_dir": str(folder / "run"),
        "batch": {"clips": 5},
        "trial": False,
        "evaluate": {"speak": False},
        "report": False,
        "phases": phases,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.yaml").write_text(yaml.safe_dump(merge_settings(tree, keys)))
    return folder / "run.yaml"


def mean_losses(recipe, settings, network, batch):
    """Return a Tacotron's losses, divided by their counts as the trainer does. `recipe` is its recipe module."""
    sizes = zip(batch.text.counts, batch.recorded.sum(1).tolist(), batch.steps.counts, strict=True)
    counts = [recipe.counts(*own, batch.reduction) for own in sizes]
    terms = recipe.losses(settings, SimpleNamespace(tacotron=network, tacotron2=network), batch)
    losses = {name: term for name, term in terms.items() if isinstance(term, Loss)}
    return {name: loss.total / sum(own[loss.per] for own in counts) for name, loss in losses.items()}
