"""A three-way merge of a recording's new clips with its earlier ones and the user's edits to those.

A new clip that is the same utterance as an earlier one takes over its file and its row. Otherwise an edited clip stays,
and new clips make way for it. An unedited one is replaced.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dstts.tools.tune.ledger import Clip, Finding, Ledger, Recording
from dstts.tools.tune.lists import Lists
from dstts.tools.tune.sources import Given

OVERLAP = "overlap"  # the kinds of `Finding` for clips that the merge leaves out
CUT_OUT = "cut_out"
_SAME_TIME = 0.25  # seconds


def merge(given: Given, fresh: Sequence[Clip], earlier: Sequence[Clip], lists: Lists) -> list[Clip]:
    """Update the recording's record, and return those of `fresh` that need rows of their own.

    `earlier` has the clips of replaced recordings that are nowhere in this one's sound.
    """
    record = given.record
    successors = _pair_up(fresh, record.clips, earlier)
    matched = {id(old) for old in successors.values()}
    kept = []
    for old in record.clips:
        if id(old) in matched:
            continue
        if lists.is_edited(old):
            kept.append(old)
        else:
            lists.remove(old)

    new = []
    record.clips = list(kept)
    for number, clip in enumerate(fresh):
        if number in successors:
            record.clips.append(_take_over(successors[number], clip, lists))
            continue
        if rival := next((old for old in kept if _overlap(old, clip) > min(_SAME_TIME, clip.seconds / 2)), None):
            clip.left_out = Finding(OVERLAP, f"it overlaps {rival.file}, which you have edited or deleted.")
        new.append(clip)
    return new


def adopt(given: Given, ledger: Ledger, owners: dict[str, Recording]) -> None:
    """Move the clips that were found in a new recording to its record. `owners` has each clip's record."""
    for file, start in given.located.items():
        owner = owners[file]
        clip = next(clip for clip in owner.clips if clip.file == file)
        owner.clips.remove(clip)
        clip.end = start + clip.seconds
        clip.start = start
        given.record.clips.append(clip)
    if not given.is_known:
        ledger.recordings.append(given.record)


def retire(record: Recording, successor: Given, lists: Lists) -> None:
    """Keep what an edit has cut out of a recording, since the clips may be its only copy, but stop training on it."""
    taken_over = {id(clip) for clip in successor.record.clips}
    record.clips = [clip for clip in record.clips if id(clip) not in taken_over]
    record.gaps = []
    record.recipe = None
    record.is_replaced = True
    record.sound = record.checksum = f"replaced {record.sound or record.checksum}"  # If it returns, it is an edit.
    for clip in record.clips:
        if not (clip.left_out or lists.is_edited(clip)):
            lists.leave_out(clip, Finding(CUT_OUT, f"it is no longer in {Path(successor.record.place).name}."))


def _pair_up(fresh: Sequence[Clip], old: Sequence[Clip], unlocated: Sequence[Clip]) -> dict[int, Clip]:
    """Return the earlier clip that each new one continues, by the new one's index."""
    pairs: dict[int, Clip] = {}
    used: set[int] = set()
    texts = Counter(clip.cells.text for clip in fresh)

    def pair(candidates: Iterable[Clip], key: Callable[[Clip], object], fits: Callable[[Clip, Clip], bool]) -> None:
        index: dict[object, list[Clip]] = {}
        for candidate in candidates:
            index.setdefault(key(candidate), []).append(candidate)
        for number, clip in enumerate(fresh):
            fitting = (each for each in index.get(key(clip), ()) if id(each) not in used and fits(each, clip))
            if number not in pairs and (best := min(fitting, key=lambda each: _shift(each, clip), default=None)):
                pairs[number] = best
                used.add(id(best))

    pair(old, _text, lambda before, now: _shift(before, now) <= _SAME_TIME)
    pair(old, _text, lambda before, now: _overlap(before, now) > max(before.seconds, now.seconds) / 2)
    pair(old, lambda clip: None, lambda before, now: _shift(before, now) <= _SAME_TIME)
    pair(old, _text, lambda before, now: texts[now.cells.text] == 1 and not now.by_whisper)  # a cue that was moved
    pair(unlocated, _text, lambda before, now: texts[now.cells.text] == 1)  # a line that was recorded again
    return pairs


def _take_over(old: Clip, clip: Clip, lists: Lists) -> Clip:
    """Give an earlier clip the new audio and offer it the new cells. Its name stays, and so does its split."""
    if old.left_out and old.left_out.kind == CUT_OUT:  # The edit has been undone.
        lists.bring_back(old)
        old.left_out = None
    if not lists.has_other_file(old):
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
    lists.offer(old, cells)
    return old


def _text(clip: Clip) -> str:
    return clip.cells.text


def _shift(one: Clip, other: Clip) -> float:
    return max(abs(one.start - other.start), abs(one.end - other.end))


def _overlap(one: Clip, other: Clip) -> float:
    return min(one.end, other.end) - max(one.start, other.start)
