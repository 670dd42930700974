"""Compute the checksum of a file."""

import hashlib
from pathlib import Path

import xxhash


def checksum(path: Path) -> str:
    """Return the 128-bit XXH3 hash of a file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
