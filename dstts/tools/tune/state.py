"""Define the state that `dstts tune` saves between runs: its recordings, their clips, and the CSV rows it wrote.

Wherever metadata.csv or left_out.csv differs from the rows in this state, the user has edited it.
"""

import os
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field

from dstts import files
from dstts.config.relocation import TUNED, TUNED_DATASET

FORMAT = "dstts-recordings"
FORMAT_VERSION = 2
LEFT_OUT_LIST = "left_out.csv"


class Cells(NamedTuple):
    """Hold the text, speaker and language of one clip, as they stand in its row of metadata.csv or left_out.csv."""

    text: str
    speaker: str
    language: str


class Cue(NamedTuple):
    """Hold a piece of a recording's transcript with its times. Without an end, it covers the whole recording."""

    text: str
    start: float = 0.0
    end: float | None = None


class Gap(NamedTuple):
    """Describe a part of a recording that gave no clip, with the reason and its duration."""

    reason: str
    seconds: float


class ClipProblem(NamedTuple):
    """Describe something that is wrong with a clip, such as music or noise, with a reason for the user."""

    kind: str
    reason: str


class ClipRecipe(BaseModel):
    """Hold the transcript and settings that a recording's clips were made with, to detect when they change."""

    cues: list[Cue]
    labels: list[tuple[str, str]] | None  # These are each cue's speaker and language. Version 1 had none.
    whisper: str
    language: str


class Clip(BaseModel):
    """Store one clip: its file, its times in the source recording, its row and its screening results."""

    file: str  # The path is relative to the dataset's folder.
    start: float
    end: float
    cells: Cells  # These are the values that `tune` last gave the row, without the user's edits.
    by_whisper: bool
    checksum: str  # This is the audio file's checksum when `tune` wrote it.
    left_out: ClipProblem | None = None  # This says why the row was put into left_out.csv.
    brought_back: bool = False
    flaws: list[ClipProblem] = []  # These were measured before any denoising.
    is_denoised: bool = False

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Record(BaseModel):
    """Store what `tune` knows about one source recording, with the clips that were made from it."""

    place: str  # This is the recording's last known path, relative to the output folder.
    checksum: str  # The checksum of the file's bytes avoids decoding a file that has not changed.
    sound: str  # This hashes the decoded samples. It is empty until a recording from version 1 is seen again.
    seconds: float
    recipe: ClipRecipe | None = None  # None means that the recording still has to be cut.
    clips: list[Clip] = []
    gaps: list[Gap] = []
    is_replaced: bool = False  # An edited version has replaced the recording, and only its clips are left.


class Change(NamedTuple):
    """Describe one change to a row of metadata.csv or left_out.csv.

    The row is added if `before` is None, and removed if `after` is None. Otherwise its unedited cells are updated.
    """

    list_name: str
    file: str
    before: Cells | None
    after: Cells | None


class PendingFile(NamedTuple):
    """Describe a clip's audio file that has yet to be moved from the work folder into the dataset."""

    source: str  # The path is relative to the work folder.
    replaces: str  # This is the checksum of the file to overwrite, or empty for a new clip.


class Journal(BaseModel):
    """List the file moves, row changes and deletions that have yet to be applied to the dataset."""

    arrivals: dict[str, PendingFile] = {}  # The keys are the clips' paths in the dataset.
    changes: list[Change] = []
    removals: list[str] = []
    speakers: dict[str, str] = {}  # Each file's speaker is noted, since the user may rename them after a kill.


class State(BaseModel):
    """Store all that `dstts tune` remembers about a dataset from one run to the next."""

    out: Path = Field(exclude=True)  # The output folder is not stored, since the user may move it.
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    speaker: str = ""  # This speaker is used for the recordings that name none.
    asked_speakers: list[str] = []  # Every --speaker so far is kept, so that a command can be repeated.
    language: str = ""
    whisper: str = ""
    keep_noise: bool = False
    held_out: float | None = None  # This is the validation fraction that `tune` last wrote to the config.
    recordings: list[Record] = []
    journal: Journal | None = None

    @property
    def clips(self) -> list[Clip]:
        return [clip for record in self.recordings for clip in record.clips]

    @property
    def folder(self) -> Path:
        """Return the dataset's folder, which holds the clips' audio files and the CSV files of their transcripts."""
        return self.out / TUNED_DATASET

    @property
    def work(self) -> Path:
        """Return the work folder, which holds the clips and the drafts of CSV files that are not in the dataset yet."""
        return self.out / ".incoming"

    def path_of(self, record: Record) -> str:
        """Return the last known path of a source recording."""
        return os.path.normpath(self.out / record.place)

    def save(self) -> None:
        files.write_bytes(self.out / TUNED, files.to_json(self.model_dump(mode="json")))
