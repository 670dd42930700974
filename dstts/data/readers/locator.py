"""From what a list calls a recording to its file."""

import os
import re
import stat
from array import array
from functools import cached_property
from pathlib import Path

import numpy as np

from dstts.data.audio import COMMON_ENDINGS, ENDINGS
from dstts.data.readers.walking import AUDIO_FOLDERS, audio_ending, fold, walk
from dstts.errors import UserError
from dstts.files import reading

Found = tuple[str, os.stat_result]

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|~/")


class Locator:
    """Looks in the usual places first. Only if that fails are all files under the folder listed and compared."""

    def __init__(self, folder: Path, audio_dir: Path | None = None) -> None:
        self._folder, self._given = audio_dir or folder, audio_dir is not None
        places = [*(self._folder / name for name in AUDIO_FOLDERS), self._folder]
        self._places = [f"{place}/".replace("//", "/") for place in places if os.path.isdir(place)]  # noqa: PTH112
        self._last = (f"{self._folder}/", "")  # what came before and after the name that was last found
        self._strangers: dict[str, str] = {}
        self._loose: list[str] = []

    def find(self, name: str) -> Found:
        if not name:
            raise UserError("it names no audio file.")
        if found := self.exactly(name) or self._loosely(name.replace("\\", "/")):
            return found
        raise UserError(f"its audio file is not under {self._folder}. Add it, or set audio_dir.")

    def has(self, name: str) -> bool:
        try:
            return bool(name and (self.exactly(name) or self._loosely(name.replace("\\", "/"), remember=False)))
        except UserError:  # Several files fit.
            return True

    def exactly(self, name: str) -> Found | None:
        name = name.replace("\\", "/")
        if name.startswith("/"):
            return _first_file(("",), name)
        return _file(f"{self._last[0]}{name}{self._last[1]}") or self._remembering(self._places, name)

    def name(self, path: str) -> str:
        """For a file outside the dataset: a name that stays when the dataset is copied."""
        folder, _, file = path.rpartition("/")
        if folder not in self._strangers:
            parts = folder.split("/")
            tails = ("".join(f"{part}/" for part in parts[start:]) for start in range(1, len(parts) + 1))
            copied = next((tail for tail in tails if _file(f"{self._folder}/{tail}{file}")), None)
            self._strangers[folder] = f"{parts[-1]}/" if copied is None else copied
        return self._strangers[folder] + file

    def notes(self) -> list[str]:
        return [f"some audio files are not quite where the list says, such as {example}." for example in self._loose]

    def _remembering(self, places: list[str], name: str) -> Found | None:
        if found := _first_file(places, name):
            before, listed, after = found[0].rpartition(name)
            self._last = (before, after) if listed else self._last
        return found

    def _loosely(self, name: str, remember: bool = True) -> Found | None:
        if not self._inventory.size and not self._given:  # Lists often have a folder of their own.
            above = self._folder.parent
            places = [f"{place}/" for place in (above, above / "wavs", above / "audio", above.parent)]
            return self._remembering(places, name)
        wanted = _folders(name)
        elsewhere = bool(_ABSOLUTE.match(name)) or fold(self._folder.name) in wanted
        ranked = []
        for path in self._inventory.named(_stem(name)):
            folders = _folders(path)
            shared = min(len(wanted), len(folders))
            # ann/1.wav is never bo/1.wav, and a file that wavs/ lacks is not taken from a backup.
            if shared:
                fits = wanted[-shared:] == folders[-shared:]
            else:
                fits = elsewhere if wanted else not (folders and self._inventory.mostly_in_usual_places)
            if fits:
                spelt = fold(path).removesuffix(audio_ending(path)).endswith(fold(_without_ending(name.split("/")[-1])))
                ranked.append(((-shared, not spelt, audio_ending(path) != audio_ending(name)), path))
        best = [path for rank, path in ranked if rank == min(ranked)[0]]
        best.sort(key=lambda path: (ENDINGS.index(audio_ending(path)), path))
        if len(set(map(_without_ending, best))) > 1:
            raise UserError(f"its audio could be {best[0]} or {best[1]}. Write the whole path.")
        found = _file(f"{self._folder}/{best[0]}") if best else None
        if found and remember and not self._loose and fold(_without_ending(name)) not in fold(best[0]):
            self._loose.append(f"{name}, which is taken to be {found[0]}")
        return found

    @cached_property
    def _inventory(self) -> "_Inventory":
        with reading(self._folder):
            return _Inventory(self._folder)


class _Inventory:
    """The audio files under a folder by their stems, in a few bytes more than their paths."""

    def __init__(self, folder: Path) -> None:
        self._paths, self._ends, hashes, usual = bytearray(), array("Q", [0]), array("q"), 0
        for path in filter(audio_ending, walk(folder)):
            self._paths += os.fsencode(path)
            self._ends.append(len(self._paths))
            hashes.append(hash(_stem(path)))
            usual += path.rpartition("/")[0].lower() in ("", *AUDIO_FOLDERS)
        self._order, self._hashes = np.argsort(hashes).astype(np.uint32), np.asarray(hashes)
        self._hashes.sort()
        self.size = len(hashes)
        self.mostly_in_usual_places = 3 * usual >= self.size

    def named(self, stem: str) -> list[str]:
        start, end = self._hashes.searchsorted(hash(stem)), self._hashes.searchsorted(hash(stem), "right")
        pieces = (bytes(self._paths[self._ends[n] : self._ends[n + 1]]) for n in self._order[start:end].tolist())
        return [path for path in map(os.fsdecode, pieces) if _stem(path) == stem]


def _first_file(places: list[str] | tuple[str, ...], name: str) -> Found | None:
    endings = ("",) if audio_ending(name) else (*COMMON_ENDINGS, "")
    return next(filter(None, (_file(f"{place}{name}{ending}") for place in places for ending in endings)), None)


def _file(path: str) -> Found | None:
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
    """Those that tell recordings apart."""
    return [part for part in fold(path).split("/")[:-1] if part not in ("", ".", "..", *AUDIO_FOLDERS)]
