import os
import pickle
import shutil

import pytest

from dstts.config.data import Data
from dstts.data import listing, measures
from dstts.data.dataset import make_dataset, read_listings
from dstts.errors import UserError
from tests.data.folders import Sound, write


def numbered(folder, count):
    rows = "".join(f"{number}|This is text {number}.\n" for number in range(count))
    return write(folder, {"metadata.csv": rows} | {f"wavs/{number}.wav": Sound(seed=number) for number in range(count)})


def dataset_of(train, cache=None, **keys):
    config = Data(train=train, **keys)
    return make_dataset(read_listings(config, cache), config)


@pytest.fixture
def opened(monkeypatch):
    """Record the names of the audio files that are decoded during a test."""
    names = []
    measure = listing.measure
    monkeypatch.setattr(
        listing, "measure", lambda path, *rest: names.append(path.split("/")[-1]) or measure(path, *rest)
    )
    return names


def test_too_many_lost_rows_stop_a_run(tmp_path):
    (numbered(tmp_path, 4) / "wavs/0.wav").unlink()
    assert len(dataset_of(tmp_path).rejected) == 1
    with pytest.raises(UserError, match=r"1 of the 4 rows .* raise data.max_rejected"):
        dataset_of(tmp_path, max_rejected=0.2)


def test_the_held_out_clips_are_never_none_and_stay_when_clips_are_added(tmp_path):
    def held_out(count):
        dataset = dataset_of(numbered(tmp_path / str(count), count), held_out=0.1)
        return {int(clip.audio.path.stem) for clip in dataset.clips[dataset.training_clips :]}

    assert len(held_out(2)) == 1
    assert len(few := held_out(60)) > 1
    assert few == {number for number in held_out(120) if number < 60}


def test_moved_datasets_keep_their_fingerprint_and_keys_and_changed_ones_do_not(tmp_path):
    folders = [numbered(tmp_path / "ann", 5), numbered(tmp_path / "bo", 3)]
    here = dataset_of(folders).corpus()
    moved = [shutil.copytree(folder, tmp_path / f"new-{folder.name}", copy_function=shutil.copy) for folder in folders]
    there = dataset_of(moved).corpus()
    assert (there.fingerprint, list(there.keys)) == (here.fingerprint, list(here.keys))

    write(moved[0], {"wavs/1.wav": Sound(seed=99)})
    assert sum(old != new for old, new in zip(here.keys, dataset_of(moved).corpus().keys, strict=True)) == 1
    assert dataset_of([numbered(moved[0], 6), moved[1]]).corpus().fingerprint != here.fingerprint


def test_absolute_paths_keep_the_fingerprint_when_the_dataset_is_copied_or_moved(tmp_path):
    first = numbered(tmp_path / "first", 4)
    write(first, {"metadata.csv": "".join(f"{first}/wavs/{n}.wav|This is text {n}.\n" for n in range(4))})
    expected = dataset_of(first).corpus().fingerprint
    copy = shutil.copytree(first, tmp_path / "copy")
    assert dataset_of(copy).corpus().fingerprint == expected
    shutil.rmtree(first)
    assert dataset_of(copy).corpus().fingerprint == expected


def test_joined_datasets_reach_other_ranks_as_the_same_clips(tmp_path):
    train = [{"path": numbered(tmp_path / "ann", 5), "language": "de"}, numbered(tmp_path / "bo", 3)]
    dataset = dataset_of(train)
    received, corpus = pickle.loads(pickle.dumps((dataset, dataset.corpus())))
    assert list(received.clips) == [dataset.clips[number] for number in range(8)]
    assert [(clip.speaker, clip.language) for clip in received.clips[-3:]] == [
        ("bo", "en"),
        ("ann", "de"),
        ("bo", "en"),
    ]
    assert all(clip.text == f"This is text {clip.audio.path.stem}." for clip in received.clips)
    assert list(corpus.keys) == [corpus.keys[number] for number in range(8)]
    assert ({len(key) for key in corpus.keys}, len(set(corpus.keys)), set(corpus.seconds)) == ({16}, 5, {0.5})


def test_a_second_start_reads_only_what_changed_and_the_dataset_is_never_written(tmp_path, opened):
    folder = numbered(tmp_path / "data", 5)
    cache = tmp_path / "cache"
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}
    keys = list(dataset_of(folder, cache).corpus().keys)
    assert {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]} == before
    opened.clear()
    os.utime(folder / "wavs/3.wav", (1, 1))
    assert list(dataset_of(folder, cache).corpus().keys) == keys
    assert opened == ["3.wav"]


@pytest.mark.parametrize("large", [0, 1 << 25])
def test_rows_that_share_a_file_or_a_cache_each_get_their_own_measure(tmp_path, opened, monkeypatch, large):
    monkeypatch.setattr("dstts.data.cache.LARGE_BYTES", large)
    monkeypatch.setattr("dstts.data.cache._KEYS_PER_BATCH", 2)
    folder = numbered(tmp_path / "data", 5)
    cache = tmp_path / "cache"
    dataset_of(folder, cache)
    write(folder, {"metadata.csv": "".join(f"{number}|Some text.\n" for number in (3, 1, 3, 0, 3))})
    expected = list(dataset_of(folder).corpus().keys)
    opened.clear()
    assert (list(dataset_of(folder, cache).corpus().keys), opened) == (expected, [])


def test_an_interrupted_reading_keeps_its_progress(tmp_path, opened, monkeypatch):
    folder = numbered(tmp_path / "data", 6)
    measure = listing.measure

    def interrupted(path, *rest):
        if path.endswith("4.wav"):
            raise KeyboardInterrupt
        return measure(path, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(listing, "measure", interrupted)
        dataset_of(folder, tmp_path / "cache")
    opened.clear()
    assert len(dataset_of(folder, tmp_path / "cache").clips) == 6
    assert sorted(opened) == ["4.wav", "5.wav"]


def test_the_index_is_merged_when_it_has_many_files_and_mended_when_damaged(tmp_path, opened, monkeypatch):
    folder = numbered(tmp_path / "data", 6)
    cache = tmp_path / "cache"
    monkeypatch.setattr(measures, "SAVE_EVERY_SECONDS", -1)
    monkeypatch.setattr("dstts.data.cache.MAX_SMALL_FILES", 5)
    expected = [list(dataset_of(folder, cache).corpus().keys) for _ in range(3)][-1]
    (merged,) = cache.rglob("*.safetensors")
    assert len(opened) == 6
    merged.write_bytes(merged.read_bytes()[::-1])
    with pytest.warns(UserWarning, match="damaged"):
        assert list(dataset_of(folder, cache).corpus().keys) == expected
