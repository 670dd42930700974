# ruff: noqa: F811 (the fixture `hub` is imported)
"""Test downloading datasets from a stand-in Hugging Face Hub on the loopback interface."""

import io
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import yaml

from dstts.config.data import Data, Source
from dstts.data.dataset import read_listings
from dstts.errors import UserError
from tests.api.test_hub import NAME, behind_a_firewall, hub  # noqa: F401
from tests.data.folders import TEXTS, Sound, read, rows, sounds


def shard(text):
    table = {"audio": [{"bytes": Sound(seed=n).encoded(), "path": f"{n}.wav"} for n in range(2)], "text": [text] * 2}
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(table), content)
    return content.getvalue()


def published(*subsets):
    """Return the files that `push_to_hub` writes. Each clip's text names its subset and split."""
    splits = ("train", "test")
    configs = [
        {"config_name": name, "data_files": [{"split": split, "path": f"{name}/{split}-*"} for split in splits]}
        for name in subsets
    ]
    files = {f"{name}/{split}-0.parquet": shard(f"{name} {split}") for name in subsets for split in splits}
    return files | {"README.md": f"---\n{yaml.safe_dump({'configs': configs})}---\n".encode()}


def downloaded(folder):
    return sorted(str(Path(*path.parts[-2:])) for path in folder.glob("*/snapshots/*/*/*"))


@pytest.mark.parametrize(
    ("subsets", "choice", "text"),
    [
        (["default"], "", "default train"),
        (["de"], ":test", "de test"),
        (["de", "fr"], ":fr", "fr train"),
        (["de", "fr"], ":fr:test", "fr test"),
    ],
)
def test_only_the_chosen_split_is_downloaded_and_read(hub, tmp_path, subsets, choice, text):
    hub.files = published(*subsets)
    clips = read(NAME + choice).clips
    assert [(clip.name, clip.text) for clip in clips] == [("0.wav", text), ("1.wav", text)]
    assert clips[1].audio.read(8000).tolist() == pytest.approx(Sound(seed=1).samples(), abs=1e-4)
    assert downloaded(tmp_path) == [f"{text.replace(' ', '/')}-0.parquet"]


def test_a_config_keeps_the_id_and_works_offline(hub):
    hub.files = published("default")
    data = Data(train=NAME, eval=f"{NAME}:test")
    assert json.loads(data.model_dump_json(include={"train", "eval"})) == {"train": NAME, "eval": f"{NAME}:test"}
    read_listings(data)
    behind_a_firewall(hub)
    with pytest.warns(UserWarning, match="the cached copy is used"):
        assert [listing.clips[0].text for listing in read_listings(data)] == ["default train", "default test"]


@pytest.mark.parametrize(("choice", "speaker"), [("", "train"), (":test", "test")])
def test_a_repository_of_plain_files_is_read_like_a_folder(hub, tmp_path, choice, speaker):
    hub.files = {"extras/all.zip": b"PK"}
    for split in ("train", "test"):
        hub.files[f"{split}/metadata.csv"] = (
            "file_name|text|speaker\n" + rows(f"{{id}}.wav|{{text}}|{split}")
        ).encode()
        hub.files |= {name: sound.encoded() for name, sound in sounds(split + "/{}.wav").items()}
    assert [(clip.text, clip.speaker) for clip in read(NAME + choice).clips] == [(text, speaker) for text in TEXTS]
    assert "extras/all.zip" not in downloaded(tmp_path)


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        (lambda: published("de", "fr"), NAME, f"has the subsets de, fr. Name one, as in {NAME}:de"),
        (lambda: published("de"), f"{NAME}:dev", "no split 'dev'. Name one of train, test"),
        (lambda: {"metadata.csv": b"a|One.", "wavs.tar.gz": b"x"}, NAME, "Archives and loading scripts are not read"),
        (dict, "dta/speech", "'dta/speech' is neither a path here nor a dataset"),
    ],
)
def test_what_cannot_be_read_is_refused_before_its_audio_is_downloaded(hub, tmp_path, files, given, message):
    hub.files = files()
    with pytest.raises(UserError, match=message):
        read(given)
    assert downloaded(tmp_path) == []


@pytest.mark.parametrize("given", ["data/speach", "./some/voice", "some/metadata.csv", "some/voice/wavs", "voice"])
def test_a_mistyped_local_path_is_not_sent_to_the_hub(hub, tmp_path, monkeypatch, given):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    assert not Source(path=given).on_hub
    with pytest.raises(UserError, match=f"there is no dataset at {tmp_path}/"):
        read(given)
