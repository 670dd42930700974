"""A row of a dataset, as a clip or as the reason why it is none."""

from dataclasses import dataclass
from pathlib import Path

from dstts.audio.files import AudioFile

DEFAULT_SPEAKER = "default"


@dataclass(slots=True, unsafe_hash=True)  # A frozen one takes twice as long to make, and millions are made.
class Clip:
    name: str  # its path inside the dataset, which stays the same when the dataset moves
    audio: AudioFile
    text: str
    speaker: str
    language: str
    source: Path  # its dataset: the list, or the folder if there is not just one list
    line: int


@dataclass(frozen=True, slots=True)
class Rejected:
    source: Path  # the very file that it stands in
    line: int
    audio: str
    reason: str
    seconds: float = 0.0  # as far as they are known

    def __str__(self) -> str:
        return f"{position(self.source, self.line, self.audio)}: {self.reason}"


def position(source: Path, line: int, audio: str) -> str:
    unit = "row" if source.suffix.lower() == ".parquet" or source.is_dir() else "line"
    # A file's name may hold bytes that are no text.
    return f"{source}, {unit} {line} ({audio})".encode(errors="replace").decode()
