"""What a dataset reader gives: clips, and the rows that it could not use."""

from dataclasses import dataclass
from pathlib import Path

from dstts.data.audio import AudioFile

DEFAULT_SPEAKER = "default"


@dataclass(frozen=True, slots=True)
class Clip:
    name: str  # its path inside the dataset, which stays the same when the dataset moves
    audio: AudioFile
    text: str
    speaker: str
    language: str
    source: Path  # the list that it stands in
    line: int


@dataclass(frozen=True, slots=True)
class Rejected:
    source: Path
    line: int
    audio: str
    reason: str

    def __str__(self) -> str:
        return f"{self.source}, line {self.line} ({self.audio}): {self.reason}"


@dataclass(frozen=True)
class Listing:
    """Every row that was read is in one of the two."""

    source: Path
    clips: list[Clip]
    rejected: list[Rejected]
