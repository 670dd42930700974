"""Unpack what earlier releases stored, which has a config, a run and an export of every family."""

import tarfile

from tests.support.commands import CHECKOUT


def unpack_all(folder):
    for path in sorted((CHECKOUT / "tests/released").glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    return folder
