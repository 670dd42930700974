import shutil

import pytest

from dstts.api.testing import releasing_zero3
from tests.support import xtts
from tests.support.whisper import write_whisper


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return str(write_whisper(tmp_path_factory.mktemp("whisper"), " Red red."))


@pytest.fixture(scope="session")
def watched(tmp_path_factory, dataset, whisper):
    """Repeat `trained_run` with evaluation, trackers and a report, and resume it once. Tests must not change it."""
    folder = tmp_path_factory.mktemp("watched")
    stranger = shutil.copy(dataset / "wavs/4.wav", folder / "<i>stranger.wav")
    sentences = [xtts.MARKUP, {"text": "red gold", "speaker": "solo"}]
    path = xtts.write_config(
        folder,
        dataset,
        deepspeed=releasing_zero3(folder),
        save={"every": 1, "keep": 99, "best": "similarity"},
        evaluate={"speak": True, "every": 5, "recogniser": whisper, "sentences": sentences, "voices": str(stranger)},
        trackers={"wandb": {"offline": True, "project": "voices"}, "tensorboard": True},
    )
    first = xtts.train(path, "phases=[{name: codec, steps: 2}, {name: pretrain, steps: 2}]", ranks=2)
    # Naturalness takes as long as the rest of an evaluation.
    second = xtts.train(path, "report=true", "save.every=2", "evaluate.naturalness=false", ranks=2)
    assert "goes on" not in first.output + second.output
    return folder / "run"
