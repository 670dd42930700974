from functools import cache

import pytest

from dstts.tools.export import export_run
from tests.support.tacotrons import write_config
from tests.support.xtts import train


@pytest.fixture(scope="session")
def trained(tmp_path_factory, dataset):
    """Return a function that gives a family's shared, read-only `run` and `export`. WaveRNN learns from Tacotron2."""

    @cache
    def of(family):
        folder = tmp_path_factory.mktemp(family)
        if family == "wavernn":
            model = {"mels_from": str(of("tacotron2") / "export"), "decoding": {"piece": 300, "overlap": 40}}
        else:
            model = {"decoding": {"longest_seconds": 0.4, "griffin_lim_iterations": 4}}
        phases = [{"name": "train", "steps": 3} | ({} if family == "wavernn" else {"reduction": 3})]
        keys = {
            "model": model,
            "phases": phases,
            "trial": True,
            "evaluate": {"speak": True, "clips": 1},
            "report": True,
        }
        (folder / "output").write_text(train(write_config(folder, dataset, family, **keys)).output)
        export_run(folder / "run", folder / "export")
        return folder

    return of
