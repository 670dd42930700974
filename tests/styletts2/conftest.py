import pytest

from tests.support import styletts2, upstream


@pytest.fixture(scope="session")
def helpers(tmp_path_factory):
    return upstream.write_helpers(tmp_path_factory.mktemp("helpers"))


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    return upstream.write_checkpoint(tmp_path_factory.mktemp("published") / "epochs_2nd_00020.pth")


@pytest.fixture(scope="session", params=[{}, styletts2.FINE_TUNING], ids=["scratch", "fine-tuning"])
def setup(request, tmp_path_factory, dataset):
    return styletts2.Setup(tmp_path_factory.mktemp("setup"), dataset, model=request.param)
