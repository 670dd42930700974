"""Define the fixtures that tests of several areas share."""

import gc
import os

# These must be set before torch is imported, since ranks are forked and each gets one thread.
os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", GLOO_SOCKET_IFNAME="lo", TOKENIZERS_PARALLELISM="false")

from pathlib import Path

import pytest
import torch

from dstts.api.testing import releasing_zero3
from dstts.tools.export import export_run
from tests.support import xtts


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full garbage collection would walk all of torch and transformers.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def test_data():
    if not (folder := os.environ.get("DSTTS_TEST_DATA")):
        pytest.skip("needs DSTTS_TEST_DATA, a folder with ljspeech32/ and xtts/")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return xtts.write_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, dataset):
    """Train XTTS through all four phases on 2 ranks under ZeRO-3, keeping every checkpoint. Tests only read the run."""
    folder = tmp_path_factory.mktemp("trained")
    path = xtts.write_config(folder, dataset, deepspeed=releasing_zero3(folder), save={"every": 1, "keep": 99})
    xtts.train(path, "trial=true", ranks=2)
    return folder / "run"


@pytest.fixture(scope="session")
def exported(tmp_path_factory, trained_run):
    folder = tmp_path_factory.mktemp("exported") / "voice"
    export_run(trained_run, folder)
    return folder
