"""Detect a dataset's format, and parse each of its transcript files, such as metadata.csv, with a suitable reader."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from dstts import files
from dstts.config.data import Source, is_hub_id
from dstts.config.relocation import TUNED, TUNED_DATASET, is_tuned_dataset
from dstts.data.readers import delimited, discovery, hub, kaldi_festival, records, sidecar, tables
from dstts.data.readers.locator import Locator, audio_ending
from dstts.data.readers.rows import ListFile, TextFile, require_plain_file
from dstts.errors import UserError
from dstts.text.languages import language_code

LIST_NAME = "metadata.csv"
_MAILABS = re.compile(r"(?:/([a-z]{2})_[A-Z]{2})?/by_book/(?:(?:fe)?male/([^/]+)|mix)/([^/]+)/[^/]+$")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class OpenDataset:
    """Hold a dataset whose transcript files have been found but whose audio has not been read yet."""

    source: Path  # the list, or the folder if there is not just one list
    root: Path
    lists: Iterable[ListFile]
    notes: list[str]
    lists_all: bool = False  # whether every recording under the root should have a row


def require_dataset(path: Path) -> None:
    """Raise an error if a local dataset does not exist. A dataset on the Hub is checked when it is downloaded."""
    if is_hub_id(path):
        return
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises under a folder that cannot be entered)
        raise UserError(f"there is no dataset at {path}. Give a dataset's folder, its list, or its id on the Hub.")
    if not path.is_dir() and not path.is_file():
        raise UserError(f"{path} is neither a folder nor a plain file. Save the list beside its audio.")


def open_dataset(source: Source, language: str) -> OpenDataset:
    """Find the transcript files of a dataset that is a file, a folder or a Hub id, downloading it if necessary."""
    path = source.path
    require_dataset(path)
    if source.audio_dir and not os.path.isdir(source.audio_dir):  # noqa: PTH112
        raise UserError(f"there is no folder {source.audio_dir}, which is given as the audio_dir of {path}.")
    if source.on_hub:
        folder, paths = hub.download(path)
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
    contents = discovery.discover(path, source.format, only)
    if contents.pairs:
        listed = sidecar.read_sidecars(path, contents.pairs, source, language)
        return OpenDataset(path, path, [replace(listed, format=source.format or listed.format)], [])
    name = contents.lists[0] if len(contents.lists) == 1 else path
    return OpenDataset(
        name, path, _read_lists(contents.lists, path, source, language), contents.notes, not contents.notes
    )


def _read_lists(lists: list[Path], root: Path, source: Source, language: str) -> Iterator[ListFile]:
    """Read each transcript file of a dataset, with the default speaker and language that the file's path implies."""
    folders = {path: str(path.parent.relative_to(root)) for path in lists}
    speakers = sidecar.speakers_by_folder(folders.values())
    for folder, paths in groupby(lists, key=lambda path: path.parent):
        locator = Locator(folder, source.audio_dir, root)
        folder_language = _stated_language(folder) or _stated_language(root)
        for path in paths:
            kind, speaker, list_language = _implied_by_path(path, speakers.get(folders[path], ""))
            kind = source.format or kind
            list_language = list_language or folder_language
            listed = _read(path, root, source.model_copy(update={"format": kind}), list_language or language, locator)
            if listed.format in ("parquet", "arrow") or (
                source.speaker and kind not in ("libritts", "librispeech", "mailabs")
            ):
                speaker = ""
            if speaker:
                listed.mapping.setdefault("speaker", sidecar.BY_FOLDER)
            yield replace(listed, format=kind or listed.format, speaker=speaker, language=list_language)


def _implied_by_path(path: Path, folder_speaker: str) -> tuple[str | None, str, str]:
    """Infer the format, speaker and language from a transcript file's path in LibriTTS, LibriSpeech or M-AILABS."""
    if path.name.lower().endswith(".trans.tsv"):
        return "libritts", re.split("[_.]", path.name)[0], ""
    if path.name.lower().endswith(".trans.txt"):
        return "librispeech", path.name.partition("-")[0], ""
    if book := _MAILABS.search(str(path)):
        return "mailabs", book[2] or book[3], book[1] or ""
    return None, folder_speaker, ""


def _stated_language(folder: Path) -> str:
    """Return the language in a folder's lang.txt, which the tools for fine-tuning XTTS write into their datasets."""
    path = folder / "lang.txt"
    return language_code(files.read_text(path).strip()) if path.is_file() else ""


def _read(path: Path, root: Path, source: Source, language: str, locator: Locator) -> ListFile:
    """Parse one transcript file of a dataset, with the reader that suits its name and its first bytes or lines."""
    require_plain_file(path)
    with files.reading(path), path.open("rb") as raw:
        start = raw.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if start.startswith(b"PAR1\x15") or tables.is_table(path.name) or source.format == "parquet":
        return tables.read_table(path, root, source, locator)
    if start.startswith(_WORKBOOKS):
        raise UserError(f"{path} is a workbook or an archive. Save it as CSV UTF-8, or unpack it.")
    if audio_ending(path.name):
        raise UserError(f"{path} is a recording, not a dataset. Give its folder, or cut it with `dstts segment`.")
    kaldi_files = [path.with_name(kaldi_festival.KALDI_AUDIO), path.with_name(kaldi_festival.KALDI_TEXT)]
    if path in kaldi_files and all(map(Path.is_file, kaldi_files)):
        return kaldi_festival.read_kaldi(path.parent, source, language, locator)
    if source.format == "librispeech":  # Its texts may hold any of the usual separators.
        source = source.model_copy(update={"separator": source.separator or " "})
    file = TextFile(path, source.encoding, language)
    sample = file.sample()
    if not sample:
        return ListFile("table", path, {}, (), locator)
    if source.format == "festival" or kaldi_festival.is_festival(sample):
        return kaldi_festival.read_festival(file, locator)
    if source.format == "mls" or kaldi_festival.is_mls(path, sample):
        return kaldi_festival.read_mls(file, locator)
    if source.format == "nemo" or records.is_json(file, sample):
        return records.read_json_lines(file, sample, source, locator)
    return delimited.read_delimited(file, sample, source, locator)
