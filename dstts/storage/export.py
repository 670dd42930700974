"""The export format: a movable folder with fp32 weights, `config.json`, and a family's own files."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import xxhash
from torch import Tensor

from dstts import files
from dstts.errors import UserError
from dstts.storage.origin import CARD
from dstts.storage.tensor_files import read_tensors, write_tensors

FORMAT = "dstts-export"
FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
NATIVE = "dstts"  # as `--format` calls it
INSIDE = "./"  # A setting that begins so names a folder of the export.
SOURCE = "exported_from"  # In the config.json of every format, this key identifies the checkpoint.


def is_run(folder: Path) -> bool:
    """Or one of a run's checkpoints. People give both where an export is wanted."""
    return not (folder / CONFIG).is_file() and any(
        (folder / name).is_file() for name in ("metrics.jsonl", "checkpoint.json")
    )


def is_export(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and f'"{FORMAT}"' in files.read_text(folder / CONFIG)


def read_config(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        remedy = "Make one with `dstts export RUN --out DIR`." if is_run(folder) else f"It has no {CONFIG}."
        raise UserError(f"{folder} is not a dstts export. {remedy}")
    config = files.read_versioned(folder / CONFIG, FORMAT, FORMAT_VERSION)
    if missing := [key for key in ("family", "model") if key not in config]:
        raise UserError(f"{folder / CONFIG} is damaged: it lacks '{missing[0]}'.")
    return config


class Recordings(NamedTuple):
    """The training clips and transcripts that a model clones its voices from."""

    config: dict[str, Any]  # It replaces these keys of the model's config.
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Model:
    """What an export holds. A checkpoint and a published model are brought into this form too."""

    config: dict[str, Any]  # JSON, with the settings under "model"
    weights: Mapping[str, Tensor]
    files: Mapping[str, bytes] = field(default_factory=dict)
    source: Path = Path("the export")  # to name in messages
    published: bool = False  # True: it was read from its makers' files
    notes: Sequence[str] = ()  # what the user should know of how it was read
    speaks: bool = True  # False: a base that has yet to learn it, so a run does not score it
    recordings: Recordings | None = None  # private, so an export holds them only if the user asks

    @classmethod
    def open(cls, folder: Path) -> Self:
        """The weights are mapped, so this is quick."""
        return cls(read_config(folder), read_tensors(folder / WEIGHTS), source=folder)

    def file(self, name: str) -> bytes:
        """One of `files`, or of the folder that was opened."""
        with files.reading(path := self.source / name):
            return self.files[name] if name in self.files else path.read_bytes()

    def with_recordings(self) -> Self:
        """Return the model with its recordings among its config and files."""
        if self.recordings is None:
            return self
        config = self.config | self.recordings.config
        return replace(self, config=config, files={**self.files, **self.recordings.files}, recordings=None)

    def as_folder(self) -> "Folder":
        config = {"format": FORMAT, "format_version": FORMAT_VERSION} | self.config
        return Folder(config, {**self.files, WEIGHTS: lambda path: write_tensors(path, self.weights)})


@dataclass(frozen=True)
class Folder:
    """An export in any format, ready to be written."""

    config: dict[str, Any]  # with a `format` of ours, by which a later export knows that it may replace this one
    contents: Mapping[str, bytes | Callable[[Path], None]]

    def write(self, folder: Path, card: str | None = None) -> None:
        """An earlier export in this place is replaced once the new one is whole. Other files there stay."""
        contents = {**self.contents, CONFIG: files.to_json(self.config | {"files": sorted(self.contents)})}
        with files.writing(folder):
            earlier = self._earlier_files(folder) if folder.exists() else None
            if card and _may_replace(folder / CARD):
                contents[CARD] = _sealed(card.encode())
            with files.scratch(folder if earlier is not None else folder.parent) as draft:
                for name, content in contents.items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    if isinstance(content, bytes):
                        (draft / name).write_bytes(content)
                    else:
                        content(draft / name)
                    files.sync(draft / name)
                if earlier is None:
                    files.publish(draft, folder)
                    return
                # Before the old config goes, since it is the only record of these files.
                _remove_files(folder, earlier - contents.keys())
                for name in contents:
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).replace(folder / name)
            files.sync(folder)

    def earlier_config(self, folder: Path) -> dict[str, Any] | None:
        """Return the config of the export that writing would replace, or None if the folder is new or empty."""
        with files.writing(folder):
            if not folder.exists() or (folder.is_dir() and set(folder.iterdir()) == set(files.drafts_in(folder))):
                return None
        config = files.read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
        if config.get("format") != self.config["format"]:
            raise UserError(
                f"{folder} already exists, and is no dstts export of this format. Choose a new or empty folder."
            )
        return config

    def _earlier_files(self, folder: Path) -> set[str]:
        config = self.earlier_config(folder)
        if config is None:
            return set()
        earlier = set(config.get("files", self.contents))  # The first exports did not list theirs.
        if taken := [name for name in self.contents if name not in earlier and (folder / name).exists()]:
            raise UserError(f"dstts did not make {folder / taken[0]}, and the export would replace it. Move it away.")
        return earlier


def _remove_files(folder: Path, names: set[str]) -> None:
    """Remove these files, and the subfolders that they leave empty. A name that leads outside matches nothing."""
    for path in list(folder.rglob("*")) if names else ():
        relative = path.relative_to(folder)
        if path.is_file() and str(relative) in names:
            path.unlink()
            with suppress(OSError):  # The subfolder still holds something.
                for parent in relative.parents[:-1]:
                    (folder / parent).rmdir()


def _sealed(card: bytes) -> bytes:
    """Its last line tells whether someone has edited it since."""
    return card + f"\n<!-- written by dstts: {xxhash.xxh3_64_hexdigest(card)} -->\n".encode()


def _may_replace(card: Path) -> bool:
    content = card.read_bytes() if card.exists() else None
    if content is None or content == _sealed(content.rpartition(b"\n<!--")[0]):
        return True
    warnings.warn(f"{card} is yours, and stays as it is. Delete it, and export again, to get a new one.", stacklevel=1)
    return False
