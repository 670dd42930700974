import pytest

from tests.support import kokoro


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return kokoro.write_base(tmp_path_factory.mktemp("base"), {"am_low": 0, "af_heart": 3, "ff_french": 1.5})
