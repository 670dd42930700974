"""LJSpeech-style datasets: a list with `|` between its columns, and the audio beside it or in wavs/."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from dstts.data.audio import ENDINGS, AudioFile
from dstts.data.clips import DEFAULT_SPEAKER, Clip, Listing, Rejected
from dstts.errors import UserError
from dstts.files import read_text

LIST_NAME = "metadata.csv"
FORMS = "`id|text`, `id|text|normalised text`, or a first line `audio_file|text|speaker_name` that names the columns"


@dataclass(frozen=True)
class _Columns:
    audio: int = 0
    texts: tuple[int, ...] = (2, 1)  # the first that is not empty
    speaker: int | None = None
    count: int = 3


def find_list(dataset: Path) -> Path:
    if not os.path.exists(dataset):  # noqa: PTH110 (Path.exists raises under a folder that cannot be entered)
        raise UserError(f"there is no dataset at {dataset}. Give a folder with a {LIST_NAME}, or a list file.")
    if dataset.is_dir() and not (dataset / LIST_NAME).is_file():
        raise UserError(f"{dataset} has no {LIST_NAME}. Add one, or give the path of the list file.")
    return dataset / LIST_NAME if dataset.is_dir() else dataset


def read_dataset(dataset: Path, language: str, speaker: str = DEFAULT_SPEAKER) -> Listing:
    """`speaker` is for the rows that name none."""
    source = find_list(dataset)
    # A line is a row, whatever quotes it holds. `splitlines` would also break at characters that texts contain.
    lines = enumerate(unicodedata.normalize("NFC", read_text(source)).split("\n"), start=1)
    rows = {number: cells for number, line in lines if any(cells := [cell.strip() for cell in line.split("|")])}
    if not any(len(cells) > 1 for cells in rows.values()):
        raise UserError(f"{source} has no line with a `|` between an audio file and its text. Write {FORMS}.")
    first = next(iter(rows))
    if columns := _header(rows[first]):
        del rows[first]
    else:
        columns = _Columns()
        _refuse_speaker_columns(source, list(rows.values()))

    listing = Listing(source, [], [])
    for number, cells in rows.items():
        try:
            listing.clips.append(_clip(source, number, cells, columns, language, speaker))
        except UserError as error:
            listing.rejected.append(Rejected(source, number, cells[0], str(error)))
    return listing


def _header(cells: list[str]) -> _Columns | None:
    names = [cell.lower() for cell in cells]
    if "audio_file" not in names or "text" not in names:
        return None
    speaker = next((names.index(name) for name in ("speaker_name", "speaker") if name in names), None)
    return _Columns(names.index("audio_file"), (names.index("text"),), speaker, len(names))


def _refuse_speaker_columns(source: Path, rows: list[list[str]]) -> None:
    """Other trainers' lists have a speaker where LJSpeech has a text. Never train on that."""
    pairs = [(cells[1], cells[2]) for cells in rows if len(cells) == 3 and cells[1] and cells[2]]
    distinct = [len(set(column)) for column in zip(*pairs, strict=True)]
    if pairs and (2 * min(distinct) <= max(distinct) or all(third.isdecimal() for _, third in pairs)):
        raise UserError(
            f"{source}: one of its three columns looks like a speaker, not like a second form of the text. "
            "Add a first line that names the columns, such as `audio_file|text|speaker_name`."
        )


def _clip(source: Path, line: int, cells: list[str], columns: _Columns, language: str, unnamed: str) -> Clip:
    if any(cells[columns.count :]):
        raise UserError(f"it has {len(cells)} columns, where {columns.count} are expected.")
    cells = cells + [""] * (columns.count - len(cells))
    if not (text := next((cells[index] for index in columns.texts if cells[index]), "")):
        raise UserError("it has no text.")
    name = cells[columns.audio].replace("\\", "/")
    speaker = cells[columns.speaker] if columns.speaker is not None else ""
    audio = AudioFile.open(_find_audio(source.parent, name))
    return Clip(name, audio, text, speaker or unnamed, language, source, line)


def _find_audio(folder: Path, name: str) -> Path:
    for place in (folder / "wavs", folder):
        for ending in ("", *ENDINGS):
            if os.path.isfile(path := place / f"{name}{ending}"):  # noqa: PTH113 (Path.is_file raises on a long name)
                return path
    raise UserError(f"its audio file is neither in {folder / 'wavs'} nor in {folder}.")
