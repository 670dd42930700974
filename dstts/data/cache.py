"""Arrays by 16-byte key, memory-mapped from a few large files.

A file never changes once it has its name, so an interrupted run leaves a valid cache, and runs can share one.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dstts.errors import UserError
from dstts.files import write_bytes

KEY_BYTES = 16


class FeatureCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened: set[Path] = set()
        self._entries: dict[bytes, tuple[Any, int, int]] = {}

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    def __getitem__(self, key: bytes) -> NDArray[Any]:
        values, start, end = self._entries[key]
        return values[start:end]

    def refresh(self) -> None:
        """Take in the files that have been added, by whichever process."""
        for path in sorted(set(self._folder.glob("*.safetensors")) - self._opened):
            try:
                file = safe_open(path, framework="numpy")
                keys, bounds, values = file.get_tensor("keys"), file.get_tensor("bounds"), file.get_slice("values")
            except (OSError, SafetensorError) as error:
                raise UserError(f"the cache file {path} is damaged. Delete it, and it will be made again.") from error
            for key, start, end in zip(keys, bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
                self._entries[key.tobytes()] = (values, start, end)
            self._opened.add(path)

    def add(self, entries: Mapping[bytes, NDArray[Any]]) -> None:
        """The arrays may differ in their first dimension."""
        if not entries:
            return
        keys = b"".join(entries)
        content = {
            "keys": np.frombuffer(keys, np.uint8).reshape(-1, KEY_BYTES),
            "bounds": np.cumsum([0, *map(len, entries.values())]),
            "values": np.concatenate(list(entries.values())),
        }
        write_bytes(self._folder / f"{xxhash.xxh3_64_hexdigest(keys)}.safetensors", save(content))
