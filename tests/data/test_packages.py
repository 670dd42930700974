import hashlib
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

import pytest

from dstts.errors import UserError
from dstts.storage.packages import PackageRelease


@pytest.fixture(params=["served.whl", "served-1.tar.gz"])
def release(request, tmp_path, monkeypatch):
    """Serve a wheel or the source of a package that is installed in another version."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = tmp_path / request.param
    (tmp_path / "content").write_text("served")
    with zipfile.ZipFile(tmp_path / "served.whl", "w") as archive:
        archive.write(tmp_path / "content", "pooch/__init__.py")
    with tarfile.open(tmp_path / "served-1.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "content", "served-1/pooch/__init__.py")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/{path.name}"
        yield PackageRelease("pooch", "0.0.1", url, hashlib.sha256(path.read_bytes()).hexdigest())
        server.shutdown()


def test_several_callers_download_at_once_and_later_ones_need_no_network(release, tmp_path):
    def read(_):
        return release.file("pooch/__init__.py", "the data").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == ["served"] * 4
    (tmp_path / release.url.rpartition("/")[2]).unlink()
    assert read(None) == "served"


def test_the_installed_release_is_used_without_a_download(release, tmp_path):
    installed = release._replace(version=metadata.version("pooch"))
    assert "retrieve" in installed.file("pooch/__init__.py", "the data").read_text()
    assert not (tmp_path / "cache").exists()


def test_a_wrong_download_is_refused_with_a_remedy(release):
    with pytest.raises(UserError, match=r"cannot download the data .* `pip install --no-deps pooch==0\.0\.1"):
        release._replace(sha256="0" * 64).file("pooch/__init__.py", "the data")
