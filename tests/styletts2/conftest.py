import pytest

from tests.support import upstream


@pytest.fixture(scope="session")
def helpers(tmp_path_factory):
    return upstream.write_helpers(tmp_path_factory.mktemp("helpers"))


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    return upstream.write_checkpoint(tmp_path_factory.mktemp("published") / "epochs_2nd_00020.pth")
