"""Find the speakers in a transcript file without a named speaker column, such as from `ann:` at a text's start."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

from dstts.config.data import Source
from dstts.data.readers.columns import SOURCE_COLUMN, could_be_name, plain_name
from dstts.data.readers.locator import Locator, audio_ending
from dstts.data.readers.rows import SAMPLE_LINES, SEVERAL_SPEAKERS, SLACK_SECONDS, ListFile, Row
from dstts.errors import UserError
from dstts.text.markup import without_html

NUMBERED = r"(?:speaker|spk)[ _]?(?:\d+|[a-z]|\?)"
_COLON = r"(?::(?:\s+|$)|\uff1a\s*)"
_NAME = r"\w[\w.'\u2019-]{0,39}(?: [\w№#][\w.'\u2019-]{0,39}){0,3}"
_MANNER = r"(?: ?(?:\([^()]{0,40}\)|\[[^\[\]]{0,40}\]))?"  # as in `MARA (whispering):`
_MARKED = re.compile(
    rf"\[([^\[\]]{{1,80}})\] ?{_COLON}|[\[(]({NUMBERED})[\])]:?\s*|({NUMBERED}) ?{_COLON}", re.IGNORECASE
)
_PLAIN = re.compile(rf"({_NAME}){_MANNER} ?{_COLON}")
_HEADING = re.compile(
    r"(note|n\.?b\.?|p\.?s\.?|warning|caution|attention|important|error|tip|hint|example|remember|reminder|update|"
    r"question|answer|step|chapter|part|section|lesson|rule|fact|summary|subject|title|breaking|look|listen|ok|okay|"
    r"first|second|third|hinweis|achtung|beispiel|remarque|nota|uwaga|внимание|примечание|注意|注)( \w+)?",
    re.IGNORECASE,
)
_NEARLY_ALL = 0.9

_IN_TEXT = "the name in front of its text"
_MAX_RECORDINGS_TO_OPEN = 10
# A `source` column with such values says where a recording came from, and not who speaks.
_ORIGIN = re.compile(
    r"[/\\]|\.(com|org|net)\b|youtube|podcast|audiobook|radio|^libri|common.?voice|wikipedia|ljspeech|vctk|emilia|"
    r"^(books?|web|tv|news|studio|synthetic|original|human|manual|whisper|tts|asr)$",
    re.IGNORECASE,
)


def is_numbered(label: str) -> bool:
    """Tell whether a speaker label is a diarisation tool's, such as SPEAKER_00, and so valid in one recording only."""
    return bool(re.fullmatch(NUMBERED, label, re.IGNORECASE))


def split_label(text: str) -> tuple[str, str]:
    """Split a text into the possible speaker name at its start, which is empty if there is none, and the rest."""
    if found := _MARKED.match(text):
        return next(filter(None, found.groups())), text[found.end() :]
    found = _PLAIN.match(text)
    if not found or _HEADING.fullmatch(found[1]):
        return "", text
    words = found[1].split()
    if len(words) > 1 and words[-1][0].islower() and (len(words) > 2 or not words[0].islower()):  # `She said: ...`
        return "", text
    return found[1], text[found.end() :]


@dataclass(frozen=True)
class Labels:
    """Hold the names that count as speakers when they start a transcript, as `Ann` does in `Ann: Good day.`.

    One text alone cannot show whether a word before a colon is a name, so the names are learnt from all texts of a
    transcript file.
    """

    names: frozenset[str] = frozenset()  # in lower case
    any_name: bool = False  # If true, nearly every text starts with a name, so unseen names count too.

    @classmethod
    def of_list(cls, texts: Sequence[str]) -> "Labels":
        """Learn which speaker names, such as `Ann:`, start the texts in a dataset's transcript file.

        None count unless most texts start with a name, and half with a name that recurs or cannot be an ordinary word.
        """
        counts = _count_labels(texts)
        names = {name for name, count in counts.items() if count > 1}
        for text in texts:
            label, words = split_label(text)
            if _MARKED.match(text) or (label.islower() and words[:1].isupper()):
                names.add(label.lower())
        if 2 * counts.total() <= len(texts) or 2 * sum(counts[name] for name in names) < len(texts):
            return cls()
        return cls(frozenset(names), any_name=counts.total() >= _NEARLY_ALL * len(texts))

    @classmethod
    def of_subtitles(cls, cues: Sequence[Sequence[str]]) -> "Labels":
        """Learn which speaker names start the lines of subtitles, which may name a speaker only at a change of turn."""
        lines = [line for cue in cues for line in cue]
        names = {name for name, count in _count_labels(lines).items() if count > 1}
        openings = _count_labels([cue[0] for cue in cues])
        if lines and (first := split_label(lines[0])[0]) and names:
            names.add(first.lower())
        elif 2 * openings.total() <= len(cues):
            names.clear()

        all_capitals = "".join(lines).isupper()
        for line in lines:
            label, _ = split_label(line)
            if _MARKED.match(line) or (label.isupper() and not (all_capitals and " " in label)):
                names.add(label.lower())
        if len(cues) > 1 and openings.total() >= _NEARLY_ALL * len(cues):
            names.update(openings)
        return cls(frozenset(names))

    def split(self, text: str) -> tuple[str, str]:
        """Split a transcript into the speaker's name at its start, which may be empty, and the spoken words."""
        label, rest = split_label(text)
        if self.any_name or label.lower() in self.names:
            return label, rest
        return "", text

    def changes_speaker(self, words: str) -> bool:
        """Tell whether any sentence after a transcript's first one begins with a known speaker's name."""
        starts = (found.end() for found in re.finditer(r"[.!?…\"”] +", words))
        return any(split_label(words[start : start + 200])[0].lower() in self.names for start in starts)


def _count_labels(texts: Sequence[str]) -> Counter[str]:
    return Counter(label.lower() for label, _ in map(split_label, texts) if label)


def with_true_speakers(listed: ListFile, source: Source) -> ListFile:
    """Correct a transcript file's speakers: drop a wrongly guessed speaker column, and use prefixes such as `Ann:`."""
    if "speaker" in (source.columns or {}):
        return listed
    rest = iter(listed.rows)
    first = list(islice(rest, SAMPLE_LINES))
    rows: Iterator[Row] = chain(first, rest)
    mapping = listed.mapping

    column = mapping.get("speaker", "")
    has_origins = plain_name(column) == SOURCE_COLUMN and not _are_names([row.speaker for row in first])
    has_durations = column.startswith("column ") and not source.format and _are_durations(first, listed.locator)
    if has_origins or has_durations:
        rows = (row._replace(speaker="") for row in rows)
        mapping = {role: place for role, place in mapping.items() if role != "speaker"}

    labels = Labels.of_list([without_html(row.text) for row in first if row.text])
    if labels.names:
        rows = (_without_label(row, labels) for row in rows)
        mapping = mapping | {"speaker": mapping.get("speaker", _IN_TEXT)}
    return replace(listed, rows=rows, mapping=mapping)


def _without_label(row: Row, labels: Labels) -> Row:
    label, words = labels.split(without_html(row.text))
    if not label or row.speaker.casefold() not in ("", label.casefold()):
        return row
    problem = SEVERAL_SPEAKERS if labels.changes_speaker(words) else ""
    return row._replace(text=words, speaker=row.speaker or label, problem=row.problem or problem)


def _are_names(cells: Sequence[str]) -> bool:
    """Tell whether a column's cells look like speaker names, and not like row ids, file names or recording sources."""
    filled = [cell for cell in cells if cell]
    if len(filled) > 10 and len(set(filled)) == len(filled):  # an id for each row
        return False
    return all(could_be_name(cell) and not audio_ending(cell) and not _ORIGIN.search(cell) for cell in set(filled))


def _are_durations(rows: Sequence[Row], locator: Locator) -> bool:
    """Tell whether the supposed speaker cells really hold the recordings' durations, in seconds or milliseconds."""
    matches = []
    for row in rows[:_MAX_RECORDINGS_TO_OPEN]:
        if not re.fullmatch(r"\d{1,3}[.,]0+|[1-9]\d{2,5}", row.speaker):
            return False
        stated = int(row.speaker) / 1000 if row.speaker.isdecimal() else float(row.speaker.replace(",", "."))
        with suppress(UserError):  # Such a row is rejected later.
            matches.append(abs(locator.seconds(row.audio) - stated) <= SLACK_SECONDS)
    return bool(matches) and all(matches)
