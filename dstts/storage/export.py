"""Define the export format: a self-contained folder with fp32 weights, `config.json` and a family's own files."""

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
NATIVE = "dstts"  # This is the format's name for `--format`.
INSIDE = "./"  # A setting with this prefix names a folder inside the export.
SOURCE = "exported_from"  # In the config.json of every format, this key identifies the checkpoint.


def is_run(folder: Path) -> bool:
    """Tell whether a folder is a run or a checkpoint, which users often give where an export is expected."""
    return not (folder / CONFIG).is_file() and any(
        (folder / name).is_file() for name in ("metrics.jsonl", "checkpoint.json")
    )


def is_export(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and f'"{FORMAT}"' in files.read_text(folder / CONFIG)


def read_config(folder: Path) -> dict[str, Any]:
    """Read an export's config.json, and raise a clear error if the folder is not a valid export."""
    if not (folder / CONFIG).is_file():
        remedy = "Make one with `dstts export RUN --out DIR`." if is_run(folder) else f"It has no {CONFIG}."
        raise UserError(f"{folder} is not a dstts export. {remedy}")
    config = files.read_versioned(folder / CONFIG, FORMAT, FORMAT_VERSION)
    if missing := [key for key in ("family", "model") if key not in config]:
        raise UserError(f"{folder / CONFIG} is damaged: it lacks '{missing[0]}'.")
    return config


class Recordings(NamedTuple):
    """Hold the reference clips and transcripts from which a model clones its voices."""

    config: dict[str, Any]  # It replaces these keys of the model's config.
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Model:
    """Hold a model's config, weights and other files, as read from an export, a checkpoint or a published model."""

    config: dict[str, Any]  # This is JSON data, with the family's settings under "model".
    weights: Mapping[str, Tensor]
    files: Mapping[str, bytes] = field(default_factory=dict)
    source: Path = Path("the export")  # Error messages name this path.
    published: bool = False  # This is set if the model was read from its authors' original files.
    notes: Sequence[str] = ()  # These warnings arose while the model was read.
    speaks: bool = True  # This is False for a base model that cannot generate speech yet, so a run does not score it.
    recordings: Recordings | None = None  # These are private, so an export includes them only if the user asks.

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open an export's folder. This is fast, because the weights are memory-mapped."""
        return cls(read_config(folder), read_tensors(folder / WEIGHTS), source=folder)

    def file(self, name: str) -> bytes:
        """Return the content of one of the model's files, from `files` or else from the model's source folder."""
        with files.reading(self.source / name):
            return self.files[name] if name in self.files else (self.source / name).read_bytes()

    def with_recordings(self) -> Self:
        """Return a copy of the model whose config and files include its reference recordings."""
        if self.recordings is None:
            return self
        config = self.config | self.recordings.config
        return replace(self, config=config, files={**self.files, **self.recordings.files}, recordings=None)

    def as_folder(self) -> "Folder":
        """Return the model as a `Folder` in dstts's own export format."""
        config = {"format": FORMAT, "format_version": FORMAT_VERSION} | self.config
        return Folder(config, {**self.files, WEIGHTS: lambda path: write_tensors(path, self.weights)})


@dataclass(frozen=True)
class Folder:
    """Hold the config and files of an export in any format, ready to be written to disk."""

    config: dict[str, Any]  # Its `format` key tells a later export that it may replace this one.
    contents: Mapping[str, bytes | Callable[[Path], None]]

    def write(self, folder: Path, card: str | None = None) -> None:
        """Write the export to a folder, replacing an earlier export there only once all new files are written.

        Other files in the folder are left alone.
        """
        contents = {**self.contents, CONFIG: files.to_json(self.config | {"files": sorted(self.contents)})}
        with files.writing(folder):
            earlier = self._earlier_files(folder) if folder.exists() else None
            if card and _may_replace(folder / CARD):
                contents[CARD] = _with_checksum(card.encode())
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
                # Do this before the old config is replaced, because it is the only record of these files.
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
        earlier = set(config.get("files", self.contents))  # Exports of the first release did not list their files.
        if taken := [name for name in self.contents if name not in earlier and (folder / name).exists()]:
            raise UserError(f"dstts did not make {folder / taken[0]}, and the export would replace it. Move it away.")
        return earlier


def _remove_files(folder: Path, names: set[str]) -> None:
    """Remove the named files from a folder, along with any subfolders that become empty.

    A name that points outside the folder is ignored.
    """
    for path in list(folder.rglob("*")) if names else ():
        relative = path.relative_to(folder)
        if path.is_file() and str(relative) in names:
            path.unlink()
            with suppress(OSError):  # The subfolder still holds something.
                for parent in relative.parents[:-1]:
                    (folder / parent).rmdir()


def _with_checksum(card: bytes) -> bytes:
    """Append a checksum line to a model card, which later shows whether the user has edited the card."""
    return card + f"\n<!-- written by dstts: {xxhash.xxh3_64_hexdigest(card)} -->\n".encode()


def _may_replace(card: Path) -> bool:
    """Tell whether a model card is missing or unedited, and warn if the user's own card has to stay."""
    content = card.read_bytes() if card.exists() else None
    if content is None or content == _with_checksum(content.rpartition(b"\n<!--")[0]):
        return True
    warnings.warn(f"{card} is yours, and stays as it is. Delete it, and export again, to get a new one.", stacklevel=1)
    return False
