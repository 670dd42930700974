"""Find the usable recordings in the files, folders and datasets given to `dstts tune`, with any transcripts."""

import math
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from dstts import files
from dstts.audio.decoding import NoFfmpeg
from dstts.audio.files import AudioFile, is_synthesised
from dstts.config.data import Source, is_hub_id
from dstts.config.relocation import TUNED, TUNED_DATASET, is_tuned_dataset
from dstts.data.clips import DEFAULT_SPEAKER
from dstts.data.listing import read_opened
from dstts.data.measures import Progress
from dstts.data.readers import OpenDataset, discovery, hub, locator, open_dataset, sidecar, tables
from dstts.errors import UserError, short_list
from dstts.tools.segment.pieces import parse_clip_name, unique_name
from dstts.tools.tune.audio_search import have_same_start
from dstts.tools.tune.state import Cue, Gap

_UNSTATED = "und"  # This is the ISO 639 code for an undetermined language.
SLACK_SECONDS = 0.1  # A transcript that misses no more than this covers its whole recording.
_SURELY_A_LIST = re.compile(
    r"(\.([ctp]sv|jsonl|list|scp|parquet|xlsx?|ods)|(^|/)(metadata|train)\.txt)$", re.IGNORECASE
)
_DOCUMENT = re.compile(
    r"(\.(txt|lab|srt|vtt|ass|ssa|[ctp]sv|jsonl?|list|scp|data|parquet|arrow|ya?ml|md|html|log)|(^|/)[^./]*)$",
    re.IGNORECASE,
)
_WRITTEN_BY_TUNE = re.compile(r"(dataset|export|evaluations|cache|logs|held-out|(damaged-)?step-[^/]+)/")


@dataclass(frozen=True)
class Excerpt:
    """Hold a whole recording, or the time range of one that a dataset row or a subtitle gives, with its transcript."""

    audio: AudioFile
    whole: AudioFile  # This is the whole recording that `audio` comes from.
    cue: Cue = field(default=Cue(""))
    speaker: str = ""
    language: str = ""


@dataclass
class Scan:
    """Hold the usable excerpts that were found in the input, and the reasons why other files cannot be used."""

    excerpts: list[Excerpt] = field(default_factory=list)
    unusable: list[Gap] = field(default_factory=list)  # A duration is 0 where it is not known.


class UnreadableRecording(UserError):
    """Report that one recording cannot be decoded. The other recordings are still processed."""


@contextmanager
def decoding() -> Iterator[None]:
    """Turn an error in reading a recording into an `UnreadableRecording`. A missing FFmpeg still ends the command."""
    try:
        yield
    except NoFfmpeg:
        raise
    except UserError as error:
        raise UnreadableRecording(str(error)) from error


def find_recordings(paths: Sequence[Path], language: str | None, cache: Path, progress: Progress) -> Scan:
    """Find each recording once, with its transcript from a table such as metadata.csv or a text file of its name."""
    finder = _Finder(language, cache, progress)
    folders: list[Path] = []
    audio_names: dict[Path, list[str]] = {}
    others: list[Path] = []
    for hub_id in filter(is_hub_id, paths):
        finder.add_from_hub(hub_id)
    local = (Path(os.path.abspath(path)) for path in paths if not is_hub_id(path))  # noqa: PTH100 (it keeps links)
    for path in dict.fromkeys(local):
        if path.is_dir() and not is_tuned_dataset(path):
            folders.append(path)
        elif locator.audio_ending(path.name):
            audio_names.setdefault(path.parent, []).append(path.name)
        else:
            others.append(path)
    with_texts = {folder: _with_texts(folder, names) for folder, names in audio_names.items()}
    sidecars = {
        folder / pairs.texts[key]
        for folder, pairs in with_texts.items()
        for key, _ in pairs.audio
        if key in pairs.texts
    }
    for path in others:
        if path not in sidecars:
            finder.add_list(path)
    for folder in folders:
        finder.add_folder(folder)
    for folder, pairs in with_texts.items():
        finder.add_pairs(folder, pairs)
    return finder.scan


def _with_texts(folder: Path, names: Sequence[str]) -> sidecar.Pairs:
    """Pair the named recordings in a folder with the text files beside them."""
    with files.reading(folder):
        others = [path.name for path in folder.iterdir() if not locator.audio_ending(path.name)]
    return sidecar.pair_up([*names, *others])


def _voice_folders_in(folder: Path) -> Iterator[Path]:
    """Yield the output folders of `dstts tune` below a folder. `walk` skips them, but they may hold recordings."""
    for parent, names, file_names in os.walk(folder):
        names[:] = [name for name in sorted(names) if not name.startswith(".")]
        if TUNED in file_names and Path(parent) != folder:
            yield Path(parent)


@dataclass
class _Finder:
    """Collect audio and transcripts from transcript tables, folders and Hub datasets, adding each audio file once."""

    language: str | None
    cache_folder: Path
    progress: Progress
    seen: set[Path] = field(default_factory=set)
    scan: Scan = field(default_factory=Scan)

    def add_list(self, path: Path) -> None:
        source = Source(path=path)
        self._add_rows(open_dataset(source, self.language or "en"), source, listed=True)

    def add_from_hub(self, hub_id: Path) -> None:
        folder, paths = hub.download(hub_id)
        if any(tables.is_table(path) or _SURELY_A_LIST.search(path) for path in paths):
            self.add_list(hub_id)
        else:
            self.add_pairs(folder, sidecar.pair_up(paths))

    def add_folder(self, folder: Path) -> None:
        if (folder / TUNED).exists():
            if not self._add_voice_folder(folder):
                raise UserError(
                    f"{folder} is the folder of another voice. Give {folder / TUNED_DATASET} to use its clips as you "
                    "have edited them, or give the recordings themselves."
                )
            return
        with files.reading(folder):
            paths = sorted(locator.walk(folder))
        strays = [path for path in paths if not locator.audio_ending(path) and not _DOCUMENT.search(path)]
        self.scan.unusable += [Gap(f"{folder / path}: its ending is not that of a recording.", 0) for path in strays]
        self._add_files(folder, paths)
        for voice in _voice_folders_in(folder):
            self._add_voice_folder(voice)

    def _add_voice_folder(self, voice: Path) -> bool:
        """Add the user's recordings inside an output folder of `dstts tune`, and tell whether there are any."""
        user_files = [path for path in sorted(locator.walk(voice)) if not _WRITTEN_BY_TUNE.match(path)]
        for name in user_files:
            if name.lower() in ("metadata.csv", "metadata.tsv", "metadata.txt"):
                self.add_list(voice / name)
        self.add_pairs(voice, sidecar.pair_up(user_files))
        return any(map(locator.audio_ending, user_files))

    def _add_files(self, folder: Path, paths: Sequence[str]) -> None:
        pairs = sidecar.pair_up(paths)
        try:
            contents = discovery.discover(folder, None)
            if contents.lists:
                self.add_list(folder)
        except UserError:
            # The error matters only if the folder clearly has a list. Otherwise Whisper transcribes the audio.
            if any(map(_SURELY_A_LIST.search, paths)):
                raise
            contents = None
        if not (contents and contents.lists) and (strays := sidecar.unpaired_texts(pairs)):
            named = short_list([pairs.texts[key] for key in strays], 3)
            warnings.warn(f"no recording in {folder} has the name of {named}, so that is not read.", stacklevel=1)
        if contents and contents.notes:
            for path in self._unseen(folder, pairs):
                self._add_untranscribed(path, "it is in no list that was read, and may belong to another split.")
        else:
            self.add_pairs(folder, pairs)

    def add_pairs(self, folder: Path, pairs: sidecar.Pairs) -> None:
        unseen = set(self._unseen(folder, pairs))
        described = [(key, path) for key, path in pairs.audio if key in pairs.texts and folder / path in unseen]
        if described:
            source = Source(path=folder)
            paired = sidecar.Pairs(pairs.format, described, {key: pairs.texts[key] for key, _ in described})
            sidecars = sidecar.read_sidecars(folder, paired, source, self.language or "en", cuts=True)
            self._add_rows(OpenDataset(folder, folder, [sidecars], []), source, listed=False)
        for path in self._unseen(folder, pairs):
            self._add_untranscribed(path)

    def _unseen(self, folder: Path, pairs: sidecar.Pairs) -> Iterator[Path]:
        return (folder / path for _, path in pairs.audio if (folder / path).resolve() not in self.seen)

    def _add_rows(self, dataset: OpenDataset, source: Source, listed: bool) -> None:
        """Collect the audio and the transcript of each clip of a dataset, unless its audio file was already collected.

        `listed` is true if the transcripts come from a table such as metadata.csv, and not from one text file per
        recording.
        """
        dataset = replace(dataset, lists_all=False)  # Unlisted recordings are used too, so nothing may warn of them.
        listing = read_opened(
            dataset, source, _UNSTATED, cache=self.cache_folder, progress=self.progress, longest=math.inf
        )
        for note in listing.notes:
            warnings.warn(note, stacklevel=1)
        names_speakers = listing.mapping.get("speaker", sidecar.BY_FOLDER) != sidecar.BY_FOLDER
        resolved = cache(Path.resolve)
        opened = cache(self._open_or_report)
        new = [clip for clip in listing.clips if resolved(clip.audio.path) not in self.seen]
        for clip in new:
            audio = clip.audio
            self.seen.add(resolved(audio.path))
            whole = replace(audio, offset=0.0) if audio.embedded else opened(audio.path)
            if whole is None:
                continue
            cue = Cue(clip.text)
            if audio.embedded or whole.seconds - audio.seconds > SLACK_SECONDS:
                cue = Cue(clip.text, round(audio.offset, 3), round(audio.offset + audio.seconds, 3))
            speaker = clip.speaker if names_speakers and clip.speaker != DEFAULT_SPEAKER else ""
            language = "" if clip.language == _UNSTATED else clip.language
            self.scan.excerpts.append(Excerpt(audio, whole, cue, speaker, language))
        if listing.rejected:
            rows = f"{len(listing.rejected)} row(s) of {listing.source}" if listed else "some text files"
            warnings.warn(
                f"{rows} cannot be used, and Whisper stands in where it can. {listing.rejected[0]}", stacklevel=1
            )

    def _add_untranscribed(self, path: Path, problem: str = "") -> None:
        self.seen.add(path.resolve())
        audio = self._open_or_report(path)
        if audio and problem:
            self.scan.unusable.append(Gap(f"{path}: {problem}", audio.seconds))
        elif audio:
            self.scan.excerpts.append(Excerpt(audio, audio))

    def _open_or_report(self, path: Path) -> AudioFile | None:
        try:
            with decoding():
                return AudioFile.open(path)
        except UnreadableRecording as error:
            self.scan.unusable.append(Gap(str(error), 0))
            return None


def leave_out_synthesised(scan: Scan) -> None:
    """Leave out the recordings that `dstts speak` wrote, which carry a metadata tag that says so."""
    wholes = {excerpt.whole.path: excerpt.whole for excerpt in scan.excerpts if not excerpt.whole.embedded}
    synthesised = {path: audio for path, audio in wholes.items() if is_synthesised(path)}
    scan.excerpts = [excerpt for excerpt in scan.excerpts if excerpt.whole.path not in synthesised]
    scan.unusable += [Gap(f"{path}: dstts synthesised it.", audio.seconds) for path, audio in synthesised.items()]


def attach_segments(scan: Scan) -> None:
    """Turn the clips from `dstts segment` into timed cues of their source recording, so no audio is used twice.

    A clip that is missing from the metadata.csv of `dstts segment` is dropped, since the user has deleted its row.
    """
    groups: dict[tuple[Path, str], list[tuple[Excerpt, float]]] = defaultdict(list)
    by_name: dict[str, list[AudioFile]] = defaultdict(list)
    for excerpt in scan.excerpts:
        path = excerpt.whole.path
        if excerpt.cue.end is None and (stamp := parse_clip_name(path.stem)):
            groups[path.parent, stamp[0]].append((excerpt, stamp[1]))
        elif not excerpt.whole.embedded and excerpt.whole not in by_name[unique_name(path.stem, ())]:
            by_name[unique_name(path.stem, ())].append(excerpt.whole)

    absorbed: set[Path] = set()
    lines = []
    for (_, name), clips in groups.items():
        listed = [(excerpt, start) for excerpt, start in clips if excerpt.cue.text]
        whole = next((audio for audio in by_name[name] if listed and _contains(audio, listed)), None)
        if whole:
            absorbed |= {whole.path, *(excerpt.whole.path for excerpt, _ in clips)}
            for excerpt, start in listed:
                cue = Cue(excerpt.cue.text, round(start, 3), round(start + excerpt.audio.seconds, 3))
                lines.append(replace(excerpt, whole=whole, cue=cue))
        elif listed:
            deleted = [excerpt.whole for excerpt, _ in clips if not excerpt.cue.text]
            absorbed |= {audio.path for audio in deleted}
            scan.unusable += [Gap(f"{audio.path}: its row was deleted.", audio.seconds) for audio in deleted]
    scan.excerpts = [excerpt for excerpt in scan.excerpts if excerpt.whole.path not in absorbed] + lines


def _contains(recording: AudioFile, clips: Sequence[tuple[Excerpt, float]]) -> bool:
    """Tell whether the longest of the clips is found in the recording at the time that its file name gives."""
    excerpt, start = max(clips, key=lambda clip: clip[0].audio.seconds)
    if start >= recording.seconds:
        return False
    stretch = replace(recording, offset=start, frames=round(excerpt.audio.seconds * recording.rate))
    return have_same_start(excerpt.audio, stretch)
