"""The files under a folder, and their names as a forgiving file system compares them."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from dstts.audio.files import ENDINGS

AUDIO_FOLDERS = ("wavs", "wav", "clips", "audio", "audios", "wav48", "wav48_silence_trimmed")
DEEPEST = 8
_ENDINGS = frozenset(ENDINGS)


def walk(folder: Path | str, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Relative paths, in no order. Links are followed; hidden files and closed folders are passed over."""
    real = os.path.realpath(folder)
    if real in _above or len(_above) > DEEPEST or not os.access(real, os.R_OK | os.X_OK):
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
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name.casefold())


def audio_ending(name: str) -> str:
    """In lower case, or empty if the name has none."""
    ending = name[name.rfind(".") :].lower()
    return ending if ending in _ENDINGS else ""
