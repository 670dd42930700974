"""Find out which files in a folder make up its dataset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from dstts import files
from dstts.audio.files import COMMON_ENDINGS
from dstts.config.data import LIST_ENDINGS
from dstts.data.readers import kaldi_festival, locator, sidecar
from dstts.errors import UserError, short_list

# These are the usual names of a list, in order of preference.
_STEMS = ("metadata", "train", "metadata_train", "train_list", "train_manifest", "manifest", "validated")
_NOT_LISTS = re.compile(
    r"(cache-\w+|tmp\w+)\.arrow|left_out\.|~\$|"
    r"lang\.txt|(?!wav\.).*\.scp$|readme|licen[cs]e|copying|config|dataset_(info|dict)|state\.|speaker|notes?\.|requirements|ood_|clip_durations"
)
_KNOWN_LISTS = (
    r".*\.trans\.tsv",
    r".*\.trans\.txt",
    r"(.*/)?metadata\.(csv|jsonl|tsv|txt)",
    r".*\.parquet",
    r".*\.arrow",
    r"(.*/)?wav\.scp",
    r"(.*/)?txt\.done\.data",
)
_ENDINGS_BY_FORMAT: dict[str | None, tuple[str, ...]] = {
    "parquet": (".parquet",),
    "arrow": (".arrow",),
    "nemo": (".json", ".jsonl"),
    "commonvoice": (".tsv", ".csv"),
    "kaldi": (".scp",),
    "librispeech": (".trans.txt",),
}
_MLS_AUDIO = re.compile(r"(.*/)?audio/(\d+)/(\d+)/\2_\3_\d+\.\w+")
_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")
_OTHER_SPLIT = re.compile(r"(?<![a-z])(test|dev|val|valid|validation|eval|other|invalidated)(?![a-z])")


@dataclass(frozen=True)
class Contents:
    """Hold a folder's dataset files: transcript tables such as metadata.csv, or pairs of audio and text files."""

    lists: list[Path] = field(default_factory=list)
    pairs: sidecar.Pairs | None = None
    notes: list[str] = field(default_factory=list)


def discover(folder: Path, kind: str | None, only: Sequence[str] = ()) -> Contents:
    """Find a folder's transcript tables, such as metadata.csv, or else its pairs of audio and text files.

    `kind` is the format that the user has set, if any. If `only` is given, no other files are considered.
    """
    with files.reading(folder):
        names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if only:
        names = sorted(set(names).intersection(only))
    top_level = [name for name in names if _could_be_list(name, kind)]
    usual = [name for stem in _STEMS for ending in LIST_ENDINGS for name in top_level if name.lower() == stem + ending]
    usual = [name for name in usual if not any((folder / name).with_suffix(end).exists() for end in COMMON_ENDINGS)]
    usual.sort(key=lambda name: name.lower() == "metadata.json")  # That often only describes the dataset.
    if usual and kind not in ("sidecar", "vctk", "libritts", "mailabs"):
        others = [name for name in top_level if name in usual or _OTHER_SPLIT.search(name.lower())]
        return _contents(folder, usual[:1], others)

    with files.reading(folder):
        paths = sorted(only or locator.walk(folder))
    candidates = [path for path in paths if _could_be_list(path, kind)]
    if kind not in ("sidecar", "vctk"):
        for pattern in _KNOWN_LISTS:
            if lists := [path for path in candidates if re.fullmatch(pattern, path, re.IGNORECASE)]:
                return _contents(folder, _one_in_each_folder(_training_part(lists)), lists)
        splits = {found[1] or "" for found in map(_MLS_AUDIO.fullmatch, paths) if found}
        if lists := sorted({f"{split}{kaldi_festival.MLS_TEXT}" for split in splits}.intersection(candidates)):
            return _contents(folder, _training_part(lists), lists)
    pairs = sidecar.pair_up(paths)
    if pairs.matched and (kind in ("sidecar", "vctk", "libritts") or not kind):
        texts = {pairs.texts.get(key) for key, _ in pairs.audio}
        other_lists = [path for path in candidates if path not in texts]
        if kind or 2 * pairs.matched >= len(pairs.audio) or not other_lists:
            return Contents(pairs=pairs)
    candidates = candidates or [path for path in paths if path.endswith(".list.cleaned")]  # MeloTTS's
    if kind in ("sidecar", "vctk") or not candidates:
        raise UserError(_no_dataset_message(folder, paths, pairs))
    shallowest = [path for path in candidates if path.count("/") == min(path.count("/") for path in candidates)]
    lists = _training_part(shallowest)
    if len(lists) > 1:
        raise UserError(
            f"{folder} has several files that could be its list: {short_list(lists)}. Give the path of one."
        )
    return _contents(folder, lists, shallowest)


def _could_be_list(path: str, kind: str | None) -> bool:
    """Tell from its name whether a file could be a dataset's transcript table, in the given format or else in any."""
    name = path.rpartition("/")[2].lower()
    return name.endswith(_ENDINGS_BY_FORMAT.get(kind, LIST_ENDINGS)) and not _NOT_LISTS.match(name)


def _training_part(lists: list[str]) -> list[str]:
    """Keep only the training split's transcript files if the file names show splits, and otherwise keep them all."""
    has_splits = any(_OTHER_SPLIT.search(path.lower()) and "by_book/" not in path for path in lists)
    training = [path for path in lists if _TRAINING.search(path.lower())]
    return training if has_splits and training else lists


def _one_in_each_folder(lists: list[str]) -> list[str]:
    """Keep one of the transcript files that differ only in their extension, such as metadata.csv and metadata.jsonl."""
    return sorted({PurePosixPath(path.lower()).with_suffix(""): path for path in reversed(lists)}.values())


def _contents(folder: Path, lists: list[str], candidates: list[str]) -> Contents:
    """Return the chosen transcript files, with a warning that names the other candidates, which are not read."""
    unread = sorted(set(candidates) - set(lists))
    notes = [f"{folder} also has {short_list(unread, 3)}, not read. Give a list's path to use it."] if unread else []
    return Contents([folder / path for path in lists], notes=notes)


def _no_dataset_message(folder: Path, paths: list[str], pairs: sidecar.Pairs) -> str:
    if workbooks := [path for path in paths if path.lower().endswith((".xlsx", ".xls", ".ods"))]:
        return f"{folder} has no list, and {workbooks[0]} cannot be read. Save it as CSV UTF-8."
    if not pairs.audio:
        return f"{folder} has no list such as metadata.csv, and no audio files. Give a dataset's folder or list."
    return (
        f"{folder} has {len(pairs.audio)} audio file(s), but neither a list such as metadata.csv nor a text file for "
        "each. Add the transcripts, or make them with `dstts segment`."
    )
