"""Opening a ledger, also one of version 1, which had an entry for each file's bytes and each stretch of a file."""

import os
import re
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dstts import files
from dstts.audio.files import AudioFile
from dstts.config.relocation import TUNED, TUNED_DATASET
from dstts.errors import UserError
from dstts.tools.segment.dataset import LIST
from dstts.tools.segment.pieces import one_cell, stamped
from dstts.tools.tune.journal import begin
from dstts.tools.tune.ledger import (
    FORMAT,
    FORMAT_VERSION,
    Cells,
    Change,
    Clip,
    Cue,
    Gap,
    Journal,
    Ledger,
    Recipe,
    Recording,
)
from dstts.tools.tune.validation import held_out_fraction

_STRETCH = re.compile(r", ([\d.]+) to ([\d.]+) s$")


class _Entry(BaseModel):
    place: str
    transcript: str
    name: str
    speaker: str
    language: str
    texts: dict[str, str]  # by clip
    left_out: list[Gap]
    seconds: float
    by_whisper: float


class _Version1(BaseModel):
    speaker: str
    language: str
    entries: dict[str, _Entry]
    unlisted: list[str]  # the entries whose rows a killed command did not write


def open_ledger(out: Path) -> Ledger:
    """Read the folder's ledger. If there is none, or the dataset has been deleted, begin a new one."""
    path = out / TUNED
    if not (path.exists() and (out / TUNED_DATASET).exists()):
        ledger = Ledger()
        ledger.save(out)
        return ledger
    stored = files.read_versioned(path, FORMAT, FORMAT_VERSION)
    try:
        if stored["format_version"] == 1:
            return _migrate(_Version1.model_validate(stored), out)
        return Ledger.model_validate(stored)
    except ValidationError as error:
        raise UserError(f"{path} is damaged. Choose another --out.") from error


def _migrate(old: _Version1, out: Path) -> Ledger:
    recordings: dict[str, Recording] = {}
    journal = Journal()
    for key, entry in old.entries.items():
        cue = Cue(entry.transcript)
        if stretch := _STRETCH.search(key):
            cue = Cue(entry.transcript, float(stretch[1]), float(stretch[2]))
        checksum = _STRETCH.sub("", key)
        place = os.path.relpath(_STRETCH.sub("", entry.place), out)
        recording = recordings.setdefault(checksum, Recording(place=place, checksum=checksum, sound="", seconds=0))
        recording.recipe = recording.recipe or Recipe(cues=[], labels=None, whisper="", language=entry.language)
        if cue.text:
            recording.recipe.cues.append(cue)
        clips = [_clip(file, entry, cue.start, out / TUNED_DATASET) for file in entry.texts]
        recording.clips += clips
        recording.gaps += [Gap(gap.reason.removeprefix(entry.place), gap.seconds) for gap in entry.left_out]
        recording.seconds = max(recording.seconds, cue.start + entry.seconds)
        if key in old.unlisted:
            journal.changes += [Change(LIST, clip.file, None, clip.cells) for clip in clips]
    ledger = Ledger(speaker=old.speaker, language=old.language, recordings=list(recordings.values()))
    ledger.asked_speakers = list(dict.fromkeys(clip.cells.speaker for clip in ledger.clips))  # Any may have been.
    if ledger.clips:
        ledger.held_out = held_out_fraction([clip.file for clip in ledger.clips])
    begin(ledger, journal, out)  # Finishing it also turns the list into CSV.
    return ledger


def _clip(file: str, entry: _Entry, start: float, dataset: Path) -> Clip:
    path = dataset / file
    seconds = entry.seconds
    if path.stem != entry.name and (stamp := stamped(path.stem)):  # It was cut from a long recording.
        start = stamp[1]
        seconds = AudioFile.open(path).seconds if path.exists() else 0
    text = entry.texts[file]
    return Clip(
        file=file,
        start=start,
        end=start + seconds,
        cells=Cells(text, entry.speaker, entry.language),
        by_whisper=entry.by_whisper > 0 and text not in one_cell(entry.transcript),
        checksum=files.checksum(path) if path.exists() else "",
    )
