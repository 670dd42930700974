"""Open the saved state of `dstts tune`, and migrate it from version 1 of its format if necessary."""

import os
import re
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dstts import files
from dstts.audio.files import AudioFile
from dstts.config.relocation import TUNED, TUNED_DATASET
from dstts.errors import UserError
from dstts.tools.segment.dataset import LIST
from dstts.tools.segment.pieces import one_cell, parse_clip_name
from dstts.tools.tune import journal, run_config
from dstts.tools.tune.state import (
    FORMAT,
    FORMAT_VERSION,
    Cells,
    Change,
    Clip,
    ClipRecipe,
    Cue,
    Gap,
    Journal,
    Record,
    State,
)

_TIME_RANGE = re.compile(r", ([\d.]+) to ([\d.]+) s$")


class _Entry(BaseModel):
    """Hold one entry of the version 1 state, which describes a whole recording or a timed excerpt of one."""

    place: str
    transcript: str
    name: str
    speaker: str
    language: str
    texts: dict[str, str]  # The keys are the clips' files.
    left_out: list[Gap]
    seconds: float
    by_whisper: float


class _Version1(BaseModel):
    speaker: str
    language: str
    entries: dict[str, _Entry]
    unlisted: list[str]  # A killed command did not write the rows of these entries.


def open_state(out: Path) -> State:
    """Read the folder's saved state. Start a new one if there is none, or if the dataset has been deleted."""
    path = out / TUNED
    if not (path.exists() and (out / TUNED_DATASET).exists()):
        state = State(out=out)
        state.save()
        return state
    stored = files.read_versioned(path, FORMAT, FORMAT_VERSION)
    try:
        if stored["format_version"] == 1:
            return _migrate(_Version1.model_validate(stored), out)
        return State.model_validate(stored | {"out": out})
    except ValidationError as error:
        raise UserError(f"{path} is damaged. Choose another --out.") from error


def _migrate(old: _Version1, out: Path) -> State:
    recordings: dict[str, Record] = {}
    unlisted = []
    for key, entry in old.entries.items():
        cue = Cue(entry.transcript)
        if times := _TIME_RANGE.search(key):
            cue = Cue(entry.transcript, float(times[1]), float(times[2]))
        checksum = _TIME_RANGE.sub("", key)
        place = os.path.relpath(_TIME_RANGE.sub("", entry.place), out)
        record = recordings.setdefault(checksum, Record(place=place, checksum=checksum, sound="", seconds=0))
        record.recipe = record.recipe or ClipRecipe(cues=[], labels=None, whisper="", language=entry.language)
        if cue.text:
            record.recipe.cues.append(cue)
        clips = [_clip(file, entry, cue.start, out / TUNED_DATASET) for file in entry.texts]
        record.clips += clips
        record.gaps += [Gap(gap.reason.removeprefix(entry.place), gap.seconds) for gap in entry.left_out]
        record.seconds = max(record.seconds, cue.start + entry.seconds)
        if key in old.unlisted:
            unlisted += [Change(LIST, clip.file, None, clip.cells) for clip in clips]
    state = State(out=out, speaker=old.speaker, language=old.language, recordings=list(recordings.values()))
    # Version 1 did not record --speaker, so any of the names may have come from it.
    state.asked_speakers = list(dict.fromkeys(clip.cells.speaker for clip in state.clips))
    if state.clips:
        state.held_out = run_config.held_out_fraction([clip.file for clip in state.clips])
    journal.begin(state, Journal(changes=unlisted))  # Applying the journal also converts the list to CSV.
    return state


def _clip(file: str, entry: _Entry, start: float, dataset: Path) -> Clip:
    path = dataset / file
    seconds = entry.seconds
    if path.stem != entry.name and (stamp := parse_clip_name(path.stem)):  # It was cut from a long recording.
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
