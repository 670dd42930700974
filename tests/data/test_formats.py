"""Test the folder layouts of public corpora, JSON lines and Parquet tables."""

import json
import pickle
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from dstts.audio import embedded
from dstts.data.listing import read_dataset
from dstts.errors import UserError
from tests.data.folders import TEXTS, Sound, read, rows, sounds, write

A, B, C = TEXTS
RECORDS = [{"file_name": f"{name}.wav", "text": text} for name, text in zip("abc", TEXTS, strict=True)]
BOOKS = "de_DE/by_book"
VCTK = ("p225/p225_001", "p225/p225_002", "p226/p226_001")
VCTK_TEXTS = {f"txt/{name}.txt": text + "\n" for name, text in zip(VCTK, TEXTS, strict=True)}
LIBRITTS = ("19/198/19_198_000000_000000", "19/198/19_198_000000_000001", "26/495/26_495_000004_000000")


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


FOLDERS = {
    "commonvoice": (
        {
            "train.tsv": "client_id\tpath\tsentence\n" + rows("{who}\t{id}.mp3\t{text}"),
            "test.tsv": "client_id\tpath\tsentence\ncy\tz.mp3\tNot this.\n",
            **sounds("clips/{}.mp3"),
        },
        ["ann", "bo", "ann"],
    ),
    "libritts": (
        {
            "train-clean-100/19/198/19_198.trans.tsv": f"{LIBRITTS[0][7:]}\traw\t{A}\n{LIBRITTS[1][7:]}\traw\t{B}\n",
            "train-clean-100/26/495/26_495.trans.tsv": f"{LIBRITTS[2][7:]}\traw\t{C}\n",
            "train-clean-100/26/495/26_495.book.tsv": "not\tthis\n",
            "dev-clean/84/1/84_1.trans.tsv": "84_1_0_0\tNot this.\tNot this.\n",
            **sounds("train-clean-100/{}.wav", LIBRITTS),
        },
        ["19", "19", "26"],
    ),
    "libritts without lists": (
        {
            **{f"{name}.normalized.txt": text for name, text in zip(LIBRITTS, TEXTS, strict=True)},
            **{f"{name}.original.txt": "Not this." for name in LIBRITTS},
            **sounds("{}.wav", LIBRITTS),
        },
        ["19", "19", "26"],
    ),
    "mailabs": (
        {
            f"{BOOKS}/female/eva/tale/metadata.csv": f"a|raw|{A}\nb|raw|{B}\n",
            f"{BOOKS}/female/eva/tale/._metadata.csv": b"\0\5\x16\7",
            f"{BOOKS}/male/karl/saga/metadata.csv": f"a|raw|{C}\n",
            **sounds(BOOKS + "/{}.wav", ["female/eva/tale/wavs/a", "female/eva/tale/wavs/b", "male/karl/saga/wavs/a"]),
        },
        ["eva", "eva", "karl"],
    ),
    "vctk": (
        {
            "speaker-info.txt": "ID AGE",
            **VCTK_TEXTS,
            **sounds("wav48_silence_trimmed/{}_mic1.flac", VCTK),
            **sounds("wav48_silence_trimmed/{}_mic2.flac", VCTK),
        },
        ["p225", "p225", "p226"],
    ),
    "vctk 0.80": (VCTK_TEXTS | sounds("wav48/{}.wav", VCTK), ["p225", "p225", "p226"]),
    "audiofolder": (
        {
            "data/train/metadata.jsonl": json_lines(RECORDS),
            "data/test/metadata.jsonl": json_lines(RECORDS[:1]),
            **sounds("data/train/{}.wav"),
        },
        ["default"] * 3,
    ),
    "audiofolder as an array": ({"clips.json": json.dumps(RECORDS, indent=1), **sounds("{}.wav")}, ["default"] * 3),
    "styletts2": (
        {"Data/my_train.txt": rows("{id}.wav|{text}|0"), "Data/my_val.txt": "a.wav|Not this.|0", **sounds()},
        ["0"] * 3,
    ),
    "sidecar with a clip named like a list": (
        {"bus.txt": A, "car.txt": B, "train.txt": C, **sounds("{}.wav", ["bus", "car", "train"])},
        ["default"] * 3,
    ),
    "sidecar": (
        {
            "README.txt": "Not this.",
            "Ann/2.TXT": A.encode("utf-16"),
            "Ann/10.wav.txt": B.replace(", ", ",\r\n"),
            "Bo/1.lab": C,
            **sounds("{}.wav", ["Ann/2", "Ann/10", "Bo/1"]),
        },
        ["Ann", "Ann", "Bo"],
    ),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_is_recognised(tmp_path, name):
    files, speakers = FOLDERS[name]
    listing = read(write(tmp_path, files))
    assert [(clip.text, clip.speaker) for clip in listing.clips] == list(zip(TEXTS, speakers, strict=True))
    assert (listing.format, listing.rejected) == (name.split()[0], [])
    assert {clip.language for clip in listing.clips} == {"de" if name == "mailabs" else "en"}
    assert len({clip.name for clip in listing.clips}) == 3
    assert not any("mic2" in clip.name for clip in listing.clips)
    # Reference clips are drawn from the same source and speaker.
    assert len({clip.source for clip in listing.clips}) == 1


def test_lists_that_are_passed_over_are_named(tmp_path):
    (note,) = read(write(tmp_path, FOLDERS["commonvoice"][0])).notes
    assert "also has test.tsv" in note


def test_a_recording_without_text_and_a_text_without_recording_are_rejected(tmp_path):
    listing = read(write(tmp_path, {"a.txt": A, "b.txt": B, "d.txt": C} | sounds("{}.wav")))
    assert [(row.line, row.reason, row.seconds) for row in listing.rejected] == [
        (3, "it has no text file of the same name. Add one, or use `dstts segment`.", 0.5),
        (4, "d.txt has no audio file of the same name.", 0),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"one.csv": "a|A.", "two.csv": "a|B."}, "could be its list: one.csv, two.csv"),
        ({}, "3 audio file.*dstts segment"),
        ({"list.xlsx": b"PK"}, "Save it as CSV"),
        ({"train.parquet": b"cut off"}, "cannot read .* as Parquet"),
        ({"train.json": '[\n{"file": "a",\n "text": oops}]'}, "line 2: .* not a valid JSON object"),
        ({"train.json": '{"sound": "gone", "text": "A."}'}, "which column has the audio, among: sound, text"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, files | sounds()))


def test_offsets_cut_clips_from_a_long_recording(tmp_path):
    talk = Sound(400, 1000)
    spans = [(0, 1.0), (350.25, 0.5), (399, None), (399.5, 2), (500, 1), (-1, 1), ("soon", 1)]
    records = [{"audio_filepath": "talk.wav", "text": A, "offset": start, "duration": span} for start, span in spans]
    manifest = json_lines(records) + "{broken\n" + '{"a":' * 9000 + "\n[1]\n"
    listing = read(write(tmp_path, {"manifest.json": manifest, "talk.wav": talk}))
    assert [clip.audio.seconds for clip in listing.clips] == [1, 0.5, 1]
    np.testing.assert_allclose(listing.clips[1].audio.read(1000), talk.samples()[350_250:350_750], atol=1e-4)
    assert len({clip.name for clip in listing.clips}) == len(set(listing.clips.column("digest").tolist())) == 3
    causes = ["past the end"] * 2 + ["not a number"] * 2 + ["not valid JSON", "nested too deeply", "not a JSON object"]
    assert [cause for row, cause in zip(listing.rejected, causes, strict=True) if cause not in row.reason] == []


def write_parquet(path, audio):
    """Write a table as Parquet or, if the path ends in .arrow, in the format of `save_to_disk`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = {"path": ["/elsewhere/x.wav"] * 3, "audio": audio, "sentence": TEXTS, "speaker_id": [7, None, 7]}
    table = pyarrow.table(table)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=2)
        return
    with pyarrow.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    write(path.parent, {"state.json": json.dumps({"_data_files": [{"filename": path.name}]}), "cache-0f.arrow": "x"})


@pytest.mark.parametrize(
    "cell",
    [
        lambda n: {"bytes": Sound(seed=n).encoded("FLAC"), "path": f"{n}.flac"},
        lambda n: {"bytes": Sound(seed=n).encoded(), "path": None},
        lambda n: Sound(seed=n).encoded(),
        lambda n: {"array": Sound(seed=n).samples().tolist(), "sampling_rate": 8000},
        lambda n: {"bytes": None, "path": f"wavs/{'abc'[n]}.wav"},
    ],
    ids=["named", "nameless", "bare", "samples", "outside"],
)
@pytest.mark.parametrize(
    ("pattern", "given"),
    [("data/{}-00000-of-00001.parquet", ""), ("{}/data-00000-of-00001.arrow", ""), ("{}/data-0-of-1.arrow", "test")],
    ids=["parquet", "DatasetDict", "Dataset"],
)
def test_a_table_gives_each_row_its_own_audio(tmp_path, cell, pattern, given):
    for split in ("train", "test"):
        path = tmp_path / pattern.format(split)
        write_parquet(path, [cell(n) for n in range(3)])
        write(path.parent, sounds())
    listing = read(tmp_path / given)
    assert [(clip.text, clip.speaker) for clip in listing.clips] == [(A, "7"), (B, "default"), (C, "7")]
    assert len({clip.name for clip in listing.clips}) == 3
    for number, clip in enumerate(listing.clips):
        np.testing.assert_allclose(clip.audio.read(8000), Sound(seed=number).samples(), atol=1e-4)


def test_a_node_with_an_empty_cache_unpacks_each_row_group_once(tmp_path, monkeypatch):
    write_parquet(tmp_path / "data/a.parquet", [Sound(seed=0).encoded(), Sound(seed=1).encoded(), None])
    listing = read_dataset(tmp_path / "data", "en", cache=tmp_path / "cache")
    assert ["row 3" in str(row) and "empty" in row.reason for row in listing.rejected] == [True]
    shutil.rmtree(tmp_path / "cache")
    groups = []
    group = embedded._group
    monkeypatch.setattr(embedded, "_group", lambda *where: groups.append(where[-1]) or group(*where))
    clips = pickle.loads(pickle.dumps(listing.clips))
    for number in (1, 0, 1):
        np.testing.assert_allclose(clips[number].audio.read(8000), Sound(seed=number).samples(), atol=1e-4)
    assert groups == [0]
