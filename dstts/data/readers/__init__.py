"""The formats of datasets. A reader turns one list into rows, and opens no audio."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dstts import files
from dstts.config.data import Source, is_hub_id
from dstts.config.relocation import TUNED, TUNED_DATASET, is_tuned_dataset
from dstts.data.readers.delimited import read_delimited
from dstts.data.readers.discovery import discover
from dstts.data.readers.hub import download
from dstts.data.readers.kaldi_festival import (
    KALDI_AUDIO,
    KALDI_TEXT,
    is_festival,
    is_mls,
    read_festival,
    read_kaldi,
    read_mls,
)
from dstts.data.readers.locator import Locator, audio_ending
from dstts.data.readers.records import is_json, read_json_lines
from dstts.data.readers.rows import ListFile, TextFile, require_plain_file
from dstts.data.readers.sidecar import BY_FOLDER, read_sidecars, speakers_by_folder
from dstts.data.readers.tables import is_table, read_table
from dstts.errors import UserError
from dstts.text.languages import language_code

LIST_NAME = "metadata.csv"
_MAILABS = re.compile(r"(?:/([a-z]{2})_[A-Z]{2})?/by_book/(?:(?:fe)?male/([^/]+)|mix)/([^/]+)/[^/]+$")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class OpenDataset:
    source: Path  # the list, or the folder if there is not just one list
    root: Path
    lists: Iterable[ListFile]
    notes: list[str]
    lists_all: bool = False  # whether every recording under the root should have a row


def require_dataset(path: Path) -> None:
    """Check that a local dataset exists. One on the Hub is checked when it is downloaded."""
    if is_hub_id(path):
        return
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises under a folder that cannot be entered)
        raise UserError(f"there is no dataset at {path}. Give a dataset's folder, its list, or its id on the Hub.")
    if not path.is_dir() and not path.is_file():
        raise UserError(f"{path} is neither a folder nor a plain file. Save the list beside its audio.")


def open_dataset(source: Source, language: str) -> OpenDataset:
    path = source.path
    require_dataset(path)
    if source.audio_dir and not os.path.isdir(source.audio_dir):  # noqa: PTH112
        raise UserError(f"there is no folder {source.audio_dir}, which is given as the audio_dir of {path}.")
    if source.on_hub:
        folder, paths = download(path)
        return replace(_open_folder(folder, source, language, paths), source=path, lists_all=False)
    if os.path.exists(path / TUNED):  # noqa: PTH110
        path /= TUNED_DATASET
    if is_tuned_dataset(path):
        if not (path / LIST_NAME).is_file():
            raise UserError(f"{path} has no {LIST_NAME}. Run `dstts tune` again to remake it.")
        path /= LIST_NAME
    if path.is_file():
        if source.format in ("sidecar", "vctk"):
            raise UserError(f"the format {source.format} has no list. Give its folder, not {path}.")
        return OpenDataset(path, path.parent, _read_lists([path], path.parent, source, language), [])
    return _open_folder(path, source, language)


def _open_folder(path: Path, source: Source, language: str, only: Sequence[str] = ()) -> OpenDataset:
    contents = discover(path, source.format, only)
    if contents.pairs:
        listed = read_sidecars(path, contents.pairs, source, language)
        return OpenDataset(path, path, [replace(listed, format=source.format or listed.format)], [])
    name = contents.lists[0] if len(contents.lists) == 1 else path
    return OpenDataset(
        name, path, _read_lists(contents.lists, path, source, language), contents.notes, not contents.notes
    )


def _read_lists(lists: list[Path], root: Path, source: Source, language: str) -> Iterator[ListFile]:
    folders = {path: str(path.parent.relative_to(root)) for path in lists}
    speakers = speakers_by_folder(folders.values())
    locator = None
    located = None
    stated = ""
    for path in lists:
        kind = source.format
        speaker = speakers.get(folders[path], "")
        own_language = ""
        if path.name.lower().endswith(".trans.tsv"):
            kind = kind or "libritts"
            speaker = re.split("[_.]", path.name)[0]
        elif path.name.lower().endswith(".trans.txt"):
            kind = kind or "librispeech"
            speaker = path.name.partition("-")[0]
        elif book := _MAILABS.search(str(path)):
            kind = kind or "mailabs"
            speaker = book[2] or book[3]
            own_language = book[1] or ""
        if locator is None or path.parent != located:
            locator = Locator(path.parent, source.audio_dir, root)
            located = path.parent
            stated = _stated_language(path.parent) or _stated_language(root)
        own_language = own_language or stated
        listed = _read(path, root, source.model_copy(update={"format": kind}), own_language or language, locator)
        if listed.format in ("parquet", "arrow") or (
            source.speaker and kind not in ("libritts", "librispeech", "mailabs")
        ):
            speaker = ""
        mapping = listed.mapping | ({"speaker": BY_FOLDER} if speaker and "speaker" not in listed.mapping else {})
        yield replace(listed, format=kind or listed.format, mapping=mapping, speaker=speaker, language=own_language)


def _stated_language(folder: Path) -> str:
    """The tools for fine-tuning XTTS write it beside their lists."""
    path = folder / "lang.txt"
    return language_code(files.read_text(path).strip()) if path.is_file() else ""


def _read(path: Path, root: Path, source: Source, language: str, locator: Locator) -> ListFile:
    require_plain_file(path)
    with files.reading(path), path.open("rb") as raw:
        start = raw.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if start.startswith(b"PAR1\x15") or is_table(path.name) or source.format == "parquet":
        return read_table(path, root, source, locator)
    if start.startswith(_WORKBOOKS):
        raise UserError(f"{path} is a workbook or an archive. Save it as CSV UTF-8, or unpack it.")
    if audio_ending(path.name):
        raise UserError(f"{path} is a recording, not a dataset. Give its folder, or cut it with `dstts segment`.")
    kaldi_files = [path.with_name(KALDI_AUDIO), path.with_name(KALDI_TEXT)]
    if path in kaldi_files and all(map(Path.is_file, kaldi_files)):
        return read_kaldi(path.parent, source, language, locator)
    if source.format == "librispeech":  # Its texts may hold any of the usual separators.
        source = source.model_copy(update={"separator": source.separator or " "})
    file = TextFile(path, source.encoding, language)
    sample = file.sample()
    if not sample:
        return ListFile("table", path, {}, (), locator)
    if source.format == "festival" or is_festival(sample):
        return read_festival(file, locator)
    if source.format == "mls" or is_mls(path, sample):
        return read_mls(file, locator)
    reader = read_json_lines if source.format == "nemo" or is_json(file, sample) else read_delimited
    return reader(file, sample, source, locator)
