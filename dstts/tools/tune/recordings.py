"""Finding the recordings in what `dstts tune` is given, and the transcripts that some of them have."""

import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from dstts import files
from dstts.audio.decoding import NoFfmpeg
from dstts.audio.files import AudioFile
from dstts.config.data import Source, is_hub_id
from dstts.config.relocation import TUNED, TUNED_DATASET, is_tuned_dataset
from dstts.data.clips import DEFAULT_SPEAKER
from dstts.data.listing import Listing, read_opened
from dstts.data.measures import Progress
from dstts.data.readers import OpenDataset, open_dataset
from dstts.data.readers.discovery import discover
from dstts.data.readers.hub import download
from dstts.data.readers.locator import audio_ending, walk
from dstts.data.readers.sidecar import BY_FOLDER, Pairs, pair_up, read_sidecars, unpaired_texts
from dstts.data.readers.tables import is_table
from dstts.errors import UserError, some
from dstts.tools.tune.ledger import Cue, Gap

_UNSTATED = "und"  # the code for an undetermined language
_SLACK_SECONDS = 0.1
_SURELY_A_LIST = re.compile(
    r"(\.([ctp]sv|jsonl|list|scp|parquet|xlsx?|ods)|(^|/)(metadata|train)\.txt)$", re.IGNORECASE
)
_DOCUMENT = re.compile(
    r"(\.(txt|lab|srt|vtt|ass|ssa|[ctp]sv|jsonl?|list|scp|data|parquet|arrow|ya?ml|md|html|log)|(^|/)[^./]*)$",
    re.IGNORECASE,
)
_WRITTEN_BY_TUNE = re.compile(r"(dataset|export|evaluations|cache|logs|held-out|(damaged-)?step-[^/]+)/")


@dataclass(frozen=True)
class Found:
    """A recording, or the stretch of one that a list or subtitles name."""

    audio: AudioFile
    whole: AudioFile  # the recording that it is, or is part of
    cue: Cue = field(default=Cue(""))
    speaker: str = ""
    language: str = ""

    @property
    def text(self) -> str:
        return self.cue.text


@dataclass
class Findings:
    recordings: list[Found] = field(default_factory=list)
    unusable: list[Gap] = field(default_factory=list)  # Their seconds are 0 where they are not known.


def printable(path: Path | str) -> str:
    """Replace the bytes of a file name that are not UTF-8."""
    return os.fsencode(path).decode(errors="replace")


def find_recordings(paths: Sequence[Path], language: str | None, cache: Path, progress: Progress) -> Findings:
    """Find each recording once. Its transcript comes from a list, or else from a text file of its name."""
    finder = _Finder(language, cache, progress)
    folders: list[Path] = []
    sounds: dict[Path, list[str]] = {}
    others: list[Path] = []
    for hub_id in filter(is_hub_id, paths):
        finder.take_from_hub(hub_id)
    local = (Path(os.path.abspath(path)) for path in paths if not is_hub_id(path))  # noqa: PTH100 (it keeps links)
    for path in dict.fromkeys(local):
        if path.is_dir() and not is_tuned_dataset(path):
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
    """Pair these recordings with the text files beside them."""
    with files.reading(folder):
        return _only_recorded(pair_up([*names, *(p.name for p in folder.iterdir() if not audio_ending(p.name))]))


def _only_recorded(pairs: Pairs) -> Pairs:
    return Pairs(pairs.format, pairs.audio, {key: pairs.texts[key] for key, _ in pairs.audio if key in pairs.texts})


def _voices_in(folder: Path) -> Iterator[Path]:
    """Yield the folders of `dstts tune` below this one, which `walk` passes over."""
    for parent, names, own in os.walk(folder):
        names[:] = [name for name in sorted(names) if not name.startswith(".")]
        if TUNED in own and Path(parent) != folder:
            yield Path(parent)


class _Finder:
    def __init__(self, language: str | None, cache: Path, progress: Progress) -> None:
        self.findings = Findings()
        self._language = language
        self._cache = cache
        self._progress = progress
        self._seen: set[Path] = set()

    def take_list(self, path: Path) -> None:
        source = Source(path=path)
        self._take(self._read(open_dataset(source, self._language or "en"), source), listed=True)

    def take_from_hub(self, hub_id: Path) -> None:
        folder, paths = download(hub_id)
        if any(is_table(path) or _SURELY_A_LIST.search(path) for path in paths):
            self.take_list(hub_id)
        else:
            self.take_pairs(folder, _only_recorded(pair_up(paths)))

    def take_folder(self, folder: Path) -> None:
        if (folder / TUNED).exists():
            if not self._take_beside_voice(folder):
                raise UserError(
                    f"{folder} is the folder of another voice. Give {folder / TUNED_DATASET} to use its clips as you "
                    "have edited them, or give the recordings themselves."
                )
            return
        with files.reading(folder):
            paths = sorted(walk(folder))
        for path in paths:
            if not audio_ending(path) and not _DOCUMENT.search(path):
                self.findings.unusable.append(Gap(f"{folder / path}: its ending is not that of a recording.", 0))
        self._take_files(folder, paths)
        for voice in _voices_in(folder):
            self._take_beside_voice(voice)

    def _take_beside_voice(self, voice: Path) -> bool:
        """Take the recordings that the user keeps in a voice's folder, and tell whether there are any."""
        own = [path for path in sorted(walk(voice)) if not _WRITTEN_BY_TUNE.match(path)]
        for name in own:
            if name.lower() in ("metadata.csv", "metadata.tsv", "metadata.txt"):
                self.take_list(voice / name)
        self.take_pairs(voice, _only_recorded(pair_up(own)))
        return any(map(audio_ending, own))

    def _take_files(self, folder: Path, paths: Sequence[str]) -> None:
        pairs = pair_up(paths)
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
            sidecars = read_sidecars(folder, own, source, self._language or "en", cuts=True)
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
        resolved = cache(Path.resolve)
        opened = cache(self._opened)
        new = [clip for clip in listing.clips if resolved(clip.audio.path) not in self._seen]
        for clip in new:
            audio = clip.audio
            self._seen.add(resolved(audio.path))
            whole = replace(audio, offset=0.0) if audio.embedded else opened(audio.path)
            if whole is None:
                continue
            cue = Cue(clip.text)
            if audio.embedded or whole.seconds - audio.seconds > _SLACK_SECONDS:
                cue = Cue(clip.text, round(audio.offset, 3), round(audio.offset + audio.seconds, 3))
            speaker = clip.speaker if names_speakers and clip.speaker != DEFAULT_SPEAKER else ""
            language = "" if clip.language == _UNSTATED else clip.language
            self.findings.recordings.append(Found(audio, whole, cue, speaker, language))
        if listing.rejected:
            rows = f"{len(listing.rejected)} row(s) of {listing.source}" if listed else "some text files"
            warnings.warn(
                f"{rows} cannot be used, and Whisper stands in where it can. {listing.rejected[0]}", stacklevel=1
            )

    def _open(self, path: Path, problem: str = "") -> None:
        self._seen.add(path.resolve())
        audio = self._opened(path)
        if audio and problem:
            self.findings.unusable.append(Gap(f"{path}: {problem}", audio.seconds))
        elif audio:
            self.findings.recordings.append(Found(audio, audio))

    def _opened(self, path: Path) -> AudioFile | None:
        try:
            return AudioFile.open(path)
        except NoFfmpeg:
            raise
        except UserError as error:
            self.findings.unusable.append(Gap(str(error), 0))
            return None
