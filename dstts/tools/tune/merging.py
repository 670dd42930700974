"""Merge a recording's new clips with its earlier clips and with the user's edits to them (a three-way merge).

A new clip that is the same utterance as an earlier one takes over that clip's file and row. Any other earlier clip is
removed, unless the user has edited it. In that case it stays, and the new clips that overlap it are left out.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dstts.tools.tune.lists import Lists
from dstts.tools.tune.matching import InputRecording
from dstts.tools.tune.state import Clip, ClipProblem, Record, State

OVERLAP = "overlap"  # OVERLAP and CUT_OUT are the kinds of `ClipProblem` for which a merge leaves a clip out.
CUT_OUT = "cut_out"
_TOLERANCE_SECONDS = 0.25


def merge(record: Record, new_clips: Sequence[Clip], unlocated: Sequence[Clip], lists: Lists) -> list[Clip]:
    """Merge a recording's new clips with those of earlier runs, and return the new clips that need their own CSV row.

    `unlocated` holds the clips from an earlier version of the recording that were not found in its new audio.
    """
    predecessors = _match_clips(new_clips, record.clips, unlocated)
    matched = {id(old) for old in predecessors.values()}
    edited = []
    for old in [clip for clip in record.clips if id(clip) not in matched]:
        if lists.is_edited(old):
            edited.append(old)
        else:
            lists.remove(old)

    record.clips = edited + [_take_over(predecessors[index], new_clips[index], lists) for index in sorted(predecessors)]
    unmatched = [clip for index, clip in enumerate(new_clips) if index not in predecessors]
    for clip in unmatched:
        if rivals := [old for old in edited if _overlap(old, clip) > min(_TOLERANCE_SECONDS, clip.seconds / 2)]:
            clip.left_out = ClipProblem(OVERLAP, f"it overlaps {rivals[0].file}, which you have edited or deleted.")
    return unmatched


def adopt_clips(recording: InputRecording, state: State, owners: dict[str, Record]) -> None:
    """Reassign clips of earlier runs to the new recording in whose audio they were found, and update their times.

    `owners` maps each clip's file to the record that holds the clip now.
    """
    for file, start in recording.located.items():
        owner = owners[file]
        clip = next(clip for clip in owner.clips if clip.file == file)
        owner.clips.remove(clip)
        clip.end = start + clip.seconds
        clip.start = start
        recording.record.clips.append(clip)
    if not recording.is_known:
        state.recordings.append(recording.record)


def retire(record: Record, successor: InputRecording, lists: Lists) -> None:
    """Mark a recording as replaced by an edited version, and stop training on the clips that the edit cut out.

    Their files stay, since they may be the only copy of that audio.
    """
    taken_over = {id(clip) for clip in successor.record.clips}
    record.clips = [clip for clip in record.clips if id(clip) not in taken_over]
    record.gaps = []
    record.recipe = None
    record.is_replaced = True
    # The hashes no longer match any file, so the old version counts as another edit if it comes back.
    record.sound = record.checksum = f"replaced {record.sound or record.checksum}"
    for clip in record.clips:
        if not (clip.left_out or lists.is_edited(clip)):
            lists.leave_out(clip, ClipProblem(CUT_OUT, f"it is no longer in {Path(successor.record.place).name}."))


def _match_clips(new_clips: Sequence[Clip], old: Sequence[Clip], unlocated: Sequence[Clip]) -> dict[int, Clip]:
    """Map the index of each new clip to the earlier clip with the same utterance, going by their texts and times."""
    pairs: dict[int, Clip] = {}
    used: set[int] = set()
    texts = Counter(clip.cells.text for clip in new_clips)

    def pair(candidates: Iterable[Clip], key: Callable[[Clip], object], fits: Callable[[Clip, Clip], bool]) -> None:
        index: dict[object, list[Clip]] = {}
        for candidate in candidates:
            index.setdefault(key(candidate), []).append(candidate)
        for number, clip in enumerate(new_clips):
            fitting = (each for each in index.get(key(clip), ()) if id(each) not in used and fits(each, clip))
            if number not in pairs and (best := min(fitting, key=lambda each: _shift(each, clip), default=None)):
                pairs[number] = best
                used.add(id(best))

    pair(old, _text, lambda before, now: _shift(before, now) <= _TOLERANCE_SECONDS)
    pair(old, _text, lambda before, now: _overlap(before, now) > max(before.seconds, now.seconds) / 2)
    pair(old, lambda clip: None, lambda before, now: _shift(before, now) <= _TOLERANCE_SECONDS)
    pair(old, _text, lambda before, now: texts[now.cells.text] == 1 and not now.by_whisper)  # A cue was moved.
    pair(unlocated, _text, lambda before, now: texts[now.cells.text] == 1)  # A line was recorded again.
    return pairs


def _take_over(old: Clip, clip: Clip, lists: Lists) -> Clip:
    """Give an earlier clip the audio and text of a new one. Its file name stays, and so does its validation split."""
    if old.left_out and old.left_out.kind == CUT_OUT:  # The edit has been undone.
        lists.bring_back(old)
        old.left_out = None
    if not lists.is_file_changed(old):
        lists.install(clip, old.file, replaces=old.checksum)
        old.checksum = clip.checksum
        old.flaws = clip.flaws
        old.is_denoised = clip.is_denoised
    old.start = clip.start
    old.end = clip.end
    cells = clip.cells._replace(speaker=clip.cells.speaker or old.cells.speaker)
    if clip.by_whisper and not (old.by_whisper and old.cells.text):  # Whisper never replaces a given transcript.
        cells = cells._replace(text=old.cells.text)
    else:
        old.by_whisper = clip.by_whisper
    lists.update_cells(old, cells)
    return old


def _text(clip: Clip) -> str:
    return clip.cells.text


def _shift(one: Clip, other: Clip) -> float:
    """Return the larger of the differences between two clips' start times and between their end times."""
    return max(abs(one.start - other.start), abs(one.end - other.end))


def _overlap(one: Clip, other: Clip) -> float:
    return min(one.end, other.end) - max(one.start, other.start)
