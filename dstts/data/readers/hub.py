"""Datasets on the Hugging Face Hub, named `ORG/NAME[:SUBSET][:SPLIT]`."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dstts.audio.files import ENDINGS
from dstts.config.data import LIST_ENDINGS, Data
from dstts.data.readers.locator import audio_ending, walk
from dstts.data.readers.sidecar import TEXT_ENDINGS
from dstts.data.readers.tables import embeds_audio, is_table
from dstts.errors import UserError, first_line, some
from dstts.storage import hub

_CARD = "README.md"
_ENDINGS = (*ENDINGS, *LIST_ENDINGS, *TEXT_ENDINGS)
# Archives and scripts are never downloaded. The names without an ending are Kaldi's.
_READABLE = (*(f"*{each}" for end in _ENDINGS for each in (end, end.upper())), "*text", "*utt2spk", "*segments")


class Download(NamedTuple):
    folder: Path  # in the Hub's cache, where it may also hold other subsets and splits
    paths: list[str]  # the files of the subset and split that were asked for


def download_datasets(config: Data) -> None:
    for source in config.sources:
        if source.on_hub:
            download(source.path)


def download(hub_id: Path) -> Download:
    """Download a dataset, unless the cache is up to date. Of tables that hold their audio, only one split is taken."""
    repository, *choices = str(hub_id).split(":")
    name = f"datasets/{repository}"
    subsets = _subsets(hub.newest(name, (_CARD,)) / _CARD, repository)
    patterns = _patterns(repository, subsets, choices) if subsets else ()
    if patterns:
        folder = hub.newest(name, patterns)
        tables = list(filter(is_table, _matching(folder, patterns)))
        if tables and embeds_audio(folder / tables[0]):
            return Download(folder, tables)

    folder = hub.newest(name, _READABLE)
    everything = _matching(folder, _READABLE)
    if not any(audio_ending(path) or is_table(path) for path in everything):
        raise UserError(
            f"{repository} on the Hub has no audio files and no Parquet or Arrow tables. Archives and loading scripts "
            "are not read: download and unpack the dataset, and give its folder."
        )
    if patterns:
        paths = _matching(folder, patterns)
    else:
        paths = [path for path in everything if all(_names(path, choice) for choice in choices)]
    if not paths:
        raise UserError(f"{hub_id} names none of the files of {repository}, which are {some(everything)}.")
    return Download(folder, paths)


def _subsets(card: Path, repository: str) -> dict[str, Mapping[str, Any]]:
    """Return the subsets that the dataset card lists, by name."""
    from huggingface_hub import metadata_load

    try:
        header = metadata_load(card) if card.is_file() else None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"cannot read the dataset card of {repository}: {first_line(error)}") from error
    listed = (header or {}).get("configs") or []
    return {str(subset.get("config_name")): subset for subset in listed if isinstance(subset, dict)}


def _patterns(repository: str, subsets: Mapping[str, Mapping[str, Any]], choices: Sequence[str]) -> tuple[str, ...]:
    """Return the patterns of the chosen subset's and split's files."""
    if choices and choices[0] in subsets:
        name, *choices = choices
    else:
        defaults = [name for name, subset in subsets.items() if name == "default" or subset.get("default")]
        if not defaults and len(subsets) > 1:
            listed = some(list(subsets), 20)
            raise UserError(f"{repository} has the subsets {listed}. Name one, as in {repository}:{min(subsets)}.")
        name = (defaults or list(subsets))[0]

    splits = _splits(subsets[name])
    wanted = ":".join(choices) or ("train" if len(splits) > 1 else next(iter(splits)))
    if wanted not in splits:
        start = f"{repository}:{name}" if len(subsets) > 1 else repository
        raise UserError(
            f"{start} has no split '{wanted}'. Name one of {some(list(splits), 20)}, as in {start}:{min(splits)}."
        )
    folder = str(subsets[name].get("data_dir") or "")
    patterns = [str(Path(folder, pattern)) for pattern in splits[wanted]]
    return tuple(dict.fromkeys([*patterns, *(pattern.replace("**/", "") for pattern in patterns)]))


def _splits(subset: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return each split's patterns. Those that name no split are for training."""
    splits: dict[str, list[str]] = {}
    for entry in _as_list(subset.get("data_files") or "*"):
        described = entry if isinstance(entry, dict) else {"path": entry}
        splits.setdefault(str(described.get("split", "train")), []).extend(map(str, _as_list(described.get("path"))))
    return splits


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matching(folder: Path, patterns: Sequence[str]) -> list[str]:
    return sorted(path for path in walk(folder) if any(fnmatchcase(path, pattern) for pattern in patterns))


def _names(path: str, choice: str) -> bool:
    """Tell whether a folder or file in this path is called after a subset or a split."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(choice)}(?![a-z])", path, re.IGNORECASE))
