"""Accounting for every second of the recordings, as the user's lists stand."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from dstts import files
from dstts.audio.files import AudioFile
from dstts.console import Console, format_table
from dstts.errors import UserError
from dstts.tools.segment.dataset import LEFT_OUT
from dstts.tools.tune.ledger import Clip, Gap, Ledger, Recording
from dstts.tools.tune.lists import Lists

FLAWS = "noisy.txt"
OWN_WORDS = "in clips, with your transcripts"
WHISPERS_WORDS = "in clips, with Whisper's"
PAUSES = "pauses between clips"
BY_USER = "left out by you"
OTHER = "left out"
_TITLES = {
    "other_speaker": "left out, other speakers",
    "music": "left out, music or no speech",
    "no_speech": "left out, music or no speech",
}
_ORDER = (OWN_WORDS, WHISPERS_WORDS, PAUSES, BY_USER, *dict.fromkeys(_TITLES.values()), OTHER)
_ALWAYS_SHOWN = (OWN_WORDS, WHISPERS_WORDS, PAUSES, OTHER)


def count_seconds(ledger: Ledger, lists: Lists, unusable: Sequence[Gap]) -> dict[str, float]:
    """Return the seconds of each row of the table. Each second of a recording is in exactly one of them."""
    seconds = dict.fromkeys(_ORDER, 0.0)
    for record in ledger.recordings:
        _count_recording(record, lists, seconds)
    seconds[OTHER] += sum(gap.seconds for gap in unusable)
    for file in lists.main.rows.keys() - {clip.file for clip in ledger.clips}:  # the rows that the user has added
        with suppress(UserError):  # Training reports a row whose audio cannot be read.
            seconds[OWN_WORDS] += AudioFile.open(lists.folder / file).seconds
    return seconds


def _count_recording(record: Recording, lists: Lists, seconds: dict[str, float]) -> None:
    edges = np.unique([0, record.seconds, *(time for clip in record.clips for time in (clip.start, clip.end))])
    uncounted = np.diff(edges.clip(0, record.seconds))
    for clip in sorted(record.clips, key=lambda clip: _ORDER.index(_title(clip, lists))):  # Clips may overlap.
        first, last = edges.searchsorted([clip.start, clip.end])
        seconds[_title(clip, lists)] += float(uncounted[first:last].sum())
        uncounted[first:last] = 0
    if not record.is_replaced:
        rest = float(uncounted.sum())
        lost = min(rest, sum(gap.seconds for gap in record.gaps))
        seconds[OTHER] += lost
        seconds[PAUSES] += rest - lost


def _title(clip: Clip, lists: Lists) -> str:
    if entry := lists.main.rows.get(clip.file):
        return WHISPERS_WORDS if clip.by_whisper and entry.cells.text == clip.cells.text else OWN_WORDS
    if clip.left_out and not clip.brought_back:
        return _TITLES.get(clip.left_out.kind, OTHER)
    return BY_USER


def report(ledger: Ledger, lists: Lists, unusable: Sequence[Gap], console: Console) -> dict[str, float]:
    """Print the table of minutes, write the reasons to their files, and return the table's seconds."""
    seconds = count_seconds(ledger, lists, unusable)
    shown = {title: value for title, value in seconds.items() if value or title in _ALWAYS_SHOWN}
    rows = [[title, f"{value / 60:.1f}"] for title, value in (shown | {"all": sum(seconds.values())}).items()]
    count = sum(not record.is_replaced for record in ledger.recordings)
    console.say(format_table([[f"{count} recording(s) gave {len(lists.main.rows)} clip(s)", "minutes"], *rows]))

    out = lists.folder.parent
    parts = [gap.reason for gap in unusable]
    parts += [place_of(record, out) + gap.reason for record in ledger.recordings for gap in record.gaps]
    waiting = [clip for clip in ledger.clips if clip.file in lists.left_out.rows and clip.file not in lists.main.rows]
    screened = [f"{clip.file}: {clip.left_out.reason}" for clip in waiting if clip.left_out and not clip.brought_back]
    _write(lists.folder / LEFT_OUT, screened + parts)
    if parts:
        console.warn(f"{len(parts)} part(s) are left out, all listed in {lists.folder / LEFT_OUT}. {parts[0]}")
    if screened:
        console.warn(
            f"{len(screened)} clip(s) are not trained on, for the reasons in {lists.folder / LEFT_OUT}. {screened[0]} "
            f"To bring one back, move its row from {lists.left_out.path.name} to {lists.main.path.name}, or give "
            "--keep-all."
        )

    _report_flaws([clip for clip in ledger.clips if clip.file in lists.main.rows], lists.folder / FLAWS, console)
    return seconds


def _report_flaws(clips: Sequence[Clip], path: Path, console: Console) -> None:
    denoised = []
    untreated = []
    for clip in clips:
        for flaw in clip.flaws:
            if clip.is_denoised and flaw.kind in ("noise", "reverb"):
                denoised.append(f"{clip.file}: {flaw.reason} This copy is denoised.")
            else:
                untreated.append(f"{clip.file}: {flaw.reason}")
    _write(path, untreated + denoised)
    if count := sum(clip.is_denoised for clip in clips):
        example = f" {denoised[0]}" if denoised else ""
        console.say(f"{count} clip(s) are denoised, for the reasons in {path}. The recordings are unchanged.{example}")
    if untreated:
        console.warn(f"some clips are trained on despite a flaw, listed in {path}. {untreated[0]}")


def place_of(record: Recording, out: Path) -> str:
    return os.path.normpath(out / record.place)


def _write(path: Path, lines: Sequence[str]) -> None:
    if lines:
        files.write_bytes(path, os.fsencode("".join(f"{line}\n" for line in lines)))
    else:
        files.remove(path)
