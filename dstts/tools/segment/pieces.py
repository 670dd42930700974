"""Cut one recording into clips, write their files, and transcribe them with Whisper."""

import io
import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray
from torch import Tensor

from dstts.audio.files import AudioFile
from dstts.console import Console
from dstts.errors import UserError
from dstts.nn.whisper import BATCH, SAMPLE_RATE, Whisper
from dstts.tools.segment.cuts import Limits, Span, choose_cuts
from dstts.tools.segment.recording import Detector, Recording

CLIPS = "wavs"
_MAX_NAME_LENGTH = 40


@dataclass(frozen=True)
class Piece:
    """Hold one time range of a long recording: either a clip with its transcript, or a range that was rejected."""

    recording: Path
    span: Span
    name: str  # the path of the clip's file inside the dataset
    text: str = ""

    @property
    def seconds(self) -> float:
        return self.span.end - self.span.start

    def __str__(self) -> str:
        return f"{self.recording}, {_clock(self.span.start)} to {_clock(self.span.end)}: {self.span.problem}"


def speaker_name(name: str) -> str:
    """Return a speaker's name without surrounding spaces, or raise an error if metadata.csv cannot hold it."""
    if not name.strip() or "|" in name or not name.isprintable():
        raise UserError(f"{name!r} cannot name the speaker. Give --speaker a name on one line, without `|`.")
    return name.strip()


def unique_name(wanted: str, taken: Container[str]) -> str:
    """Turn a name into a safe prefix for clip file names, adding a number if that prefix is already in use.

    The names in `taken` must be in lower case, since some file systems ignore case.
    """
    stem = re.sub(r"\W+", "-", unicodedata.normalize("NFC", wanted))[:_MAX_NAME_LENGTH].strip("-") or "clip"
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if name.casefold() not in taken)


def one_cell(text: str) -> str:
    """Replace line breaks and `|` in a text with spaces, so that it fits into one cell of metadata.csv."""
    return " ".join(text.replace("|", " ").split())


def cut(path: Path, name: str, detector: Detector, limits: Limits, folder: Path, console: Console) -> list[Piece]:
    """Cut a recording at its pauses, write the clips' audio files, and return the clips and rejected time ranges."""
    recording = Recording.decode(path, folder / ".recording")
    with console.progress(f"finding the pauses of {path.name}, second", math.ceil(recording.seconds)) as bar:
        spans = choose_cuts(detector(recording, bar.advance), limits)
    pieces = [Piece(path, span, f"{CLIPS}/{name}_{stamp(span.start)}.wav") for span in spans]
    for piece in clips_among(pieces):
        write_clip(folder / piece.name, recording.piece(piece.span.start, piece.span.end), recording.rate)
    recording.scratch.unlink()
    return pieces


def write_clip(path: Path, samples: NDArray[np.int16], rate: int) -> None:
    encoded = io.BytesIO()  # libsndfile would not say that the disk is full.
    soundfile.write(encoded, samples, rate, format=path.suffix[1:].upper())
    path.write_bytes(encoded.getvalue())


def detect_language(pieces: Sequence[Piece], whisper: Whisper, folder: Path) -> str:
    """Detect a recording's language from its longest clips."""
    longest = sorted(clips_among(pieces), key=lambda clip: -clip.seconds)[:BATCH]
    return whisper.detect_language(list(_read_clips(longest, folder)))


def transcribe(
    pieces: Sequence[Piece], whisper: Whisper, language: str, folder: Path, advance: Callable[[int], None]
) -> list[Piece]:
    """Add Whisper's transcript to each clip of a recording, and reject and delete any clip that gets no usable text."""
    clips = clips_among(pieces)
    transcribed = {}
    for clip, result in zip(clips, whisper.transcribe(_read_clips(clips, folder), language), strict=True):
        text = one_cell(result.text)
        if result.ended and any(map(str.isalnum, text)):
            transcribed[clip] = replace(clip, text=text)
        else:
            problem = "Whisper heard no words in it." if result.ended else "Whisper's text for it did not end."
            transcribed[clip] = replace(clip, span=clip.span._replace(problem=problem))
            (folder / clip.name).unlink()
        advance(1)
    return [transcribed.get(piece, piece) for piece in pieces]


def _read_clips(clips: Sequence[Piece], folder: Path) -> Iterator[Tensor]:
    return (AudioFile.open(folder / clip.name).read(SAMPLE_RATE) for clip in clips)


def clips_among(pieces: Sequence[Piece]) -> list[Piece]:
    return [piece for piece in pieces if not piece.span.problem]


def _clock(seconds: float, form: str = "{}:{:02}:{:02}.{:03}") -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return form.format(whole // 3600, whole // 60 % 60, whole % 60, milliseconds)


def stamp(seconds: float) -> str:
    """Format a clip's start time for its file name, as in `00h01m02s500`."""
    return _clock(seconds, "{:02}h{:02}m{:02}s{:03}")


def parse_clip_name(stem: str) -> tuple[str, float] | None:
    """Parse a clip's file stem into its recording's name and its start in seconds, or return None for another name."""
    found = re.fullmatch(r"(.+)_(\d+)h(\d\d)m(\d\d)s(\d{3})", stem)
    if not found:
        return None
    hours, minutes, seconds, milliseconds = map(int, found.groups()[1:])
    return found[1], 3600 * hours + 60 * minutes + seconds + milliseconds / 1000
