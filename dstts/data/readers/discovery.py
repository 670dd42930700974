"""Which files of a folder are its dataset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from dstts import files
from dstts.audio.files import COMMON_ENDINGS
from dstts.config.data import LIST_ENDINGS
from dstts.data.readers.kaldi_festival import MLS_TEXT
from dstts.data.readers.locator import walk
from dstts.data.readers.sidecar import Pairs, pair_up
from dstts.errors import UserError, some

# The earlier name wins.
_STEMS = ("metadata", "train", "metadata_train", "train_list", "train_manifest", "manifest", "validated")
_NOT_LISTS = re.compile(
    r"(cache-\w+|tmp\w+)\.arrow|left_out\.|"
    r"lang\.txt|(?!wav\.).*\.scp$|readme|licen[cs]e|copying|config|dataset_(info|dict)|state\.|speaker|notes?\.|requirements|ood_|clip_durations"
)
_KNOWN_LISTS = (
    *(r".*\.trans\.tsv", r".*\.trans\.txt", r"(.*/)?metadata\.(csv|jsonl|tsv|txt)", r".*\.parquet"),
    r".*\.arrow",
    *(r"(.*/)?wav\.scp", r"(.*/)?txt\.done\.data"),
)
_MLS_AUDIO = re.compile(r"(.*/)?audio/(\d+)/(\d+)/\2_\3_\d+\.\w+")
_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")
_OTHER_SPLIT = re.compile(r"(?<![a-z])(test|dev|val|valid|validation|eval|other|invalidated)(?![a-z])")


@dataclass(frozen=True)
class Contents:
    lists: list[Path] = field(default_factory=list)
    pairs: Pairs | None = None
    notes: list[str] = field(default_factory=list)


def discover(folder: Path, kind: str | None, only: Sequence[str] = ()) -> Contents:
    """Find a folder's lists, or else its pairs of files. `kind` is the user's format, and `only` limits the files."""
    with files.reading(folder):
        names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if only:
        names = sorted(set(names).intersection(only))
    beside = [name for name in names if _could_be_list(name) and _suits(name, kind)]
    usual = [name for stem in _STEMS for ending in LIST_ENDINGS for name in beside if name.lower() == stem + ending]
    usual = [name for name in usual if not any((folder / name).with_suffix(end).exists() for end in COMMON_ENDINGS)]
    usual.sort(key=lambda name: name.lower() == "metadata.json")  # That often only describes the dataset.
    if usual and kind not in ("sidecar", "vctk", "libritts", "mailabs"):
        others = [name for name in beside if name in usual or _OTHER_SPLIT.search(name.lower())]
        return _chosen(folder, usual[:1], others)

    with files.reading(folder):
        paths = sorted(only or walk(folder))
    candidates = [path for path in paths if _could_be_list(path.rpartition("/")[2]) and _suits(path, kind)]
    if kind not in ("sidecar", "vctk"):
        for pattern in _KNOWN_LISTS:
            lists = [path for path in candidates if re.fullmatch(pattern, path, re.IGNORECASE)]
            if lists:
                return _chosen(folder, _one_in_each_folder(_training_part(lists)), lists)
        splits = {found[1] or "" for found in map(_MLS_AUDIO.fullmatch, paths) if found}
        if lists := sorted({f"{split}{MLS_TEXT}" for split in splits}.intersection(candidates)):
            return _chosen(folder, _training_part(lists), lists)
    pairs = pair_up(paths)
    if pairs.matched and (kind in ("sidecar", "vctk", "libritts") or not kind):
        texts = {pairs.texts.get(key) for key, _ in pairs.audio}
        rivals = [path for path in candidates if path not in texts]
        if kind or 2 * pairs.matched >= len(pairs.audio) or not rivals:
            return Contents(pairs=pairs)
    candidates = candidates or [path for path in paths if path.endswith(".list.cleaned")]  # MeloTTS's
    if kind in ("sidecar", "vctk") or not candidates:
        raise UserError(_nothing_in(folder, paths, pairs))
    nearest = [path for path in candidates if path.count("/") == min(path.count("/") for path in candidates)]
    lists = _training_part(nearest)
    if len(lists) > 1:
        raise UserError(f"{folder} has several files that could be its list: {some(lists)}. Give the path of one.")
    return _chosen(folder, lists, nearest)


def _could_be_list(name: str) -> bool:
    return name.lower().endswith(LIST_ENDINGS) and not _NOT_LISTS.match(name.lower()) and not name.startswith("~$")


def _suits(name: str, kind: str | None) -> bool:
    endings = {"parquet": (".parquet",), "nemo": (".json", ".jsonl"), "commonvoice": (".tsv", ".csv")}
    endings |= {"kaldi": (".scp",), "librispeech": (".trans.txt",), "arrow": (".arrow",)}
    return name.lower().endswith(endings.get(kind or "", LIST_ENDINGS))


def _training_part(lists: list[str]) -> list[str]:
    has_splits = any(_OTHER_SPLIT.search(path.lower()) and "by_book/" not in path for path in lists)
    training = [path for path in lists if _TRAINING.search(path.lower())]
    return training if has_splits and training else lists


def _one_in_each_folder(lists: list[str]) -> list[str]:
    """metadata.csv and metadata.jsonl side by side list the same clips."""
    return sorted({PurePosixPath(path.lower()).with_suffix(""): path for path in reversed(lists)}.values())


def _chosen(folder: Path, lists: list[str], among: list[str]) -> Contents:
    unread = sorted(set(among) - set(lists))
    notes = [f"{folder} also has {some(unread, 3)}, not read. Give a list's path to use it."] if unread else []
    return Contents([folder / path for path in lists], notes=notes)


def _nothing_in(folder: Path, paths: list[str], pairs: Pairs) -> str:
    workbooks = [path for path in paths if path.lower().endswith((".xlsx", ".xls", ".ods"))]
    if workbooks:
        return f"{folder} has no list, and {workbooks[0]} cannot be read. Save it as CSV UTF-8."
    if not pairs.audio:
        return f"{folder} has no list such as metadata.csv, and no audio files. Give a dataset's folder or list."
    return (
        f"{folder} has {len(pairs.audio)} audio file(s), but neither a list such as metadata.csv nor a text file for "
        "each. Add the transcripts, or make them with `dstts segment`."
    )
