"""Finding the recordings in what `dstts tune` is given, and the transcripts that some of them have."""

import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from dstts import files
from dstts.audio.decoding import NoFfmpeg
from dstts.audio.files import AudioFile
from dstts.config.data import Source
from dstts.data.clips import DEFAULT_SPEAKER
from dstts.data.listing import Listing, read_opened
from dstts.data.measures import Progress
from dstts.data.readers import OpenDataset, open_dataset
from dstts.data.readers.discovery import discover
from dstts.data.readers.locator import audio_ending, walk
from dstts.data.readers.sidecar import BY_FOLDER, Pairs, pair_up, read_sidecars, unpaired_texts
from dstts.errors import UserError, some

_UNSTATED = "und"  # the code for an undetermined language
_SLACK_SECONDS = 0.1
_SURELY_A_LIST = re.compile(
    r"(\.([ctp]sv|jsonl|list|scp|parquet|xlsx?|ods)|(^|/)(metadata|train)\.txt)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Found:
    """A recording, or the stretch of one that a list or subtitles name."""

    audio: AudioFile
    text: str = ""
    speaker: str = ""
    language: str = ""
    is_stretch: bool = False

    @property
    def part(self) -> str:
        """Which of its file."""
        audio = self.audio
        row = f", row {audio.embedded.row + 1}" if audio.embedded else ""
        return f"{row}, {audio.offset:.3f} to {audio.offset + audio.seconds:.3f} s" if self.is_stretch else ""

    @property
    def place(self) -> str:
        return f"{os.fsencode(self.audio.path).decode(errors='replace')}{self.part}"


@dataclass
class Findings:
    recordings: list[Found] = field(default_factory=list)
    unusable: list[tuple[str, float]] = field(default_factory=list)  # what and why, and its seconds if they are known


def find_recordings(paths: Sequence[Path], language: str | None, cache: Path, progress: Progress) -> Findings:
    """A list comes first, then a text file of the recording's name. The rest has no transcript."""
    finder = _Finder(language, cache, progress)
    folders, sounds, others = list[Path](), dict[Path, list[str]](), list[Path]()
    for path in dict.fromkeys(Path(os.path.abspath(path)) for path in paths):  # noqa: PTH100 (it keeps links)
        if path.is_dir():
            folders.append(path)
        elif audio_ending(path.name):
            sounds.setdefault(path.parent, []).append(path.name)
        else:
            others.append(path)
    with_texts = {folder: _with_texts(folder, names) for folder, names in sounds.items()}
    sidecars = {folder / pairs.texts[key] for folder, pairs in with_texts.items() for key in pairs.texts}
    for path in others:
        if path not in sidecars:
            finder.take_list(path)
    for folder in folders:
        finder.take_folder(folder)
    for folder, pairs in with_texts.items():
        finder.take_pairs(folder, pairs)
    return finder.findings


def _with_texts(folder: Path, names: Sequence[str]) -> Pairs:
    """Those recordings, and the text files beside them."""
    with files.reading(folder):
        return _only_recorded(pair_up([*names, *(p.name for p in folder.iterdir() if not audio_ending(p.name))]))


def _only_recorded(pairs: Pairs) -> Pairs:
    return Pairs(pairs.format, pairs.audio, {key: pairs.texts[key] for key, _ in pairs.audio if key in pairs.texts})


class _Finder:
    def __init__(self, language: str | None, cache: Path, progress: Progress) -> None:
        self.findings = Findings()
        self._language, self._cache, self._progress = language, cache, progress
        self._seen: set[Path] = set()

    def take_list(self, path: Path) -> None:
        source = Source(path=path)
        self._take(self._read(open_dataset(source, self._language or "en"), source), listed=True)

    def take_folder(self, folder: Path) -> None:
        with files.reading(folder):
            paths = sorted(walk(folder))
        pairs, contents = pair_up(paths), None
        try:
            contents = discover(folder, None)
            if contents.lists:
                self.take_list(folder)
        except UserError:
            # Without a list, or with other texts lying about, the recordings are simply transcribed.
            if any(map(_SURELY_A_LIST.search, paths)):
                raise
            contents = None
        if not (contents and contents.lists) and (strays := unpaired_texts(pairs)):
            named = some([pairs.texts[key] for key in strays], 3)
            warnings.warn(f"no recording in {folder} has the name of {named}, so that is not read.", stacklevel=1)
        if contents and contents.notes:
            for path in self._unseen(folder, pairs):
                self._open(path, "it is in no list that was read, and may belong to another split.")
        else:
            self.take_pairs(folder, _only_recorded(pairs))

    def take_pairs(self, folder: Path, pairs: Pairs) -> None:
        unseen = set(self._unseen(folder, pairs))
        described = [(key, path) for key, path in pairs.audio if key in pairs.texts and folder / path in unseen]
        if described:
            source = Source(path=folder)
            own = _only_recorded(Pairs(pairs.format, described, pairs.texts))
            sidecars = read_sidecars(folder, own, source, self._language or "en")
            self._take(self._read(OpenDataset(folder, folder, [sidecars], []), source), listed=False)
        for path in self._unseen(folder, pairs):
            self._open(path)

    def _unseen(self, folder: Path, pairs: Pairs) -> Iterator[Path]:
        return (folder / path for _, path in pairs.audio if (folder / path).resolve() not in self._seen)

    def _read(self, opened: OpenDataset, source: Source) -> Listing:
        opened = replace(opened, lists_all=False)  # It would say that the other recordings are left out.
        return read_opened(opened, source, _UNSTATED, cache=self._cache, progress=self._progress, longest=math.inf)

    def _take(self, listing: Listing, listed: bool) -> None:
        for note in listing.notes:
            warnings.warn(note, stacklevel=1)
        names_speakers = listing.mapping.get("speaker", BY_FOLDER) != BY_FOLDER
        new = [(clip, clip.audio.path.resolve()) for clip in listing.clips]
        new = [(clip, path) for clip, path in new if path not in self._seen]
        lengths = {
            path: AudioFile.open(path).seconds for path in {path for clip, path in new if not clip.audio.embedded}
        }
        rest = dict(lengths)
        for clip, path in new:
            speaker = clip.speaker if names_speakers and clip.speaker != DEFAULT_SPEAKER else ""
            is_stretch = lengths.get(path, math.inf) - clip.audio.seconds > _SLACK_SECONDS
            language = "" if clip.language == _UNSTATED else clip.language
            self.findings.recordings.append(Found(clip.audio, clip.text, speaker, language, is_stretch))
            rest[path] = rest.get(path, 0) - clip.audio.seconds
        for path, seconds in rest.items():
            if seconds > _SLACK_SECONDS:
                self.findings.unusable.append((f"{path}: {seconds:.1f} s are in none of its timed lines.", seconds))
        self._seen |= rest.keys()
        if listing.rejected:
            rows = f"{len(listing.rejected)} row(s) of {listing.source}" if listed else "some text files"
            warnings.warn(
                f"{rows} cannot be used, and Whisper stands in where it can. {listing.rejected[0]}", stacklevel=1
            )

    def _open(self, path: Path, problem: str = "") -> None:
        self._seen.add(path.resolve())
        try:
            audio = AudioFile.open(path)
        except NoFfmpeg:
            raise
        except UserError as error:
            self.findings.unusable.append((str(error), 0.0))
            return
        if problem:
            self.findings.unusable.append((f"{path}: {problem}", audio.seconds))
        else:
            self.findings.recordings.append(Found(audio))
