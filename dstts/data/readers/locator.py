"""Find the audio file that a row of a transcript file names, even if its case, folder or extension differs."""

import os
import re
import stat
import unicodedata
from array import array
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from dstts.audio.files import COMMON_ENDINGS, ENDINGS, AudioFile
from dstts.config.relocation import TUNED
from dstts.errors import UserError
from dstts.files import reading

AUDIO_FOLDERS = ("wavs", "wav", "clips", "audio", "audios", "wav48", "wav48_silence_trimmed")
_MAX_DEPTH = 8
_ENDINGS = frozenset(ENDINGS)
FoundFile = tuple[str, os.stat_result]  # a file that exists, by its path
_MAX_MATCHES = 64  # A name that fits this many files is already ambiguous.
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|~/")


def walk(folder: Path | str, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the relative paths of all files under a folder, in no particular order.

    Symbolic links are followed. Hidden files, unreadable folders and the output folders of `dstts tune` are skipped.
    """
    real = os.path.realpath(folder)
    if _above and os.path.exists(f"{real}/{TUNED}"):  # noqa: PTH110
        return
    if real in _above or len(_above) > _MAX_DEPTH or not os.access(real, os.R_OK | os.X_OK):
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112 (a link may loop)
                yield from (f"{entry.name}/{path}" for path in walk(entry.path, (*_above, real)))
            else:
                yield entry.name


def fold(name: str) -> str:
    """Normalise a name's case and Unicode form, so that different spellings of one file name compare equal."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name.casefold())


def audio_ending(name: str) -> str:
    """Return a file name's extension in lower case if it is that of an audio file, or else an empty string."""
    ending = name[name.rfind(".") :].lower()
    return ending if ending in _ENDINGS else ""


class Locator:
    """Resolve the audio file names in a dataset's transcript file to paths on disk.

    The usual folders are tried first. Only if that fails are all files under the transcript file's folder indexed and
    searched.
    """

    def __init__(self, folder: Path, audio_dir: Path | None = None, root: Path | None = None) -> None:
        """Choose where to look for audio files: in the configured audio folder, or else beside the transcript file.

        The dataset's root folder is searched too if the transcript file's folder has no audio.
        """
        self._root = Locator(root) if root and root != folder and not audio_dir else None
        self._folder = audio_dir or folder
        self._has_audio_dir = audio_dir is not None
        places = [*(self._folder / name for name in AUDIO_FOLDERS), self._folder]
        self._places = [f"{place}/".replace("//", "/") for place in places if os.path.isdir(place)]  # noqa: PTH112
        self._last = (f"{self._folder}/", "")  # the prefix and suffix that completed the last name found
        self._outside_folders: dict[str, str] = {}
        self._loose_matches: list[str] = []

    def find(self, name: str) -> FoundFile:
        """Return the path and `os.stat` result of the audio file that a row names, or raise an error."""
        if not name:
            raise UserError("it names no audio file.")
        if found := self.exactly(name) or self._search(name.replace("\\", "/")):
            return found
        raise UserError(f"its audio file is not under {self._folder}. Add it, or set audio_dir.")

    def seconds(self, name: str) -> float:
        """Return the duration of the audio file that a row names."""
        return AudioFile.open(Path(self.find(name)[0])).seconds

    def has(self, name: str) -> bool:
        try:
            return bool(name and (self.exactly(name) or self._search(name.replace("\\", "/"), remember=False)))
        except UserError:  # Several files fit.
            return True

    def exactly(self, name: str) -> FoundFile | None:
        """Look for an audio file under exactly this name in the usual folders, adding an extension if it has none."""
        name = name.replace("\\", "/")
        if name.startswith("/"):
            return _first_file(("",), name)
        return _file(f"{self._last[0]}{name}{self._last[1]}") or self._find_and_remember(self._places, name)

    def name(self, path: str) -> str:
        """Name an audio file that lies outside the dataset's folder, so that the name survives copying the dataset."""
        folder, _, file = path.rpartition("/")
        if folder not in self._outside_folders:
            parts = folder.split("/")
            tails = ("".join(f"{part}/" for part in parts[start:]) for start in range(1, len(parts) + 1))
            copied = next((tail for tail in tails if _file(f"{self._folder}/{tail}{file}")), None)
            self._outside_folders[folder] = f"{parts[-1]}/" if copied is None else copied
        return self._outside_folders[folder] + file

    def notes(self) -> list[str]:
        examples = self._loose_matches or (self._root._loose_matches if self._root else [])
        return [f"some audio files are not quite where the list says, such as {example}." for example in examples]

    def _find_and_remember(self, places: list[str], name: str) -> FoundFile | None:
        if found := _first_file(places, name):
            before, listed, after = found[0].rpartition(name)
            self._last = (before, after) if listed else self._last
        return found

    def _search(self, name: str, remember: bool = True) -> FoundFile | None:
        """Search all audio files under the folder for the best match to a name, and raise an error if several tie."""
        if not self._index.size and not self._has_audio_dir:  # Lists often have a folder of their own.
            above = self._folder.parent
            places = [f"{place}/" for place in (above, above / "wavs", above / "audio", above.parent)]
            return self._find_and_remember(places, name) or (self._root._search(name, remember) if self._root else None)
        wanted = _folders(name)
        elsewhere = bool(_ABSOLUTE.match(name)) or fold(self._folder.name) in wanted
        ranked = []
        for path in self._index.named(wanted, _stem(name)):
            folders = _folders(path)
            shared = min(len(wanted), len(folders))
            # ann/1.wav never matches bo/1.wav, and a file that wavs/ lacks is not taken from a backup.
            if shared:
                fits = wanted[-shared:] == folders[-shared:]
            else:
                fits = elsewhere if wanted else not (folders and self._index.mostly_in_usual_places)
            if fits:
                same_spelling = (
                    fold(path).removesuffix(audio_ending(path)).endswith(fold(_without_ending(name.split("/")[-1])))
                )
                ranked.append(((-shared, not same_spelling, audio_ending(path) != audio_ending(name)), path))
        best_rank = min((rank for rank, _ in ranked), default=None)
        best = [path for rank, path in ranked if rank == best_rank]
        best.sort(key=lambda path: (ENDINGS.index(audio_ending(path)), path))
        if len(set(map(_without_ending, best))) > 1:
            raise UserError(f"its audio could be {best[0]} or {best[1]}. Write the whole path.")
        found = _file(f"{self._folder}/{best[0]}") if best else None
        if found and remember and not self._loose_matches and fold(_without_ending(name)) not in fold(best[0]):
            self._loose_matches.append(f"{name}, which is taken to be {found[0]}")
        return found

    @cached_property
    def _index(self) -> "_AudioIndex":
        with reading(self._folder):
            return _AudioIndex(self._folder)


class _AudioIndex:
    """Index the audio files under a folder by their stem and last folders, in little more memory than their paths."""

    def __init__(self, folder: Path) -> None:
        self._paths = bytearray()
        self._ends = array("Q", [0])
        usual = 0
        hashes = array("q")
        files = array("I")
        for number, path in enumerate(filter(audio_ending, walk(folder))):
            self._paths += os.fsencode(path)
            self._ends.append(len(self._paths))
            folders = _folders(path)
            stem = _stem(path)
            for start in range(len(folders) + 1):
                hashes.append(hash((start == 0, *folders[start:], stem)))
                files.append(number)
            usual += path.rpartition("/")[0].lower() in ("", *AUDIO_FOLDERS)
        self._files = np.asarray(files)[np.argsort(hashes)]
        self._hashes = np.asarray(hashes)
        self._hashes.sort()
        self.size = len(self._ends) - 1
        self.mostly_in_usual_places = 3 * usual >= self.size

    def named(self, folders: list[str], stem: str) -> list[str]:
        """Return the audio paths that have this file stem and whose last folders agree with the given folder names.

        The folders are part of the lookup because thousands of files may share a stem.
        """
        keys = [hash((False, *folders, stem)), *(hash((True, *folders[n:], stem)) for n in range(len(folders) + 1))]
        spans = (self._files[self._hashes.searchsorted(key) : self._hashes.searchsorted(key, "right")] for key in keys)
        numbers = [number for span in spans for number in span[:_MAX_MATCHES].tolist()]
        return [os.fsdecode(bytes(self._paths[self._ends[n] : self._ends[n + 1]])) for n in numbers]


def _first_file(places: list[str] | tuple[str, ...], name: str) -> FoundFile | None:
    endings = ("",) if audio_ending(name) else (*COMMON_ENDINGS, "")
    return next(filter(None, (_file(f"{place}{name}{ending}") for place in places for ending in endings)), None)


def _file(path: str) -> FoundFile | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path takes as long to make as this call)
    except (OSError, ValueError):  # A cell can hold anything, such as a name too long for the file system.
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    if "/./" in path or "//" in path:
        path = re.sub(r"/(\.?/)+", "/", path)
    return path, status


def _without_ending(name: str) -> str:
    return name[: len(name) - len(audio_ending(name))]


def _stem(path: str) -> str:
    stem = fold(_without_ending(path.rpartition("/")[2]))
    return stem.lstrip("0") if stem.isdecimal() else stem  # A spreadsheet turns 0001 into 1.


def _folders(path: str) -> list[str]:
    """Return the folder names in a path, without generic ones such as `wavs` that do not distinguish recordings."""
    return [part for part in fold(path).split("/")[:-1] if part not in ("", ".", "..", *AUDIO_FOLDERS)]
