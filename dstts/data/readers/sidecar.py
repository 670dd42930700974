"""Read datasets that have one transcript file for each recording: plain text, JSON, subtitles or Audacity labels."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from babel.core import Locale, get_global

from dstts.config.data import Source
from dstts.data.readers import columns, records, speakers, subtitles
from dstts.data.readers.locator import AUDIO_FOLDERS, Locator, audio_ending, fold
from dstts.data.readers.rows import LONGEST_LINE, ListFile, Row, TextFile, seconds_of
from dstts.errors import UserError, short_list
from dstts.files import parse_json, reading
from dstts.text.languages import language_code, primary_language

# These are in order of preference.
TEXT_ENDINGS = (".normalized.txt", ".txt", ".lab", ".original.txt", ".srt", ".vtt", ".json", ".ass", ".ssa")
_PARALLEL_FOLDERS = {*AUDIO_FOLDERS, "txt", "txts", "text", "texts", "transcripts", "transcriptions", "lab", "labels"}
_MICROPHONE = re.compile(r"_mic([12])$")
_LIBRITTS = re.compile(r"(\d+)_\d+_\d+_\d+")
_DOCUMENTS = re.compile(r"lang$|readme|licen[cs]e|copying|notes?$|speaker|update|change", re.IGNORECASE)

BY_FOLDER = "its folder"  # The report shows this as the speaker's source if a folder names the speaker.
_MAX_BYTES = 50_000_000
_MAX_UNCUT_SECONDS = 60  # No model trains on a longer clip.
# yt-dlp and media players name subtitles talk.en.vtt, talk.pt-BR.srt, talk.en-orig.vtt, talk.eng.sdh.srt.
_LANGUAGE_SUFFIX = re.compile(r"(.+?)\.([a-z]{2,12})((?:[-_][\w-]+)?)(?:\.(?:sdh|cc|hi|default))?", re.IGNORECASE)

Key = tuple[str, str]  # a file's distinguishing folders and its stem, which a recording shares with its transcript


@dataclass(frozen=True)
class Pairs:
    """Hold a folder's audio files and transcript files, each under the key that pairs the two."""

    format: str
    audio: list[tuple[Key, str]]
    texts: dict[Key, str]

    @property
    def matched(self) -> int:
        return sum(key in self.texts for key, _ in self.audio)


def pair_up(paths: Sequence[str]) -> Pairs:
    """Pair audio files with the transcript files of the same name, and recognise the VCTK and LibriTTS layouts."""
    audio = [(_pairing_key(path, ending), path) for path in paths if (ending := audio_ending(path))]
    texts: dict[Key, str] = {}
    for path in sorted(filter(_text_ending, paths), key=_preference):
        stem = path[: -len(_text_ending(path))]
        texts.setdefault(_pairing_key(stem, audio_ending(stem)), path)  # a.txt or a.wav.txt
    recorded = {key for key, _ in audio}
    for key in [key for key in texts if key not in recorded]:
        stem, language = _split_language(key[1])
        bare = (key[0], stem.removesuffix(audio_ending(stem)))
        if language and bare in recorded:
            texts.setdefault(bare, texts.pop(key))
    kind = "sidecar"
    if any(path.lower().startswith("wav48") for _, path in audio):
        kind = "vctk"
    elif audio and all(_LIBRITTS.fullmatch(stem) for (_, stem), _ in audio):
        kind = "libritts"
    # VCTK 0.92 has every utterance from two microphones.
    by_microphone = [
        (found[1], key, path) for key, path in audio if key not in texts and (found := _MICROPHONE.search(key[1]))
    ]
    if by_microphone:
        kind = "vctk"
        first = min(by_microphone)[0]
        audio = [(key, path) for key, path in audio if key in texts or not _MICROPHONE.search(key[1])]
        audio += [
            ((folder, _MICROPHONE.sub("", stem)), path) for mic, (folder, stem), path in by_microphone if mic == first
        ]
    return Pairs(kind, audio, texts)


def unpaired_texts(pairs: Pairs) -> list[Key]:
    """Return the keys of the text files that look like transcripts but have no recording."""
    recorded = {key for key, _ in pairs.audio}
    texts = (key for key, path in pairs.texts.items() if not path.lower().endswith(".json"))
    return [key for key in texts if key not in recorded and not _DOCUMENTS.match(key[1])]


def read_sidecars(folder: Path, pairs: Pairs, source: Source, language: str, cuts: bool = False) -> ListFile:
    """Read the transcript file of each recording in a folder into rows.

    If `cuts` is true, the caller cuts long recordings itself, so a plain transcript is preferred to equal subtitles.
    """
    orphans = [(key, "") for key in unpaired_texts(pairs)]
    entries = sorted(pairs.audio + orphans, key=lambda entry: (_natural_sort_key("/".join(entry[0])), entry[1]))
    folders = speakers_by_folder({key[0] for key, _ in pairs.audio})
    mapping = {"audio": "each audio file", "text": "the text file of the same name"}
    if pairs.format != "sidecar" or folders:
        mapping["speaker"] = BY_FOLDER if pairs.format == "sidecar" else "the start of its name"
    reader = _TranscriptReader(source, language, cuts)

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
                transcript = reader.read(folder / pairs.texts[key], key[1])
            names = _speakers_of(transcript, speaker, Path(audio).stem if len(pairs.audio) > 1 else "")
            if names and mapping.get("speaker", BY_FOLDER) == BY_FOLDER:
                mapping["speaker"] = "its text file"
            for row in transcript:
                yield row._replace(line=number, audio=f"{folder}/{audio}", speaker=names.get(row.speaker, speaker))

    return ListFile(pairs.format, folder, mapping, rows(), Locator(folder), reader.notes)


def _speakers_of(transcript: Sequence[Row], folder_speaker: str, recording: str) -> dict[str, str]:
    """Map a transcript's speaker labels to speaker names.

    SPEAKER_00 of one conversation need not be SPEAKER_00 of the next, so such labels get the recording's name as a
    prefix.
    """
    names = {row.speaker for row in transcript if row.speaker}
    numbered = {row.speaker for row in transcript if row.offset and speakers.is_numbered(row.speaker)}
    if len(names) == len(numbered) == 1 and folder_speaker:
        return {}
    if len(names) > 1 and recording:
        return {label: f"{recording}-{label}" if label in numbered else label for label in names}
    return {label: label for label in names}


def speakers_by_folder(folders: Iterable[str]) -> dict[str, str]:
    """Map each folder path to a speaker name, which is its component at the first level where the paths differ.

    The result is empty if there is only one folder.
    """
    split = {folder: folder.split("/") for folder in folders}
    for level in range(max(map(len, split.values()), default=0)):
        names = {folder: parts[level] if level < len(parts) else "" for folder, parts in split.items()}
        if len(set(names.values())) > 1:
            return names
    return {}


@dataclass
class _TranscriptReader:
    source: Source
    language: str
    cuts: bool
    notes: list[str] = field(default_factory=list)
    by_language: Callable[[Path], dict[str, dict[str, Path]]] = field(default_factory=lambda: cache(_texts_by_language))

    def read(self, path: Path, stem: str) -> list[Row]:
        """Read a transcript file into one row, or one row for each subtitle cue, leaving the audio paths empty."""
        try:
            path, language = self._in_spoken_language(path, stem)
            rows = self._rows(path, language)
        except UserError as error:
            return [Row(0, "", problem=str(error))]
        if path.suffix.lower() == ".txt":
            rows = self._text_or_subtitles(path, rows, language)
        return [row._replace(language=row.language or language) for row in rows]

    def _text_or_subtitles(self, path: Path, rows: list[Row], language: str) -> list[Row]:
        """Choose between the rows of talk.txt and those of talk.srt, which Whisper writes side by side.

        The subtitles win if they have the same words and the recording is too long to be one clip.
        """
        subtitle_file = next(filter(Path.is_file, map(path.with_suffix, (".srt", ".vtt"))), None)
        if subtitle_file is None:
            return rows
        try:
            cues = self._rows(subtitle_file, language)
            is_long = seconds_of(cues[-1].offset or "0") > _MAX_UNCUT_SECONDS
        except UserError as error:
            self.notes.append(f"{path} is read, and not its subtitles: {error}")
            return rows
        if _letters(cues) != _letters(rows):
            self.notes.append(f"{path} is read, and {subtitle_file.name} has other words. Remove one of them.")
            return rows
        return cues if is_long and not (self.cuts or rows[0].offset) else rows

    def _in_spoken_language(self, path: Path, stem: str) -> tuple[Path, str]:
        """Choose the transcript in the spoken language among talk.en.vtt, talk.de.vtt and other translations."""
        name, language = _split_language(_text_stem(path.name))
        if not language or _text_stem(path.name) == stem:
            return path, ""
        versions = self.by_language(path.parent)[name]
        originals = [code for code, other in versions.items() if "-orig." in other.name]
        stated = self.source.language or ("" if self.language == "en" else self.language)  # en is the default.
        wanted = [code for code in versions if primary_language(code) == primary_language(stated)]
        choices = originals or wanted or list(versions)
        if len(set(map(primary_language, choices))) > 1:
            raise UserError(
                f"it has texts in several languages: {short_list([versions[code].name for code in choices])}. "
                "Keep only the one that is spoken."
            )
        return versions[choices[0]], choices[0]

    def _rows(self, path: Path, language: str) -> list[Row]:
        file = TextFile(path, self.source.encoding, language or self.language, _MAX_BYTES)
        self.notes += file.notes
        if path.suffix.lower() == ".json":
            record = parse_json(file.whole(), path)
            found = columns.columns_by_name(list(record), self.source.columns or {})
            # Any times in such a file refer to the recording that the clip was cut from, so they are ignored.
            wanted = {role: places for role, places in found.items() if role in ("text", "speaker", "language")}
            return [records.row_of(0, list(record.values()), wanted)]
        if timed := subtitles.read_timed(file.whole().rstrip("\x1a"), path):
            return timed
        text = " ".join(line.strip() for _, line in file)
        if len(text) > LONGEST_LINE:
            raise UserError(f"{path.name} has more than {LONGEST_LINE:,} characters.")
        return [Row(0, "", text)]


def _letters(rows: Sequence[Row]) -> str:
    """Return only the letters and digits of the rows' texts, without sound descriptions, to compare transcripts."""
    return re.sub(r"\[[^][]*\]|\([^()]*\)|\W", "", " ".join(row.text for row in rows))


def _texts_by_language(folder: Path) -> dict[str, dict[str, Path]]:
    """Return a folder's text files that have a language in their name, by their stem and that language."""
    with reading(folder):
        paths = sorted(path for path in folder.iterdir() if _text_ending(path.name))
    paths.sort(key=lambda path: ("-orig." not in path.name, _preference(path.name)))
    versions: dict[str, dict[str, Path]] = {}
    for path in paths:
        stem, language = _split_language(_text_stem(path.name))
        if language:
            versions.setdefault(stem, {}).setdefault(language, path)
    return versions


def _split_language(stem: str) -> tuple[str, str]:
    """Split a file stem such as `talk.pt-br` into `talk` and the language `pt-br`, which is empty if there is none."""
    found = _LANGUAGE_SUFFIX.fullmatch(stem)
    if not found:
        return stem, ""
    code = language_code(found[2])
    code = get_global("language_aliases").get(code, code) if len(code) == 3 else code  # such as eng or ger
    if len(code) != 2 or code not in Locale("en").languages:
        return stem, ""
    region = found[3] if re.fullmatch("[-_][a-z]{2}", found[3]) and found[3][1:] != code else ""
    return found[1], code + region.replace("_", "-")


def _text_stem(name: str) -> str:
    return fold(name[: len(name) - len(_text_ending(name))])


def _text_ending(path: str) -> str:
    return max((ending for ending in TEXT_ENDINGS if path.lower().endswith(ending)), key=len, default="")


def _preference(path: str) -> int:
    """Return a sort key that puts the preferred kinds of transcript file first."""
    return TEXT_ENDINGS.index(_text_ending(path))


def _pairing_key(path: str, ending: str) -> Key:
    *folders, stem = fold(path[: len(path) - len(ending)]).split("/")
    return "/".join(folder for folder in folders if folder not in _PARALLEL_FOLDERS), stem


def _natural_sort_key(name: str) -> str:
    """Pad the numbers in a name with zeros, so that 2 sorts before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
