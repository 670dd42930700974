"""A file for each recording, beside it or in a parallel folder: plain text, JSON, subtitles or Audacity's labels."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dstts.config.data import Source
from dstts.data.readers.columns import columns_by_name
from dstts.data.readers.locator import AUDIO_FOLDERS, Locator, audio_ending, fold
from dstts.data.readers.records import row_of
from dstts.data.readers.rows import LONGEST_LINE, ListFile, Row, TextFile
from dstts.errors import UserError
from dstts.files import parse_json

_TEXT_ENDINGS = (".normalized.txt", ".txt", ".lab", ".original.txt", ".srt", ".vtt", ".json")  # The earlier one wins.
_PARALLEL_FOLDERS = {*AUDIO_FOLDERS, "txt", "txts", "text", "texts", "transcripts", "transcriptions", "lab", "labels"}
_MICROPHONE = re.compile(r"_mic([12])$")
_LIBRITTS = re.compile(r"(\d+)_\d+_\d+_\d+")
_DOCUMENTS = re.compile(r"lang$|readme|licen[cs]e|copying|notes?$|speaker|update|change", re.IGNORECASE)

BY_FOLDER = "its folder"  # in a mapping, as the source of the speaker
_LARGEST = 50_000_000  # bytes
_LABEL = re.compile(r"(\d+[.,]\d+)\s+(\d+[.,]\d+)(?:\s+(.*))?")
_CUE = re.compile(r"^ *([\d:.,]+) *--> *([\d:.,]+).*((?:\n.*\S.*)*)", re.MULTILINE)

Key = tuple[str, str]  # (the folders that tell recordings apart, the stem)


@dataclass(frozen=True)
class Pairs:
    format: str
    audio: list[tuple[Key, str]]
    texts: dict[Key, str]

    @property
    def matched(self) -> int:
        return sum(key in self.texts for key, _ in self.audio)


def pair_up(paths: Sequence[str]) -> Pairs:
    audio = [(_key(path, ending), path) for path in paths if (ending := audio_ending(path))]
    texts: dict[Key, str] = {}
    for ending in _TEXT_ENDINGS:
        for path in paths:
            if _text_ending(path) == ending:
                stem = path[: -len(ending)]
                texts.setdefault(_key(stem, audio_ending(stem)), path)  # a.txt or a.wav.txt
    kind = "sidecar"
    if any(path.lower().startswith("wav48") for _, path in audio):
        kind = "vctk"
    elif audio and all(_LIBRITTS.fullmatch(stem) for (_, stem), _ in audio):
        kind = "libritts"
    # VCTK 0.92 has every take from two microphones.
    takes = [(found[1], key, path) for key, path in audio if key not in texts and (found := _MICROPHONE.search(key[1]))]
    if takes:
        kind, first = "vctk", min(takes)[0]
        audio = [(key, path) for key, path in audio if key in texts or not _MICROPHONE.search(key[1])]
        audio += [((folder, _MICROPHONE.sub("", stem)), path) for mic, (folder, stem), path in takes if mic == first]
    return Pairs(kind, audio, texts)


def unpaired_texts(pairs: Pairs) -> list[Key]:
    """Those that look like the transcripts of recordings which are not there."""
    recorded = {key for key, _ in pairs.audio}
    texts = (key for key, path in pairs.texts.items() if not path.lower().endswith(".json"))
    return [key for key in texts if key not in recorded and not _DOCUMENTS.match(key[1])]


def read_sidecars(folder: Path, pairs: Pairs, source: Source, language: str) -> ListFile:
    orphans = [(key, "") for key in unpaired_texts(pairs)]
    entries = sorted(pairs.audio + orphans, key=lambda entry: (_natural("/".join(entry[0])), entry[1]))
    folders = speakers_by_folder({key[0] for key, _ in pairs.audio})
    mapping = {"audio": "each audio file", "text": "the text file of the same name"}
    if pairs.format != "sidecar" or folders:
        mapping["speaker"] = BY_FOLDER if pairs.format == "sidecar" else "the start of its name"
    notes: list[str] = []

    def rows() -> Iterator[Row]:
        for number, (key, audio) in enumerate(entries, start=1):
            if not audio:
                yield Row(number, "", problem=f"{pairs.texts[key]} has no audio file of the same name.")
                continue
            speaker = key[1].split("_")[0]
            if pairs.format == "sidecar":
                speaker = next((part for part in audio.split("/") if fold(part) == folders.get(key[0])), "")
            transcript = [Row(0, "", problem="it has no text file of the same name. Add one, or use `dstts segment`.")]
            if key in pairs.texts:
                transcript = _transcript(folder / pairs.texts[key], source, language, notes)
            for row in transcript:
                yield row._replace(line=number, audio=f"{folder}/{audio}", speaker=row.speaker or speaker)

    return ListFile(pairs.format, folder, mapping, rows(), Locator(folder), notes)


def speakers_by_folder(folders: Iterable[str]) -> dict[str, str]:
    """Each folder's name at the first level at which they differ. Empty if there is only one."""
    split = {folder: folder.split("/") for folder in folders}
    for level in range(max(map(len, split.values()), default=0)):
        names = {folder: parts[level] if level < len(parts) else "" for folder, parts in split.items()}
        if len(set(names.values())) > 1:
            return names
    return {}


def _transcript(path: Path, source: Source, language: str, notes: list[str]) -> list[Row]:
    """A row for the whole recording, or one for each timed stretch. They lack their line and their audio."""
    try:
        file = TextFile(path, source.encoding, language)
        if path.stat().st_size > _LARGEST:
            raise UserError(f"{path.name} is too large for a transcript.")
        notes += file.notes
        if path.suffix.lower() == ".json":
            record = parse_json(file.whole(), path)
            columns = columns_by_name(list(record), source.columns or {})
            # Times in such a file tell where its clip was cut from.
            wanted = {role: places for role, places in columns.items() if role in ("text", "speaker", "language")}
            return [row_of(0, list(record.values()), wanted, has_offsets=False)]
        lines = [line.strip() for _, line in file]
    except UserError as error:
        return [Row(0, "", problem=str(error))]
    # Audacity puts a label's frequencies on a line of their own, after a backslash.
    labels = [_LABEL.fullmatch(line) for line in lines if not line.startswith("\\")]
    timed = list(_CUE.finditer(file.whole())) if any("-->" in line for line in lines) else []
    if not timed and all(labels):
        timed = list(filter(None, labels))
    if timed:
        return [Row(0, "", " ".join((each[3] or "").split()), offset=each[1], end=each[2]) for each in timed]
    text = " ".join(lines)
    if len(text) > LONGEST_LINE:
        return [Row(0, "", problem=f"{path.name} has more than {LONGEST_LINE:,} characters.")]
    return [Row(0, "", text)]


def _text_ending(path: str) -> str:
    return max((ending for ending in _TEXT_ENDINGS if path.lower().endswith(ending)), key=len, default="")


def _key(path: str, ending: str) -> Key:
    *folders, stem = fold(path[: len(path) - len(ending)]).split("/")
    return "/".join(folder for folder in folders if folder not in _PARALLEL_FOLDERS), stem


def _natural(name: str) -> str:
    """So that 2 comes before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
