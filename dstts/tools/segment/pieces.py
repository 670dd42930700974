"""One recording's way to clips: cutting it, writing the pieces, and having Whisper transcribe them."""

import io
import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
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
LONGEST_NAME = 40


@dataclass(frozen=True)
class Piece:
    """A clip, or with a problem, a part that is left out."""

    recording: Path
    span: Span
    name: str  # of its file, inside the dataset
    text: str = ""

    @property
    def seconds(self) -> float:
        return self.span.end - self.span.start

    def __str__(self) -> str:
        return f"{self.recording}, {_clock(self.span.start)} to {_clock(self.span.end)}: {self.span.problem}"


def speaker_name(name: str) -> str:
    if not name.strip() or "|" in name or not name.isprintable():
        raise UserError(f"{name!r} cannot name the speaker. Give --speaker a name on one line, without `|`.")
    return name.strip()


def free_name(wanted: str, taken: Container[str]) -> str:
    """What a recording's clips begin with. `taken` is in lower case, since not every file system tells cases apart."""
    stem = name = re.sub(r"\W+", "-", unicodedata.normalize("NFC", wanted))[:LONGEST_NAME].strip("-") or "clip"
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


def one_cell(text: str) -> str:
    return " ".join(text.replace("|", " ").split())


def cut(path: Path, name: str, detector: Detector, limits: Limits, folder: Path, console: Console) -> list[Piece]:
    """Writes the clips' files into the dataset's folder."""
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
    longest = sorted(clips_among(pieces), key=lambda clip: -clip.seconds)[:BATCH]
    return whisper.detect_language(list(_sounds(longest, folder)))


def transcribe(
    pieces: Sequence[Piece], whisper: Whisper, language: str, folder: Path, advance: Callable[[int], None]
) -> list[Piece]:
    """With their texts. A clip that gets none becomes a part that is left out."""
    clips = clips_among(pieces)
    done = {}
    for clip, heard in zip(clips, whisper.transcribe(_sounds(clips, folder), language), strict=True):
        text = one_cell(heard.text)
        if heard.ended and any(map(str.isalnum, text)):
            done[clip] = replace(clip, text=text)
        else:
            problem = "Whisper heard no words in it." if heard.ended else "Whisper's text for it did not end."
            done[clip] = replace(clip, span=clip.span._replace(problem=problem))
            (folder / clip.name).unlink()
        advance(1)
    return [done.get(piece, piece) for piece in pieces]


def _sounds(clips: Sequence[Piece], folder: Path) -> Iterator[Tensor]:
    return (AudioFile.open(folder / clip.name).read(SAMPLE_RATE) for clip in clips)


def clips_among(pieces: Sequence[Piece]) -> list[Piece]:
    return [piece for piece in pieces if not piece.span.problem]


def _clock(seconds: float, form: str = "{}:{:02}:{:02}.{:03}") -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return form.format(whole // 3600, whole // 60 % 60, whole % 60, milliseconds)


def stamp(seconds: float) -> str:
    """Format a clip's start for its file name."""
    return _clock(seconds, "{:02}h{:02}m{:02}s{:03}")


def stamped(stem: str) -> tuple[str, float] | None:
    """Split the name of a clip that `cut` wrote into its recording's name and its start."""
    found = re.fullmatch(r"(.+)_(\d+)h(\d\d)m(\d\d)s(\d{3})", stem)
    if not found:
        return None
    hours, minutes, seconds, milliseconds = map(int, found.groups()[1:])
    return found[1], 3600 * hours + 60 * minutes + seconds + milliseconds / 1000
