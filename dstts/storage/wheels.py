"""Data files from the wheels of packages that dstts cannot depend on."""

import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from dstts import files
from dstts.errors import UserError, first_line


class Wheel(NamedTuple):
    """Names one release of a package on PyPI."""

    package: str
    version: str
    url: str
    sha256: str

    def file(self, member: str, description: str) -> Path:
        """Return a file of the installed release, or else of a cached download. Processes may call this at once."""
        for installed in metadata.distributions(name=self.package):
            if installed.version == self.version:
                return Path(str(installed.locate_file(member)))
        import pooch

        cache = Path(pooch.os_cache("dstts"))
        path = cache / f"{self.package}-{self.version}" / member
        if path.exists():
            return path
        pooch.get_logger().setLevel("WARNING")
        try:
            downloaded = pooch.retrieve(self.url, self.sha256, path=cache)
        except (OSError, ValueError) as error:
            raise UserError(
                f"cannot download {description} ({first_line(error)}). On a machine without a network, run "
                f"`pip install --no-deps {self.package}=={self.version} --ignore-requires-python`."
            ) from error
        with zipfile.ZipFile(downloaded) as archive:
            files.write_bytes(path, archive.read(member))
        return path
