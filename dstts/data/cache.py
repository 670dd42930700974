"""Arrays by 16-byte key, memory-mapped from a few large files. docs/cache.md gives the format.

A file is named by its checksum and never changes, so an interrupted run leaves a valid cache, and runs can share one.
"""

import errno
import time
import warnings
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
MOST_SMALL_FILES = 32
ABANDONED_SECONDS = 3600
# Nothing says when the last text has been checked. Fewer than these are left over, and checked again at each start.
TEXTS_PER_FILE = 2048
_KEYS_AT_ONCE = 1 << 16

Keys = NDArray[np.bytes_]
Rows = NDArray[np.int64]


def as_keys(keys: Collection[bytes]) -> Keys:
    return np.fromiter(map(bytes, keys), KEY, len(keys))


class _File(NamedTuple):
    keys: Any  # These two are arrays, or slices of a mapped file.
    values: Any
    bounds: Rows


class Index:
    """From keys to rows."""

    def __init__(self, keys: Keys) -> None:
        self._rows = _order(keys)
        self._keys = keys[self._rows]

    def find(self, keys: Keys) -> Rows:
        if not len(self._keys):
            return np.full(len(keys), ABSENT)
        places = self._keys.searchsorted(keys)
        return np.where(self._keys.take(places, mode="clip") == keys, self._rows.take(places, mode="clip"), ABSENT)

    def row(self, key: bytes) -> int:
        place = self._keys.searchsorted(key)
        return self._rows.item(place) if self._keys[place : place + 1].tobytes() == key else ABSENT

    def repeats(self) -> Rows:
        """The rows that are never found, since another has the same key."""
        return self._rows[1:][self._keys[1:] == self._keys[:-1]]


class Entries:
    """What a cache held at one moment, by row. Nothing that other runs do to the cache changes it."""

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
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, config: Config, name: str, settings: str) -> "FeatureCache":
        return cls.under(cache_root(config), name, settings)

    @classmethod
    def under(cls, root: Path, name: str, settings: str) -> "FeatureCache":
        """`settings` is all that a value depends on, besides its key."""
        return cls(root / f"{name}-v{FORMAT_VERSION}-{xxhash.xxh3_64_hexdigest(settings.encode())}")

    def repair(self) -> list[str]:
        """Delete damaged files, with a warning for each, and the drafts of runs that were killed."""
        damaged = [path for path in self._paths() if _is_damaged(path)]
        with files.writing(self.folder):
            for path in damaged:
                files.remove(path)
            for draft in self.folder.glob(f".*{files.PARTIAL}"):
                with suppress(FileNotFoundError):  # Its run is alive, and has just given it its name.
                    if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                        files.remove(draft)
        return [
            f"the cache file {path} was damaged. It is deleted, and its entries are made again." for path in damaged
        ]

    def repair_and_warn(self) -> None:
        for warning in self.repair():
            warnings.warn(warning, stacklevel=2)

    def read_into(self, table: NDArray[Any], keys: Keys) -> None:
        """For millions of entries of one length: fill the rows of the keys that are held, with little memory."""
        wanted = Index(keys)
        for file in filter(None, map(_open, self._paths())):
            count = len(file.bounds) - 1
            for start, end in pairwise([*range(0, count, _KEYS_AT_ONCE), count]):
                rows = wanted.find(file.keys[start:end].view(KEY)[:, 0])
                values = file.values[file.bounds[start] : file.bounds[end]].reshape(len(rows), -1)
                table[rows[rows != ABSENT]] = values[rows != ABSENT]
        repeats = wanted.repeats()
        table[repeats] = table[wanted.find(keys[repeats])]

    def open(self) -> Entries:
        while True:  # Another run may be merging files at this moment.
            paths = self._paths()
            opened = [file for path in paths if (file := _open(path))]
            if self._paths() == paths:
                return Entries(opened)

    def add(self, keys: Keys, values: Sequence[NDArray[Any]]) -> None:
        """The arrays may differ in their first dimension."""
        if len(keys):
            self._write(keys, np.concatenate(values), np.fromiter(map(len, values), np.int64))
        small = self._small_files()
        if len(small) > MOST_SMALL_FILES or sum(small.values()) >= LARGE_BYTES:
            self.merge()

    def merge(self) -> None:
        """Join the small files into one, with each key once."""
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
        kept = np.ones(len(keys), bool)
        kept[Index(keys).repeats()] = False
        keys = keys[kept]
        values = values[kept.repeat(lengths)]
        lengths = lengths[kept]
        merged = self._write(keys, values, lengths)
        with files.writing(self.folder):
            # Files give way in one fixed order, or two runs could each delete the one that the other keeps.
            for path, count in counts.items():
                if (count, path) < (len(keys), merged):
                    files.remove(path)

    def _write(self, keys: Keys, values: NDArray[Any], lengths: Rows) -> Path:
        raw_keys = np.ascontiguousarray(keys).view(np.uint8).reshape(-1, KEY.itemsize)
        content = save({"keys": raw_keys, "values": values, "bounds": np.concatenate([[0], lengths.cumsum()])})
        path = self.folder / f"{xxhash.xxh3_128_hexdigest(content)}.safetensors"
        files.write_bytes(path, content)
        return path

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"{'[0-9a-f]' * 32}.safetensors"))

    def _small_files(self) -> dict[Path, int]:
        return {path: size for path, size in _sizes(self._paths()) if size < LARGE_BYTES}


def cache_root(config: Config) -> Path:
    return config.data.cache or config.run_dir / "cache"


def _order(keys: Keys) -> Rows:
    """Sorting by the first half, as a number, leaves the slow comparison of bytes little to do."""
    rough = np.ascontiguousarray(keys).view(">u8")[::2].argsort(kind="stable")
    return rough[keys[rough].argsort(kind="stable")]


def _sizes(paths: Iterable[Path]) -> Iterable[tuple[Path, int]]:
    for path in paths:
        with _reading(path):
            yield path, path.stat().st_size


def _is_damaged(path: Path) -> bool:
    with _reading(path):
        return files.checksum(path) != path.stem
    return False


def _open(path: Path) -> _File | None:
    with _reading(path):
        if path.stat().st_size < LARGE_BYTES:
            return _File(**load(path.read_bytes()))
        file = safe_open(path, framework="numpy")
        bounds = file.get_tensor("bounds")
        return _File(file.get_slice("keys"), (file.get_slice if bounds[-1] else file.get_tensor)("values"), bounds)
    return None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Skips the rest of the block if the file is gone, which means that another run has merged it into a new one."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, FileNotFoundError) and error.errno != errno.ESTALE:
            raise UserError(f"cannot read {path}: {error.strerror or error}. Delete it, or set data.cache.") from error


def text_key(text: str, language: str) -> bytes:
    """Names a text in the cache."""
    return xxhash.xxh3_128_digest(f"{language}|{text}".encode())


class TextMemo:
    """What a slow function makes of each text, cached, since a million texts take minutes."""

    def __init__(self, config: Config, name: str, version: str, work: Callable[[str, str], str]) -> None:
        """`work` takes a text and its language. `version` is all else that its result depends on."""
        self._work = work
        self._cache = FeatureCache.of(config, name, version)
        self._cache.repair_and_warn()
        self._stored = self._cache.open()
        self._index = self._stored.index()
        self._new: dict[bytes, str] = {}
        self._writable = True

    def __call__(self, text: str, language: str) -> str:
        key = text_key(text, language)
        row = self._index.row(key)
        if row != ABSENT:
            return self._stored[row].tobytes().decode()
        result = self._new[key] = self._work(text, language)
        if len(self._new) == TEXTS_PER_FILE:
            self._store()
        return result

    def _store(self) -> None:
        new = self._new
        self._new = {}
        if not self._writable:
            return
        try:
            self._cache.add(as_keys(new), [np.frombuffer(result.encode(), np.uint8) for result in new.values()])
        except UserError as error:  # A config may be checked on another machine than the one that it is for.
            self._writable = False
            warnings.warn(f"the texts will have to be checked again next time: {error}", stacklevel=1)
