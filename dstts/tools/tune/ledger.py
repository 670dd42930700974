"""The record of what `dstts tune` has offered to the user's lists. Any difference from it is the user's edit."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from dstts import files
from dstts.config.relocation import TUNED

FORMAT = "dstts-recordings"
FORMAT_VERSION = 2
LEFT_OUT_LIST = "left_out.csv"
INCOMING = ".incoming"  # beside the ledger: clips and lists that are not in the dataset yet


class Cells(NamedTuple):
    """A row of a list, apart from its audio file."""

    text: str
    speaker: str
    language: str


class Cue(NamedTuple):
    """A transcript that came with a recording. Without an end, it is that of the whole recording."""

    text: str
    start: float = 0.0
    end: float | None = None


class Gap(NamedTuple):
    """A part of a recording that gave no clip."""

    reason: str
    seconds: float


class Finding(NamedTuple):
    kind: str
    reason: str


class Recipe(BaseModel):
    """All that decides a recording's clips, apart from its sound."""

    cues: list[Cue]
    labels: list[tuple[str, str]] | None  # each cue's speaker and language. Version 1 did not record them.
    whisper: str
    language: str


class Clip(BaseModel):
    file: str  # relative to the dataset
    start: float
    end: float
    cells: Cells  # as last offered
    by_whisper: bool
    checksum: str  # of the file as it was written
    left_out: Finding | None = None  # why its row was put into the second list
    brought_back: bool = False
    flaws: list[Finding] = []  # noise and reverberation, as they were in the recording
    is_denoised: bool = False

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Recording(BaseModel):
    place: str  # where it was last seen, relative to the ledger
    checksum: str  # of its bytes, which saves decoding a file that has not changed
    sound: str  # the hash of its samples. Empty until a recording from version 1 is seen again.
    seconds: float
    recipe: Recipe | None = None  # None: it has to be cut
    clips: list[Clip] = []
    gaps: list[Gap] = []
    is_replaced: bool = False  # by an edited version. Only its clips are left.


class Change(NamedTuple):
    """Adds a row if `before` is None, removes it if `after` is None, and otherwise updates its unedited cells."""

    sheet: str
    file: str
    before: Cells | None
    after: Cells | None


class Arrival(NamedTuple):
    waiting: str  # its file under INCOMING
    replaces: str  # the checksum of the file that it replaces. It is empty for a new clip.


class Journal(BaseModel):
    """What remains to be done to the dataset so that it matches the ledger."""

    arrivals: dict[str, Arrival] = {}  # by the clip's file
    changes: list[Change] = []
    removals: list[str] = []
    speakers: dict[str, str] = {}  # of the list's rows at that time, since the user may rename them after a kill


class Ledger(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    speaker: str = ""  # of the recordings that name none
    asked_speakers: list[str] = []  # each --speaker so far, so that the same command can be run again
    language: str = ""
    whisper: str = ""
    keep_noise: bool = False
    held_out: float | None = None  # the fraction that tune last wrote into the config
    recordings: list[Recording] = []
    journal: Journal | None = None

    @property
    def clips(self) -> list[Clip]:
        return [clip for recording in self.recordings for clip in recording.clips]

    def save(self, out: Path) -> None:
        files.write_bytes(out / TUNED, files.to_json(self.model_dump(mode="json")))
