"""Export the functions that find, read and write a model's files, with errors that name the cause."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from dstts.api import foreign, registry
from dstts.api.bases import blaming, local, located, resumes_without_base
from dstts.config.scripts import Script
from dstts.data.clips import Clip, Clips
from dstts.data.renames import new_speaker_name
from dstts.data.survey import METADATA_ASSET
from dstts.errors import UserError
from dstts.files import read_json, read_text, reading, to_json
from dstts.storage.checkpoint import newest_checkpoint
from dstts.storage.export import is_export
from dstts.storage.packages import PackageRelease
from dstts.storage.pickles import read_pickle, write_pickle
from dstts.storage.tensor_files import read_tensors, write_tensors

__all__ = [
    "METADATA_ASSET",
    "PackageRelease",
    "Script",
    "blaming",
    "is_export",
    "local",
    "located",
    "read_json",
    "read_pickle",
    "read_tensors",
    "read_text",
    "reading",
    "renamed_speakers",
    "resumes_without_base",
    "to_json",
    "unsupported_model_error",
    "write_pickle",
    "write_tensors",
]


def unsupported_model_error(path: Path) -> UserError:
    """Return the error for a file or folder that holds no supported model.

    If it holds a well-known model of another project, the message names that model.
    """
    return registry.unsupported_model(path, path, foreign.well_known_model(path))


def renamed_speakers(speakers: Iterable[str], clips: Sequence[Clip], run_dir: Path) -> dict[str, str]:
    """Map each speaker who was renamed in the dataset since the run's newest checkpoint to the new name.

    `speakers` are the names as of that checkpoint, and `clips` are the ones that `Family.prepare` was given.
    """
    checkpoint = newest_checkpoint(run_dir)
    if checkpoint is None:
        return {}
    clips = cast(Clips, clips)
    current, _ = clips.groups("speaker")
    names = {old: new_speaker_name(old, clips, checkpoint.marks()) for old in speakers if old not in current}
    return {old: new for old, new in names.items() if new is not None}
