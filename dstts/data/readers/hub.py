"""Download datasets from the Hugging Face Hub, which are named `ORG/NAME[:SUBSET][:SPLIT]`."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from dstts.audio.files import ENDINGS
from dstts.config.data import LIST_ENDINGS, Data
from dstts.data.readers import locator, sidecar, tables
from dstts.errors import UserError, first_line, short_list
from dstts.storage import hub

_CARD = "README.md"
_ENDINGS = (*ENDINGS, *LIST_ENDINGS, *sidecar.TEXT_ENDINGS)
# Archives and scripts are never downloaded. The names without an ending are Kaldi's.
_READABLE = (*(f"*{each}" for end in _ENDINGS for each in (end, end.upper())), "*text", "*utt2spk", "*segments")


def download_datasets(config: Data) -> None:
    for source in config.sources:
        if source.on_hub:
            download(source.path)


def download(hub_id: Path) -> tuple[Path, list[str]]:
    """Download a Hub dataset if necessary, and return its cache folder and the files of the chosen subset and split.

    The folder may also hold other subsets and splits. If the dataset's tables embed their audio, only the chosen split
    is downloaded.
    """
    repository, *choices = str(hub_id).split(":")
    name = f"datasets/{repository}"
    subsets = _subsets(hub.newest(name, (_CARD,)) / _CARD, repository)
    patterns = _patterns(repository, subsets, choices) if subsets else ()
    if patterns:
        folder = hub.newest(name, patterns)
        paths = list(filter(tables.is_table, _matching(folder, patterns)))
        if paths and tables.embeds_audio(folder / paths[0]):
            return folder, paths

    folder = hub.newest(name, _READABLE)
    everything = _matching(folder, _READABLE)
    if not any(locator.audio_ending(path) or tables.is_table(path) for path in everything):
        raise UserError(
            f"{repository} on the Hub has no audio files and no Parquet or Arrow tables. Archives and loading scripts "
            "are not read: download and unpack the dataset, and give its folder."
        )
    if patterns:
        paths = _matching(folder, patterns)
    else:
        paths = [path for path in everything if all(_mentions(path, choice) for choice in choices)]
    if not paths:
        raise UserError(f"{hub_id} names none of the files of {repository}, which are {short_list(everything)}.")
    return folder, paths


def _subsets(card: Path, repository: str) -> dict[str, Mapping[str, Any]]:
    """Return the subsets that a Hub dataset's README lists in its YAML header, by name."""
    from huggingface_hub import metadata_load

    try:
        header = metadata_load(card) if card.is_file() else None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"cannot read the dataset card of {repository}: {first_line(error)}") from error
    listed = (header or {}).get("configs") or []
    return {str(subset.get("config_name")): subset for subset in listed if isinstance(subset, dict)}


def _patterns(repository: str, subsets: Mapping[str, Mapping[str, Any]], choices: Sequence[str]) -> tuple[str, ...]:
    """Return the glob patterns for the files of the subset and split that the user chose, or of the default ones."""
    if choices and choices[0] in subsets:
        name, *choices = choices
    else:
        defaults = [name for name, subset in subsets.items() if name == "default" or subset.get("default")]
        if not defaults and len(subsets) > 1:
            raise UserError(
                f"{repository} has the subsets {short_list(list(subsets), 20)}. "
                f"Name one, as in {repository}:{min(subsets)}."
            )
        name = (defaults or list(subsets))[0]

    splits = _splits(subsets[name])
    wanted = ":".join(choices) or ("train" if len(splits) > 1 else next(iter(splits)))
    if wanted not in splits:
        start = f"{repository}:{name}" if len(subsets) > 1 else repository
        raise UserError(
            f"{start} has no split '{wanted}'. Name one of {short_list(list(splits), 20)}, as in {start}:{min(splits)}."
        )
    folder = str(subsets[name].get("data_dir") or "")
    patterns = [str(Path(folder, pattern)) for pattern in splits[wanted]]
    return tuple(dict.fromkeys([*patterns, *(pattern.replace("**/", "") for pattern in patterns)]))


def _splits(subset: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the file patterns of each split of a subset. Patterns that name no split count as `train`."""
    splits: dict[str, list[str]] = {}
    for entry in _as_list(subset.get("data_files") or "*"):
        described = entry if isinstance(entry, dict) else {"path": entry}
        splits.setdefault(str(described.get("split", "train")), []).extend(map(str, _as_list(described.get("path"))))
    return splits


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matching(folder: Path, patterns: Sequence[str]) -> list[str]:
    return sorted(path for path in locator.walk(folder) if any(fnmatchcase(path, pattern) for pattern in patterns))


def _mentions(path: str, choice: str) -> bool:
    """Tell whether a folder or file name in `path` contains the name of a subset or split as a whole word."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(choice)}(?![a-z])", path, re.IGNORECASE))
