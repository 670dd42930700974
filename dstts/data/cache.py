"""Cache arrays under 16-byte keys, in a few large memory-mapped files.

A file is named after its checksum and never changes. So an interrupted run leaves a valid cache, and several runs can
share one. Each write adds a small file, and the small files are merged once they are many or large together.
docs/formats.md describes the format.
"""

import errno
import time
import warnings
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load, save

from dstts import files
from dstts.config.schema import Config
from dstts.errors import UserError

FORMAT_VERSION = 1  # Raise it also when code that is in no feature's settings changes a value, such as the resampler.
KEY = np.dtype("S16")
ABSENT = -1
# Only smaller files are merged and deleted. Those are read whole: on NFS, deleting a mapped file kills its readers.
LARGE_BYTES = 32 << 20
MAX_SMALL_FILES = 32
ABANDONED_SECONDS = 3600
# `TextMemo` is not told which text is the last, so fewer than this many stay unsaved and are computed at each start.
TEXTS_PER_FILE = 2048
_KEYS_PER_BATCH = 1 << 16

Keys = NDArray[np.bytes_]
RowNumbers = NDArray[np.int64]


def as_keys(keys: Collection[bytes]) -> Keys:
    return np.fromiter(map(bytes, keys), KEY, len(keys))


class _File(NamedTuple):
    keys: Any  # `keys` and `values` are arrays, or slices of a memory-mapped file.
    values: Any
    bounds: RowNumbers


class Index:
    """Map 16-byte keys to their row numbers by binary search."""

    def __init__(self, keys: Keys) -> None:
        self._rows = _argsort_keys(keys)
        self._keys = keys[self._rows]

    def find(self, keys: Keys) -> RowNumbers:
        """Return the row number of each key, or `ABSENT` for a key that is not in the index."""
        if not len(self._keys):
            return np.full(len(keys), ABSENT)
        positions = self._keys.searchsorted(keys)
        return np.where(
            self._keys.take(positions, mode="clip") == keys, self._rows.take(positions, mode="clip"), ABSENT
        )

    def row(self, key: bytes) -> int:
        """Return the row number of one key, or `ABSENT` if it is not in the index."""
        position = self._keys.searchsorted(key)
        return self._rows.item(position) if self._keys[position : position + 1].tobytes() == key else ABSENT

    def repeats(self) -> RowNumbers:
        """Return the rows whose key repeats that of an earlier row, so that a lookup never finds them."""
        return self._rows[1:][self._keys[1:] == self._keys[:-1]]


class Entries:
    """Read cached arrays by row number, from a snapshot of the cache that other runs cannot change."""

    def __init__(self, opened: Sequence[_File]) -> None:
        self._files = opened
        self._first_rows = [0, *accumulate(len(file.bounds) - 1 for file in opened)]

    def __getitem__(self, row: int) -> NDArray[Any]:
        number = bisect_right(self._first_rows, row) - 1
        file = self._files[number]
        inner = row - self._first_rows[number]
        start, end = file.bounds[inner : inner + 2].tolist()
        # safetensors refuses an empty slice at a tensor's end.
        return np.array(file.values[start:end] if start < end else file.values[:0])

    def index(self) -> Index:
        return Index(np.concatenate([np.empty(0, KEY), *(file.keys[:].view(KEY)[:, 0] for file in self._files)]))


class FeatureCache:
    """Store the arrays of one kind of feature, such as a codec's tokens, in a folder that runs can share."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, config: Config, name: str, settings: str) -> "FeatureCache":
        """Return the cache for the feature `name` inside a run's cache folder."""
        return cls.under(cache_root(config), name, settings)

    @classmethod
    def under(cls, root: Path, name: str, settings: str) -> "FeatureCache":
        """Return the cache for the feature `name` inside the folder `root`.

        `settings` must describe everything that a cached value depends on, apart from its key.
        """
        return cls(root / f"{name}-v{FORMAT_VERSION}-{xxhash.xxh3_64_hexdigest(settings.encode())}")

    def repair(self) -> list[str]:
        """Delete damaged cache files and what killed runs left behind, and return a warning for each damaged file."""
        damaged = [path for path in self._paths() if _is_damaged(path)]
        with files.writing(self.folder):
            for path in damaged:
                files.remove(path)
            for draft in self.folder.glob(f".*{files.PARTIAL}"):
                with suppress(FileNotFoundError):  # A live run has just renamed this file.
                    if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                        files.remove(draft)
        return [
            f"the cache file {path} was damaged. It is deleted, and its entries are made again." for path in damaged
        ]

    def repair_and_warn(self) -> None:
        for warning in self.repair():
            warnings.warn(warning, stacklevel=2)

    def read_into(self, table: NDArray[Any], keys: Keys) -> None:
        """Copy the cached value of each key into the matching row of `table`, and skip the keys that are not cached.

        All values must have the same length. This takes little memory, even for millions of entries.
        """
        wanted = Index(keys)
        for file in filter(None, map(_open, self._paths())):
            count = len(file.bounds) - 1
            for start, end in pairwise([*range(0, count, _KEYS_PER_BATCH), count]):
                rows = wanted.find(file.keys[start:end].view(KEY)[:, 0])
                values = file.values[file.bounds[start] : file.bounds[end]].reshape(len(rows), -1)
                table[rows[rows != ABSENT]] = values[rows != ABSENT]
        repeats = wanted.repeats()
        table[repeats] = table[wanted.find(keys[repeats])]

    def open(self) -> Entries:
        """Return a snapshot of the cache's current entries."""
        while True:  # Another run may be merging files at this moment.
            paths = self._paths()
            opened = [file for path in paths if (file := _open(path))]
            if self._paths() == paths:
                return Entries(opened)

    def add(self, keys: Keys, values: Sequence[NDArray[Any]]) -> None:
        """Store one array for each key in a new cache file. The arrays may differ in their first dimension."""
        if len(keys):
            self._write(keys, np.concatenate(values), np.fromiter(map(len, values), np.int64))
        small = self._small_files()
        if len(small) > MAX_SMALL_FILES or sum(small.values()) >= LARGE_BYTES:
            self.merge()

    def merge(self) -> None:
        """Merge the small cache files into one, and drop duplicate keys."""
        small = self._small_files()
        if len(small) < 2:
            return
        # A damaged file must not get a new checksum. It is left for `repair`.
        parts = {path: file for path in small if not _is_damaged(path) and (file := _open(path))}
        if len(parts) < 2:
            return
        counts = {path: len(file.keys) for path, file in parts.items()}
        keys = np.concatenate([file.keys for file in parts.values()]).view(KEY)[:, 0]
        values = np.concatenate([file.values for file in parts.values()])
        lengths = np.concatenate([np.diff(file.bounds) for file in parts.values()])
        del parts
        is_first = np.ones(len(keys), bool)
        is_first[Index(keys).repeats()] = False
        values = values[is_first.repeat(lengths)]
        merged = self._write(keys[is_first], values, lengths[is_first])
        with files.writing(self.folder):
            # Only files that sort before the merged one are deleted, or two runs could delete each other's.
            for path, count in counts.items():
                if (count, path) < (int(is_first.sum()), merged):
                    files.remove(path)

    def _write(self, keys: Keys, values: NDArray[Any], lengths: RowNumbers) -> Path:
        raw_keys = np.ascontiguousarray(keys).view(np.uint8).reshape(-1, KEY.itemsize)
        content = save({"keys": raw_keys, "values": values, "bounds": np.concatenate([[0], lengths.cumsum()])})
        path = self.folder / f"{xxhash.xxh3_128_hexdigest(content)}.safetensors"
        files.write_bytes(path, content)
        return path

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"{'[0-9a-f]' * 32}.safetensors"))

    def _small_files(self) -> dict[Path, int]:
        sizes = {}
        for path in self._paths():
            with _skip_if_deleted(path):
                sizes[path] = path.stat().st_size
        return {path: size for path, size in sizes.items() if size < LARGE_BYTES}


def cache_root(config: Config) -> Path:
    return config.data.cache or config.run_dir / "cache"


def _argsort_keys(keys: Keys) -> RowNumbers:
    """Return the indices that sort 16-byte keys.

    The keys are first sorted by their leading 8 bytes as integers, which leaves little for the slow comparison of
    bytes.
    """
    rough = np.ascontiguousarray(keys).view(">u8")[::2].argsort(kind="stable")
    return rough[keys[rough].argsort(kind="stable")]


def _is_damaged(path: Path) -> bool:
    with _skip_if_deleted(path):
        return files.checksum(path) != path.stem
    return False


def _open(path: Path) -> _File | None:
    with _skip_if_deleted(path):
        if path.stat().st_size < LARGE_BYTES:
            return _File(**load(path.read_bytes()))
        file = safe_open(path, framework="numpy")
        bounds = file.get_tensor("bounds")
        return _File(file.get_slice("keys"), (file.get_slice if bounds[-1] else file.get_tensor)("values"), bounds)
    return None


@contextmanager
def _skip_if_deleted(path: Path) -> Iterator[None]:
    """Skip the rest of the `with` block if a cache file is gone because another run has merged it into a new one."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, FileNotFoundError) and error.errno != errno.ESTALE:
            raise UserError(f"cannot read {path}: {error.strerror or error}. Delete it, or set data.cache.") from error


def text_key(text: str, language: str) -> bytes:
    """Return the 16-byte cache key for a text in a language."""
    return xxhash.xxh3_128_digest(f"{language}|{text}".encode())


class StringCache:
    """Keep strings in a feature cache, and only warn if that cache cannot be written."""

    def __init__(self, cache: FeatureCache, consequence: str) -> None:
        """Repair and open the cache. `consequence` tells the user what happens if the strings cannot be saved."""
        cache.repair_and_warn()
        self._cache: FeatureCache | None = cache
        self._consequence = consequence
        self._entries = cache.open()
        self._index = self._entries.index()

    def get(self, key: bytes) -> str | None:
        """Return the string that the cache had for a key when it was opened, or None."""
        row = self._index.row(key)
        return None if row == ABSENT else self._entries[row].tobytes().decode()

    def add(self, strings: dict[bytes, str]) -> None:
        try:
            if self._cache:
                self._cache.add(as_keys(strings), [np.frombuffer(text.encode(), np.uint8) for text in strings.values()])
        except UserError as error:  # A shared cache may be read-only, or the config may be for another machine.
            self._cache = None
            warnings.warn(f"{self._consequence}: {error}", stacklevel=1)


class TextMemo:
    """Cache on disk what a slow function, such as a phonemiser, returns for each text."""

    def __init__(self, config: Config, name: str, version: str, work: Callable[[str, str], str]) -> None:
        """Open a disk cache for the results of a slow function that takes a text and its language.

        `version` must describe everything else that those results depend on.
        """
        self._work = work
        self._cache = StringCache(
            FeatureCache.of(config, name, version), "the texts will have to be checked again next time"
        )
        self._unsaved: dict[bytes, str] = {}

    def __call__(self, text: str, language: str) -> str:
        key = text_key(text, language)
        result = self._cache.get(key)
        if result is None:
            result = self._unsaved[key] = self._work(text, language)
        if len(self._unsaved) == TEXTS_PER_FILE:
            self._cache.add(self._unsaved)
            self._unsaved = {}
        return result
