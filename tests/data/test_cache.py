import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from dstts.data import cache
from dstts.data.cache import ABSENT, FeatureCache, as_keys


def key(number):
    """Return a cache key that ends in zero bytes, which NumPy would strip from a string."""
    return number.to_bytes(16, "little")


def value(number):
    return np.arange(number, number + number % 4)  # Some are empty.


def add(folder, numbers):
    FeatureCache(folder).add(as_keys(list(map(key, numbers))), list(map(value, numbers)))


def held(entries, most=400):
    """Return the numbers whose keys are in the cache, after checking that each has the right value."""
    index = entries.index()
    rows = index.find(as_keys(list(map(key, range(most))))).tolist()
    assert rows == [index.row(key(number)) for number in range(most)]
    numbers = [number for number, row in enumerate(rows) if row != ABSENT]
    assert [entries[rows[number]].tolist() for number in numbers] == [value(number).tolist() for number in numbers]
    return numbers


@pytest.mark.parametrize("large", [0, cache.LARGE_BYTES])
def test_what_was_added_is_found_and_nothing_else(tmp_path, monkeypatch, large):
    monkeypatch.setattr(cache, "LARGE_BYTES", large)
    assert held(FeatureCache(tmp_path / "new").open()) == []
    for numbers in ([7, 256, 0], [], [4], [3, 7]):
        add(tmp_path, numbers)
    entries = FeatureCache(tmp_path).open()
    assert held(entries) == [0, 3, 4, 7, 256]
    assert (str(tmp_path) in Path("/proc/self/maps").read_text()) == (large == 0)


def test_small_files_are_merged_into_large_ones_that_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LARGE_BYTES", 4000)
    large = set()
    for number in range(300):
        add(tmp_path, [number])
        large |= {path for path in tmp_path.iterdir() if path.stat().st_size >= 4000}
    before = FeatureCache(tmp_path).open()
    FeatureCache(tmp_path).merge()
    assert len(large) == 2
    assert large < set(tmp_path.iterdir())
    assert len(list(tmp_path.iterdir())) == 3
    assert held(FeatureCache(tmp_path).open()) == held(before) == list(range(300))


def test_merging_keeps_each_key_once(tmp_path):
    add(tmp_path / "once", [1, 2, 3])
    for numbers in ([1, 2], [2, 3], [1, 2, 3]):
        add(tmp_path / "often", numbers)
    FeatureCache(tmp_path / "often").merge()
    (once,) = (tmp_path / "once").iterdir()
    (often,) = (tmp_path / "often").iterdir()
    assert often.stat().st_size == once.stat().st_size
    assert held(FeatureCache(tmp_path / "often").open()) == [1, 2, 3]


def test_runs_that_add_merge_and_repair_at_once_lose_nothing(tmp_path):
    def run(first):
        store = FeatureCache(tmp_path)
        own = set()
        for number in range(first, first + 30):  # The runs' entries overlap.
            add(tmp_path, [number])
            own.add(number)
            store.merge()
            assert store.repair() == []
            assert own <= set(held(store.open(), 60))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [0, 0, 10, 30]))
    assert held(FeatureCache(tmp_path).open()) == list(range(60))


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_file_is_named_and_deleted_and_never_merged(tmp_path, damage):
    add(tmp_path, [1])
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    add(tmp_path, [2])
    add(tmp_path, [3])
    store = FeatureCache(tmp_path)
    store.merge()
    (warning,) = store.repair()
    assert str(path) in warning
    assert held(store.open()) == [2, 3]


def test_only_abandoned_drafts_are_cleared_away(tmp_path):
    old, fresh, foreign = (tmp_path / name for name in (".a.1.partial", ".b.2.partial", "model.safetensors"))
    for path in (old, fresh, foreign):
        path.write_bytes(b"half")
    for path in (old, foreign):
        os.utime(path, (time.time() - 2 * cache.ABANDONED_SECONDS,) * 2)
    assert FeatureCache(tmp_path).repair() == []
    assert set(tmp_path.iterdir()) == {fresh, foreign}
    assert held(FeatureCache(tmp_path).open()) == []
