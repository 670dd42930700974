"""Report how many minutes of the recordings are in clips, in pauses or left out, and why."""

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
from dstts.tools.tune.lists import Lists
from dstts.tools.tune.state import Clip, Gap, Record

FLAWS = "noisy.txt"
TRANSCRIBED_BY_USER = "in clips, with your transcripts"
TRANSCRIBED_BY_WHISPER = "in clips, with Whisper's"
PAUSES = "pauses between clips"
LEFT_OUT_BY_USER = "left out by you"
OTHER = "left out"
_CATEGORY_BY_PROBLEM = {
    "other_speaker": "left out, other speakers",
    "music": "left out, music or no speech",
    "no_speech": "left out, music or no speech",
}
_ORDER = (
    TRANSCRIBED_BY_USER,
    TRANSCRIBED_BY_WHISPER,
    PAUSES,
    LEFT_OUT_BY_USER,
    *dict.fromkeys(_CATEGORY_BY_PROBLEM.values()),
    OTHER,
)
_ALWAYS_SHOWN = (TRANSCRIBED_BY_USER, TRANSCRIBED_BY_WHISPER, PAUSES, OTHER)


def _count_seconds(lists: Lists, unusable: Sequence[Gap]) -> dict[str, float]:
    """Return the seconds of audio in each category of the summary table. Every second is counted exactly once."""
    seconds = dict.fromkeys(_ORDER, 0.0)
    for record in lists.state.recordings:
        _count_recording(record, lists, seconds)
    seconds[OTHER] += sum(gap.seconds for gap in unusable)
    for file in lists.main.rows.keys() - {clip.file for clip in lists.state.clips}:  # The user has added these rows.
        with suppress(UserError):  # Training reports a row whose audio cannot be read.
            seconds[TRANSCRIBED_BY_USER] += AudioFile.open(lists.state.folder / file).seconds
    return seconds


def _count_recording(record: Record, lists: Lists, seconds: dict[str, float]) -> None:
    """Add one recording's clips, gaps and pauses to the totals in `seconds`."""
    edges = np.unique([0, record.seconds, *(time for clip in record.clips for time in (clip.start, clip.end))])
    uncounted = np.diff(edges.clip(0, record.seconds))
    for clip in sorted(record.clips, key=lambda clip: _ORDER.index(_category(clip, lists))):  # Clips may overlap.
        first, last = edges.searchsorted([clip.start, clip.end])
        seconds[_category(clip, lists)] += float(uncounted[first:last].sum())
        uncounted[first:last] = 0
    if not record.is_replaced:
        rest = float(uncounted.sum())
        lost = min(rest, sum(gap.seconds for gap in record.gaps))
        seconds[OTHER] += lost
        seconds[PAUSES] += rest - lost


def _category(clip: Clip, lists: Lists) -> str:
    if entry := lists.main.rows.get(clip.file):
        return (
            TRANSCRIBED_BY_WHISPER if clip.by_whisper and entry.cells.text == clip.cells.text else TRANSCRIBED_BY_USER
        )
    if clip.left_out and not clip.brought_back:
        return _CATEGORY_BY_PROBLEM.get(clip.left_out.kind, OTHER)
    return LEFT_OUT_BY_USER


def report(lists: Lists, unusable: Sequence[Gap], console: Console) -> dict[str, float]:
    """Print the table of minutes, write why clips are left out or noisy, and return the seconds by category."""
    state = lists.state
    seconds = _count_seconds(lists, unusable)
    shown = {category: value for category, value in seconds.items() if value or category in _ALWAYS_SHOWN}
    rows = [[category, f"{value / 60:.1f}"] for category, value in (shown | {"all": sum(seconds.values())}).items()]
    count = sum(not record.is_replaced for record in state.recordings)
    console.say(format_table([[f"{count} recording(s) gave {len(lists.main.rows)} clip(s)", "minutes"], *rows]))

    parts = [gap.reason for gap in unusable]
    parts += [state.path_of(record) + gap.reason for record in state.recordings for gap in record.gaps]
    left_out = [clip for clip in state.clips if clip.file in lists.left_out.rows and clip.file not in lists.main.rows]
    screened = [f"{clip.file}: {clip.left_out.reason}" for clip in left_out if clip.left_out and not clip.brought_back]
    _write_or_remove(state.folder / LEFT_OUT, screened + parts)
    if parts:
        console.warn(f"{len(parts)} part(s) are left out, all listed in {state.folder / LEFT_OUT}. {parts[0]}")
    if screened:
        console.warn(
            f"{len(screened)} clip(s) are not trained on, for the reasons in {state.folder / LEFT_OUT}. {screened[0]} "
            f"To bring one back, move its row from {lists.left_out.path.name} to {lists.main.path.name}, or give "
            "--keep-all."
        )

    _report_flaws([clip for clip in state.clips if clip.file in lists.main.rows], state.folder / FLAWS, console)
    return seconds


def _report_flaws(clips: Sequence[Clip], path: Path, console: Console) -> None:
    """List the clips that have noise or another flaw in the file at `path`, and print a summary."""
    denoised = []
    untreated = []
    for clip in clips:
        for flaw in clip.flaws:
            if clip.is_denoised and flaw.kind in ("noise", "reverb"):
                denoised.append(f"{clip.file}: {flaw.reason} This copy is denoised.")
            else:
                untreated.append(f"{clip.file}: {flaw.reason}")
    _write_or_remove(path, untreated + denoised)
    if count := sum(clip.is_denoised for clip in clips):
        example = f" {denoised[0]}" if denoised else ""
        console.say(f"{count} clip(s) are denoised, for the reasons in {path}. The recordings are unchanged.{example}")
    if untreated:
        console.warn(f"some clips are trained on despite a flaw, listed in {path}. {untreated[0]}")


def _write_or_remove(path: Path, lines: Sequence[str]) -> None:
    if lines:
        files.write_bytes(path, os.fsencode("".join(f"{line}\n" for line in lines)))
    else:
        files.remove(path)
