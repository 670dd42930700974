"""Read timed transcripts, such as subtitles, Audacity labels and Whisper's output, into one row for each cue."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import pysubs2
from pysubs2.formats import SubripFormat

from dstts.data.readers.rows import LONGEST_LINE, SEVERAL_SPEAKERS, TOO_LONG, Row, seconds_of
from dstts.data.readers.speakers import NUMBERED, Labels
from dstts.errors import UserError, first_line
from dstts.text.inline import MARKUP
from dstts.text.markup import without_html

_TIME = r"\d[\d:.,]{0,15}"
_AUDACITY = re.compile(r"(\d+[.,]\d+)\s+(\d+[.,]\d+)(?:\s+(.*))?")
_WHISPER = re.compile(rf"\[({_TIME})s? *--?> *({_TIME})s?\]\s*(.*)")
_TIMING = rf" *{_TIME} *--> *{_TIME}"
_TIMING_LINE = re.compile(rf"^{_TIMING}", re.MULTILINE)
_CUE_START = re.compile(rf"^(?: *\d+ *\n|(?<=\n\n)(?!{_TIMING}).+\n)?({_TIMING})", re.MULTILINE)
_SPEAKER_AS_ID = re.compile(rf"(?<=\n\n)({NUMBERED})\n({_TIMING}.*\n)", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # Text that was copied from a terminal has these colour codes.
_WORD_TIME = re.compile(r"<\d[\d:.]{4,15}>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]{0,80})?\s+([^<>]{1,80})>")
_VTT_TAG = re.compile(r"<rt>[^<]*|</?(?:c|v|lang|ruby|rt)(?:[.\s][^<>]{0,200})?>")
_TURN = re.compile(r"^(?:>>+|[-\u2010\u2013\u2014](?![\d-]))\s*")  # marks a new speaker who is not named

_NOTES = "♪♫♬♩🎵🎶"
_SOUND_WORDS = "laugh|chuckl|giggl|sigh|cough|gasp|groan|sniff|applau|cheer|music|clears throat"
_ASIDE = r"(?:\([^()]{0,200}\)|\uff08[^\uff08\uff09]{0,200}\uff09|\*[^*]{1,200}\*)"
# Parentheses inside a sentence are usually spoken, unless they hold capitals or a usual word for a sound.
_SOUND = re.compile(
    rf"(?!{MARKUP.pattern})\[[^\[\]]{{0,200}}\]|"
    rf"【[^【】]{{0,200}}】|(?:^|(?<=[.!?…] )){_ASIDE}(?![,;.!?])|(?<!\])\([A-Z ,'-]{{5,200}}\)|"
    rf"(?=[(*][\w ]{{0,20}}(?i:{_SOUND_WORDS})){_ASIDE}"
)
_MISSING_WORDS = re.compile(r"[\[(]\s*(inaudible|unintelligible|indistinct|crosstalk|bleep|_+)[\s\d:]*[\])]", re.I)
_MAX_CUE_LENGTH = 20_000  # characters. The longest clip holds a quarter of that.
_MAX_TRANSITION_SECONDS = 0.05  # YouTube's rolling captions have a cue of 10 ms between two lines.


@dataclass(frozen=True)
class Cue:
    start: str
    end: str
    lines: tuple[str, ...]
    speaker: str = ""


def read_timed(text: str, path: Path) -> list[Row] | None:
    """Parse a timed transcript into a row for each cue with spoken words, or return None if the text has no times."""
    text = _COLOUR.sub("", text).replace("\xa0", " ")
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if any(len(line) > LONGEST_LINE for line in lines):
        raise UserError(f"{path.name}: {TOO_LONG}")
    # Audacity puts a label's frequencies on a line of their own, after a backslash.
    labels = [_AUDACITY.fullmatch(line) for line in lines if not line.startswith("\\")]
    if _TIMING_LINE.search(text) or "[Script Info]" in lines:
        cues = _without_overlaps(_without_repeats(_parse_subtitles(text, path)))
    elif any(map(_WHISPER.match, lines)):
        cues = _parse_whisper(lines)
    elif labels and all(labels):  # The user typed these, so their brackets are meant.
        return [Row(0, "", " ".join((each[3] or "").split()), offset=each[1], end=each[2]) for each in labels if each]
    elif path.suffix.lower() in (".srt", ".vtt") and (not lines or lines[0].startswith("WEBVTT") or "->" in text):
        cues = []
    else:
        return None
    rows = list(_spoken_rows(cues))
    if not rows:
        raise UserError(f"{path.name} has no cue with spoken words.")
    return rows


def _parse_whisper(lines: Sequence[str]) -> list[Cue]:
    """Parse Whisper's console output into cues, rejoining wrapped lines and skipping its log messages."""
    timed: list[tuple[str, str, list[str]]] = []
    for line in lines:
        if found := _WHISPER.match(line):
            timed.append((found[1], found[2], [found[3]]))
        elif timed and not re.match(r"[a-z]+_\w+:", line):  # whisper.cpp logs as `whisper_print_timings: ...`.
            timed[-1][2].append(line)
    return [Cue(start, end, tuple(texts)) for start, end, texts in timed]


def _parse_subtitles(text: str, path: Path) -> list[Cue]:
    """Parse SRT, WebVTT or ASS subtitles into cues of plain text."""
    timings = _TIMING_LINE.findall(text)
    kind = "ass"
    if timings:
        kind = "srt" if timings[0].count(":") == 4 and not text.lstrip().startswith("WEBVTT") else "vtt"
        text = re.sub(r"\n\s*\n", "\n\n", text)  # pysubs2 takes quadratic time over a run of blank lines.
        text = _SPEAKER_AS_ID.sub(r"\2[\1]: ", text)
        # pysubs2 takes any line with two times for a new cue, and a cue's last line for a counter if it is a number.
        text = _CUE_START.sub(r"\n0\n\1", _WORD_TIME.sub("", text)) + "\n\n0\n"
    try:
        events = pysubs2.SSAFile.from_string(text, kind, keep_html_tags=True).events
    except (pysubs2.Pysubs2Error, ValueError, LookupError) as error:
        raise UserError(f"cannot read {path.name} as subtitles: {first_line(error)}") from error
    if timings and len(events) != len(re.findall(r"^[\d:.,\s]{5,40}?-?-> *\d", text, re.MULTILINE)):
        raise UserError(f"{path.name} has a cue whose times are not of the form 00:01:02,500 --> 00:01:04,000.")

    cues: list[Cue] = []
    for event in events:
        if len(event.text) > _MAX_CUE_LENGTH:
            raise UserError(f"{path.name} has a cue of more than {_MAX_CUE_LENGTH:,} characters.")
        if not event.is_text:  # a comment or a drawing
            continue
        shown = event.plaintext
        if kind == "vtt":  # Comments and styles follow a blank line.
            shown = shown.partition("\n\n")[0]
        shown = re.sub(r"\n\n\d+\s*$", "", shown)  # the next cue's counter, in a double-spaced file
        labelled = (_VOICE.sub(r"[\1]: ", line) for line in shown.split("\n"))
        lines = (" ".join(without_html(_VTT_TAG.sub("", line)).split()) for line in labelled)
        start, end = map(SubripFormat.ms_to_timestamp, (event.start, event.end))
        cue = Cue(start, end, tuple(filter(None, lines)), event.name.strip())
        if cues and "<u>" in event.text and (cues[-1].lines, cues[-1].end) == (cue.lines, start):
            cues[-1] = replace(cues[-1], end=end)  # Whisper's --highlight_words repeats a cue for each word.
        else:
            cues.append(cue)
    return cues


def _without_repeats(cues: list[Cue]) -> list[Cue]:
    """Remove the repeated lines of rolling captions, in which each cue first shows the end of the previous cue."""
    repeats = [0, *(_repeated_lines(before, cue) for before, cue in pairwise(cues))][: len(cues)]
    rolling = sum(count > 0 and len(cue.lines) > 1 for cue, count in zip(cues, repeats, strict=True))
    if 5 * rolling < len(cues):
        return [cue for cue in cues if not _is_transition(cue)]
    fresh = (replace(cue, lines=cue.lines[count:]) for cue, count in zip(cues, repeats, strict=True))
    return [cue for cue in fresh if cue.lines]


def _repeated_lines(before: Cue, cue: Cue) -> int:
    """Count the lines at the start of a cue that repeat the end of the previous cue."""
    if _is_transition(cue):
        return len(cue.lines)
    if _is_transition(before) and len(cue.lines) > len(before.lines):  # The copies may differ after an edit.
        return len(before.lines)
    counts = range(min(max(1, len(cue.lines) - 1), len(cue.lines), 4), 0, -1)
    return next((count for count in counts if before.lines[-count:] == cue.lines[:count]), 0)


def _is_transition(cue: Cue) -> bool:
    return 0 < seconds_of(cue.end) - seconds_of(cue.start) <= _MAX_TRANSITION_SECONDS


def _without_overlaps(cues: list[Cue]) -> list[Cue]:
    """End each subtitle cue where the next one begins if most cues overlap, as they do in YouTube's SRT files."""
    overlaps = [seconds_of(cue.start) < seconds_of(after.start) < seconds_of(cue.end) for cue, after in pairwise(cues)]
    if 2 * sum(overlaps) <= len(overlaps):
        return cues
    ended = [replace(cue, end=cues[n + 1].start) if overlaps[n] else cue for n, cue in enumerate(cues[:-1])]
    return [*ended, cues[-1]]


def _spoken_rows(cues: Sequence[Cue]) -> Iterator[Row]:
    """Turn subtitle cues into rows, without speaker labels and sound descriptions in their text.

    A speaker carries over to the following cues until the turn changes.
    """
    with_words = (cue for cue in cues if _without_sounds(" ".join(cue.lines)))
    labels = Labels.of_subtitles([[_TURN.sub("", line) for line in cue.lines] for cue in with_words])
    speaker = ""
    for cue in cues:
        speaker = cue.speaker or speaker
        turns: list[tuple[str, list[str]]] = []
        for line in cue.lines:
            label, words = labels.split(_TURN.sub("", line))
            changes = label != speaker if label else bool(_TURN.match(line))
            if changes:
                speaker = label or cue.speaker
            if changes or not turns:
                turns.append((speaker, []))
            if words.strip(_NOTES + " "):
                turns[-1][1].append(words)

        spoken_turns = [(name, words) for name, lines in turns if (words := _without_sounds(" ".join(lines)))]
        if not spoken_turns:
            continue
        text = " ".join(words for _, words in spoken_turns)
        problem = ""
        if len(spoken_turns) > 1 or ">>" in text or "]: " in " ".join(turns[-1][1]) or labels.changes_speaker(text):
            problem = SEVERAL_SPEAKERS
        elif any(note in text for note in _NOTES):
            problem = "a music note marks it as sung."
        elif missing := _MISSING_WORDS.search(" ".join(cue.lines)):
            problem = f"its text lacks some words: {missing[0]}."
        yield Row(0, "", text, spoken_turns[0][0], offset=cue.start, end=cue.end, problem=problem)


def _without_sounds(text: str) -> str:
    """Remove sound descriptions such as `[laughs]` from a subtitle, and return an empty string if no words remain."""
    spoken, count = _SOUND.subn(" ", text)
    if count:
        spoken = re.sub(r" (?=[,.])", "", " ".join(spoken.split()))
    return spoken if any(map(str.isalnum, spoken)) else ""
